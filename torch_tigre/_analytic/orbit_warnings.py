"""What keeps a scan from being one that FDK models. docs/fdk.md lists the thresholds."""

import math

import numpy as np

from .._core.algebra import Vec
from .._core.scan import Scan, View
from .._geometry.free_orbit import WOBBLE
from .._geometry.helix import least_travel

ITERATE = "Use an iterative method, such as algorithms.cgls, for this scan."
_TRAVELS = (
    "it travels along its axis, and is no helix that fdk takes (that needs an even pitch, half a "
    "turn plus the fan angle, steps of up to 45°, and a panel within 10° of upright)"
)
# Laminography measures the share cos(tilt) of all frequencies, which is under 9% beyond this.
_STEEPEST = math.radians(85) + 1e-5
# The sine of the angle from the tangent to the rows, as the source sees them. The filter then runs
# the wrong way, which costs up to 1.5% of the image at 5°, and 5% at 10°.
_MOST_ROLL = math.sin(math.radians(5)) + 1e-5


def orbit_warnings(scan: Scan, axis: Vec, tilted: np.ndarray) -> list[str]:
    """What keeps any scan of a batch from being a circle with the panel's rows along it.

    `tilted` is (..., 1), and says which of the scans are laminographic.
    """
    layout, w = scan.layout, View.of(scan.vectors)
    inward = w.source if layout.parallel else w.isocentre - w.source
    radius = inward.length()
    ray = w.source if layout.parallel else w.centre - w.source
    to_volume = np.where(tilted, w.source.length(), radius)  # from the source
    magnification = 1 if layout.parallel else np.median(ray.length() / to_volume, -1)
    row = w.v.length().max(-1) / magnification  # the height of one, at the axis
    height = w.isocentre.dot(axis)
    drift = np.ptp((w.isocentre - axis * height).stacked(), axis=-2).max(-1)
    bend = w.bend_and_lift()[0] if layout.curved else radius
    tangent = axis.cross(inward)
    tilt = np.arctan2(inward.dot(axis), tangent.length())
    if not layout.parallel:  # vectors have their isocentre level with the source, at any tilt
        tilt = np.where(tilted, np.arctan2(-w.source.dot(axis), tangent.length()), tilt)
    faults = {
        _TRAVELS: (np.ptp(height, axis=-1) > row * least_travel(scan.panel_shape[0])),
        "the tilt of its rays varies": np.ptp(tilt, axis=-1) > 2 * WOBBLE,
        "its rays are tilted by more than 85°, and so measure almost nothing": (
            np.any(tilted & (np.abs(tilt) > _STEEPEST)) or _spins_about_the_beam(w)
        ),
        "its source does not keep to one circle": (
            not layout.parallel
            and np.maximum(np.ptp(radius, axis=-1), drift) > 0.1 * radius.mean(-1)
        ),
        "its panel's rows leave the orbit's plane by more than 10°": (
            ~tilted & (np.abs(w.u.dot(axis)) > math.sin(math.radians(10)) * w.u.length())
        ),
        "its panel's rows are more than 5° from the orbit's tangent": (
            tilted.any() and tilted & (_sine(ray.cross(w.u), ray.cross(tangent)) > _MOST_ROLL)
        ),
        "its panel leans by more than 10° from the axis": (
            scan.panel_shape[0] > 1
            and ~tilted & (np.abs(w.v.dot(axis)) < math.cos(math.radians(10)) * w.v.length())
        ),
        "its curved panel changes its distance from the source": (
            layout.curved and np.ptp(bend, axis=-1) > 1e-3 * bend.mean(-1)
        ),
    }
    found = [fault for fault, holds in faults.items() if np.any(holds)]
    return [f"fdk does not model this orbit: {', and '.join(found)}. {ITERATE}"] if found else []


def _sine(a: Vec, b: Vec) -> np.ndarray:
    return a.unit().cross(b.unit()).length()


def _spins_about_the_beam(w: View) -> np.ndarray | np.bool_:
    """Whether the panel turns while the source stays still: a tilt of 90°, which fits no axis."""
    stays = _swing(w.source) < 1e-3  # a cone of rays that is any wider does show its axis
    return stays.any() and stays & (_swing(w.u) > 1)


def _swing(vector: Vec) -> np.ndarray:
    """How far its direction moves over the views: from 0, to about 2 in a whole turn."""
    return np.max([np.ptp(part, axis=-1) for part in vector.unit()], 0)
