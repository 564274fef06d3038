"""What keeps a scan from being one that FDK models. docs/fdk.md lists the thresholds."""

import math

import numpy as np

from .._core.algebra import Vec
from .._core.scan import Scan, View

ITERATE = "Use an iterative method, such as algorithms.cgls, for this scan."


def orbit_warnings(scan: Scan, axis: Vec) -> list[str]:
    """What keeps any scan of a batch from being a circle with the panel's rows in its plane."""
    layout, w = scan.layout, View.of(scan.vectors)
    inward = w.source if layout.parallel else w.isocentre - w.source
    radius = inward.length()
    magnification = 1 if layout.parallel else np.median((w.centre - w.source).length() / radius, -1)
    row = w.v.length().max(-1) / magnification  # the height of one, at the axis
    height = w.isocentre.dot(axis)
    drift = np.ptp((w.isocentre - axis * height).stacked(), axis=-2).max(-1)
    bend = w.bend_and_lift()[0] if layout.curved else radius
    faults = {
        "it is a helix, or otherwise travels along its axis": (
            np.ptp(height, axis=-1) > row * max(2, 0.1 * scan.panel_shape[0])
        ),
        "its rays are not square to one axis": np.abs(inward.dot(axis)) > 0.02 * radius,
        "its source does not keep to one circle": (
            not layout.parallel
            and np.maximum(np.ptp(radius, axis=-1), drift) > 0.1 * radius.mean(-1)
        ),
        "its panel's rows leave the orbit's plane by more than 10°": (
            np.abs(w.u.dot(axis)) > math.sin(math.radians(10)) * w.u.length()
        ),
        "its panel leans by more than 10° from the axis": (
            scan.panel_shape[0] > 1
            and np.abs(w.v.dot(axis)) < math.cos(math.radians(10)) * w.v.length()
        ),
        "its curved panel changes its distance from the source": (
            layout.curved and np.ptp(bend, axis=-1) > 1e-3 * bend.mean(-1)
        ),
    }
    found = [fault for fault, holds in faults.items() if np.any(holds)]
    return [f"fdk does not model this orbit: {', and '.join(found)}. {ITERATE}"] if found else []
