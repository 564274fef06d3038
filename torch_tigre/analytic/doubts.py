"""What keeps a scan from being one that FDK models."""

import math

import numpy as np

from ..scan.algebra import bend_and_lift, dot, length, unit
from ..scan.core import Scan

ITERATE = "Use an iterative method, such as algorithms.cgls, for this scan."


def of_orbit(scan: Scan, inward: np.ndarray, axis: np.ndarray) -> list[str]:
    """What keeps the scan from being a circle with the panel's rows in its plane."""
    w = scan.vectors
    radius = length(inward)
    magnification = 1 if scan.parallel else np.median(length(w.centre - w.source) / radius)
    row = length(w.v).max() / magnification
    climb = np.ptp(w.isocentre @ axis)
    drift = np.ptp(w.isocentre - dot(w.isocentre, axis) * axis, axis=0).max()
    bend = bend_and_lift(w.centre - w.source, w.u, w.v)[0]
    faults = {
        "it is a helix, or otherwise travels along its axis": (
            climb > row * max(2, 0.1 * scan.panel_shape[0])
        ),
        "its rays are not square to one axis": np.abs(unit(inward) @ axis).max() > 0.02,
        "its source does not keep to one circle": (
            not scan.parallel and max(np.ptp(radius), drift) > 0.1 * radius.mean()
        ),
        "its panel's rows leave the orbit's plane by more than 10°": (
            np.abs(unit(w.u) @ axis).max() > math.sin(math.radians(10))
        ),
        "its panel leans by more than 10° from the axis": (
            np.abs(unit(w.v) @ axis).min() < math.cos(math.radians(10)) and scan.panel_shape[0] > 1
        ),
        "its curved panel changes its distance from the source": (
            scan.curved and np.ptp(bend) > 1e-3 * bend.mean()
        ),
    }
    found = [fault for fault, holds in faults.items() if holds]
    return [f"fdk does not model this orbit: {', and '.join(found)}. {ITERATE}"] if found else []
