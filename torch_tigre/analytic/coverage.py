"""Which of the rules in redundancy.py suits a scan, and what to warn of."""

import math

import numpy as np

from ..scan.algebra import Numbers, library, like, value
from . import redundancy
from .doubts import ITERATE


def ray_shares(
    parallel: bool,
    turn: Numbers,  # (views,)
    fan: Numbers,  # (views or 1, nu); in a parallel beam, distances from the axis
    fan_edges: Numbers,  # (views or 1, 2)
    parker: bool | None,
    wang: bool | None,
    doubts: list[str],
) -> tuple[Numbers, bool]:
    """The angle that each ray stands for, and whether the scan counts as a half fan."""
    arc = redundancy.arc_of(turn, 2 * np.pi)
    # On a full circle, only the part of the panel that every view has can be relied on.
    low, high = fan_edges[:, 0], fan_edges[:, 1]
    low, high = library(fan).minimum(low, high), library(fan).maximum(low, high)
    sides = -low.max(), high.min()
    short, long = sorted(sides)
    width = (high - low).max()
    pixel, offset = width / fan.shape[1], (long - short) / 2
    full = arc.full if parker is None or parallel else not parker
    full |= parker is False and bool(arc.gap <= np.pi / 2)

    if np.ptp(value(fan_edges), axis=0).max() > 0.2 * value(width):
        doubts.append(f"fdk does not model a panel that moves this far sideways. {ITERATE}")
    elif short <= 0:
        doubts.append("The rotation axis is off the panel, so fdk lacks the rays near it.")
    elif not full and (wang or (offset > 0.1 * width and wang is None)):
        doubts.append(
            f"Half-fan weights need a full turn, but this scan spans {math.degrees(arc.span):.0f}° "
            f"with the axis {value(offset / pixel):.1f} pixels off the panel's centre. Only what "
            f"both sides of the panel see will be right. {ITERATE}"
        )
    # A parallel half turn in few views also passes for a full turn, but has no opposite views.
    two_sided = full and arc.gap < np.pi / 2 + 1e-6
    if two_sided and (offset > 0.5 * pixel if wang is None else wang):
        fan = fan if sides[1] >= sides[0] else -fan
        share = redundancy.shares(arc, closed=True)[0]
        return share[:, None] * redundancy.wang(fan, short, long, pixel), True
    if parallel:
        return _parallel_shares(turn, parker, doubts)[:, None], False
    return _cone_shares(arc, full, fan, 2 * max(0.0, float(value(short))), parker, doubts), False


def _parallel_shares(turn: Numbers, parker: bool | None, doubts: list[str]) -> Numbers:
    arc = redundancy.arc_of(turn, np.pi)
    share = redundancy.shares(arc, closed=arc.full or parker is False)[0]
    if share.sum() < np.pi - 1e-6 and parker is None:
        doubts.append(
            f"These parallel views cover {math.degrees(value(share).sum()):.0f}°, and fdk needs "
            f"180°. {ITERATE} If they are random views of a whole scan, pass parker=False."
        )
    return share


def _cone_shares(
    arc: redundancy.Arc,
    full: bool,
    fan: Numbers,
    fan_angle: float,
    parker: bool | None,
    doubts: list[str],
) -> Numbers:
    if full and (arc.full or arc.gap <= np.pi / 2):
        return redundancy.shares(arc, closed=True)[0][:, None] / 2
    share, start, coverage = redundancy.shares(arc, closed=False)
    coverage = coverage.clip(0, 2 * np.pi)
    if parker is not False and (coverage < np.pi + fan_angle - 1e-6 or arc.span <= np.pi + 1e-5):
        doubts.append(
            f"This scan spans {math.degrees(arc.span):.0f}°, and fdk needs 180° plus the fan "
            f"angle, {180 + math.degrees(fan_angle):.0f}°. {ITERATE} If these are random views of "
            "a full turn, pass parker=False."
        )
    if parker is False or (parker is None and arc.span <= np.pi + 1e-5):
        return like(share, [[np.pi / len(share)]])  # as TIGRE, which keeps published baselines
    return share[:, None] * redundancy.parker(arc.position - start, coverage, fan)
