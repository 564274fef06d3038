"""Tells angles in degrees from angles in radians, which is what the package reads."""

import math

import numpy as np

_SCANS_JUDGED = 8  # of a batch: nobody mixes units within one
_GOLDEN = (math.sqrt(5) - 1) / 2  # a golden angle goes this and a whole number of times into a turn


def warnings_for(angles: np.ndarray, travels: bool) -> list[str]:
    """For (..., views, 1 or 3). A scan that `travels`, as a helix does, may turn many times."""
    scans = angles.reshape(-1, *angles.shape[-2:])[:_SCANS_JUDGED]
    if angles.size == 1 and angles.item() > 2 * math.pi and angles.item().is_integer():
        return [
            f"angles is one view, at {angles.item():g} radians. For that many views over a "
            f"turn, pass numpy.linspace(0, 2 * numpy.pi, {angles.item():g}, endpoint=False)."
        ]
    for scan in scans:
        for axis, column in enumerate(scan.T):
            is_tilt = axis > 0 and np.abs(column).max() > 2 * math.pi and _whole(20 * column)
            if is_tilt or _turns_in_degrees(column, travels):
                return [
                    f"angles run from {column.min():g} to {column.max():g}, which looks like "
                    "degrees. They are read as radians: convert them with numpy.deg2rad."
                ]
    return []


def _whole(x: np.ndarray | float, within: float = 2e-3) -> bool:
    return bool(np.all(np.abs(x - np.rint(x)) < within))


def _turns_in_degrees(angles: np.ndarray, travels: bool) -> bool:
    """Read as radians, these would go round more than twice. Are they too coarse to be meant so?

    Scans of many turns exist. But they end on a half turn, or their step divides a turn or is a
    golden angle, or else they have many views in each turn.
    """
    span = np.ptp(angles)
    if span < 4.1 * math.pi:
        return False
    if _whole(20 * angles):
        return True
    steps = np.diff(np.sort(angles))
    step = span / len(steps)
    if _whole(span / 5, 1e-5) or _whole((span + step) / 5, 1e-5):
        return True
    per_turn = 2 * math.pi / step
    jitter = min(float(steps.std()), 0.01)  # an encoder's, which moves the two ends
    divides = per_turn > 1.5 and _whole(per_turn, 1e-3 + 2 * jitter * per_turn / span)
    is_golden = any(_whole(n - _GOLDEN, 1e-4) for n in (per_turn, per_turn / 2))
    if divides or is_golden or any(_whole(s / math.pi, 1e-4) for s in (span, span + step)):
        return False
    if travels and steps.std() > 0.3 * step:  # views picked from a helix
        return False
    # As degrees, these spans are from an eighth of a turn to two. A step of 0.02 radians is 314
    # views a turn, which a real scan may well have, and one of 0.3 is 21.
    return bool(step > (0.02 if 45 < span < 725 and not travels else 0.3))
