"""Finds the scans on which separable footprints leave a moiré pattern."""

import math

import numpy as np

from .._core.scan import Scan, View
from . import sight

# These were measured on a Shepp-Logan head, where the pattern is about 1% at each bound.
_ASKEW = math.tan(math.radians(5)) + 1e-5  # from a plane's trace on the panel to the nearer axis
_RESOLVED = 0.75  # planes for each pixel. Wider pixels average the pattern out.
_EDGE_ON = 0.1  # the sine of the angle from a ray to the planes
_VIEWS_JUDGED = 64


def moire_warnings(scan: Scan) -> list[str]:
    """For a fixed scan. A footprint is a product along the panel's two axes, so those of a plane of
    voxels that is seen edge on and askew do not fit together.
    """
    layout, w = scan.layout, View.of(scan.vectors[..., sight.evenly(scan.views, _VIEWS_JUDGED), :])
    if 1 in layout.panel_shape or not scan.vectors.size:
        return []
    ahead = w.source if layout.parallel else w.centre - w.source
    shrink = 1.0 if layout.parallel else w.source.length() / ahead.length()
    ray, u, v = (
        np.abs(step.stacked() @ np.linalg.inv(layout.steps).T)
        for step in (ahead, w.u * shrink, w.v * shrink)
    )
    few, many = np.minimum(u, v), np.maximum(u, v)  # planes across each of the volume's axes
    is_edge_on = ray < _EDGE_ON * np.linalg.norm(ray, axis=-1, keepdims=True)
    shows = is_edge_on & (few > _ASKEW * many) & (many < _RESOLVED)
    if not (shows.any(-1).mean(-1) > 0.25).any():
        return []
    angle = math.degrees(math.atan(np.median(few[shows] / many[shows])))
    return [
        f"The panel is rolled by {angle:.0f}° against the voxels, and its pixels are smaller than "
        "they are. The footprint model then leaves a moiré pattern of several percent. Use "
        "'Joseph' or 'Siddon', which suit fine pixels."
    ]
