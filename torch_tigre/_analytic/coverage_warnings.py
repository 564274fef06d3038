"""Which lines a scan lacks for FDK. It reads arrays alone. docs/fdk.md lists the thresholds."""

import math

import numpy as np

from . import redundancy
from .coverage import Coverage
from .orbit_warnings import ITERATE

_SCANS_JUDGED = 8  # of a batch's scans with several holes, each of which takes a loop
_NOTABLE = math.radians(10) + 1e-5  # the views beside a narrower gap stand for it well enough


def coverage_warnings(scans: Coverage) -> list[str]:
    if scans.tilted.all():
        return _of_laminography(scans)
    if scans.tilted.any():
        tilted = scans.tilted[..., 0]
        return coverage_warnings(_some(scans, ~tilted)) + _of_laminography(_some(scans, tilted))
    if scans.parker is False or (scans.parallel and scans.parker):
        return _of_the_panel(scans)
    checks = [_of_parallel_views] if scans.parallel else [_of_one_arc, _of_several_arcs]
    found = (
        message for check in (*checks, _of_directions, _of_half_fans) for message in check(scans)
    )
    return _of_the_panel(scans) + list(found)[:1]


def _some(scans: Coverage, chosen: np.ndarray) -> Coverage:
    """The scans of a batch for which `chosen` holds."""
    turn, fan, edges = (part[chosen] for part in (scans.turn, scans.fan, scans.fan_edges))
    switches = scans.parker, scans.wang
    return Coverage(scans.parallel, turn, fan, edges, *switches, scans.tilted[chosen])


def _of_laminography(scans: Coverage) -> list[str]:
    """No other view stands in for one that is missing, or for the missing side of a panel."""
    found, sides = _of_the_axis(scans), scans.sides
    if not found and scans.wang is not False:
        found = [
            f"The axis is {pixels:.1f} pixels off the panel's centre, but the rays of laminography "
            "have no opposites to complete a half fan. Only an object that fits on the panel in "
            f"every view will be right. {ITERATE} If it does fit, pass dowang=False."
            for pixels in (sides.offset / sides.pixel)[sides.is_far_off_centre][:1]
        ]
    if scans.parker is False:
        return found
    # A half turn in a few views passes for a full one, but leaves a gap of over 90°.
    is_short = ~scans.arc.full | (scans.arc.gap > np.pi / 2 + 1e-5)
    short = [
        f"This scan spans {math.degrees(span):.0f}°, and laminography needs a full turn, since its "
        f"rays have no opposites. {ITERATE} If these are random views of a full turn, pass "
        "parker=False."
        for span in scans.arc.span[is_short][:1]
    ]
    gaps = scans.holes.gaps.reshape(-1, scans.turn.shape[-1])
    return found + (short or _standing_out(gaps, "a turn"))


def _of_the_axis(scans: Coverage) -> list[str]:
    sides = scans.sides
    if (np.ptp(scans.fan_edges, axis=-2) > 0.2 * sides.width).any():
        return [f"fdk does not model a panel that moves this far sideways. {ITERATE}"]
    if (sides.short <= 0).any():
        return ["The rotation axis is off the panel, so fdk lacks the rays near it."]
    return []


def _of_the_panel(scans: Coverage) -> list[str]:
    if found := _of_the_axis(scans):
        return found
    sides = scans.sides
    wanted = sides.is_far_off_centre if scans.wang is None else scans.wang
    lacking, span, pixels = np.broadcast_arrays(
        ~scans.full & wanted,
        scans.arc.span,
        sides.offset / sides.pixel,
    )
    if not lacking.any():
        return []
    return [
        f"Half-fan weights need a full turn, but this scan spans "
        f"{math.degrees(span[lacking][0]):.0f}° with the axis {pixels[lacking][0]:.1f} "
        "pixels off the panel's centre. Only what both sides of the panel see will be right. "
        + ITERATE
    ]


def _of_parallel_views(scans: Coverage) -> list[str]:
    covered = scans.parallel_shares.sum(-1, keepdims=True)
    return [
        f"These parallel views cover {math.degrees(angle):.0f}°, and fdk needs 180°. "
        f"{ITERATE} If they are random views of a whole scan, pass parker=False."
        for angle in covered[(covered < np.pi - 1e-6) & ~scans.half_fan][:1]
    ]


def _of_one_arc(scans: Coverage) -> list[str]:
    needed, span = np.broadcast_arrays(np.pi + 2 * scans.sides.short.clip(0), scans.arc.span)
    lacks = (scans.cone_shares[2] < needed - 1e-6) & ~scans.is_nearly_parallel
    too_short = ~(scans.closed | scans.broken) & (lacks | scans.is_half_a_turn_or_less)
    return [
        f"This scan spans {math.degrees(spans):.0f}°, and fdk needs 180° plus the fan angle, "
        f"{math.degrees(needs):.0f}°. {ITERATE} If these are random views of a full turn, pass "
        "parker=False."
        for spans, needs in zip(span[too_short][:1], needed[too_short][:1], strict=True)
    ]


def _of_several_arcs(scans: Coverage) -> list[str]:
    """A line is lacking if the sources at both of its ends would lie in holes."""
    fans = np.broadcast_to(scans.sides.short.clip(0), scans.broken.shape)
    notable = scans.holes.is_hole & (scans.holes.gaps > _NOTABLE)
    for index in map(
        tuple, np.argwhere((notable.sum(-1) > 1) | scans.broken[..., 0])[:_SCANS_JUDGED]
    ):
        wide = notable[index]
        gaps = scans.holes.gaps[index][wide]
        middles = scans.arc.position[index][wide] + gaps / 2
        apart = np.abs((middles - middles[:, None]) % (2 * np.pi) - np.pi)
        overlap = (gaps + gaps[:, None]) / 2 + 2 * fans[index] - apart
        if (overlap > scans.holes.step[index] + 1e-6).any():
            return [_gaps(gaps, "a turn")]
    return []


def _of_directions(scans: Coverage) -> list[str]:
    """Opposite views look along the same direction, so this takes the angles modulo 180°."""
    gaps = redundancy.folded_gaps(scans.turn).reshape(-1, scans.turn.shape[-1])
    if found := _standing_out(gaps, "half a turn"):
        return found
    # A few views are bound to be far apart. Two parallel directions, or one of a cone, are too few.
    limit = np.pi / 3 if gaps.shape[-1] >= 16 else np.pi / 2 - 2e-5 * scans.parallel
    return [
        f"These views leave {math.degrees(gap):.0f}° from one direction to the next, which is too "
        f"few for fdk. {ITERATE}"
        for gap in gaps[gaps > limit + 1e-5][:1]
    ]


def _of_half_fans(scans: Coverage) -> list[str]:
    """No opposite view has the outer lines of a half fan, so every gap in the turn counts."""
    is_half_fan = (scans.half_fan & scans.sides.is_far_off_centre)[..., 0]
    gaps = np.broadcast_to(scans.holes.gaps, (*is_half_fan.shape, scans.turn.shape[-1]))
    return _standing_out(gaps[is_half_fan], "a turn")


def _standing_out(gaps: np.ndarray, within: str) -> list[str]:
    """For (scans, views), whether the widest gaps stand well above the rest.

    That rest must be real arcs of many views, rather than a sparse scan with each view repeated.
    """
    gaps, views = -np.sort(-gaps), gaps.shape[-1]
    count, missing = np.arange(1, views), gaps[:, :-1].cumsum(-1)
    stands_out = gaps[:, :-1] > np.maximum(2.5 * gaps[:, 1:], _NOTABLE)
    rest = gaps.sum(-1, keepdims=True) - missing
    are_arcs = (views - count >= np.maximum(4 * count, 8)) & (rest > 0.1 * missing)
    found = np.argwhere(stands_out & are_arcs)
    return [_gaps(gaps[scan, : last + 1], within) for scan, last in found[-1:]]


def _gaps(gaps: np.ndarray, within: str) -> str:
    listed = ", ".join(f"{math.degrees(gap):.0f}°" for gap in gaps[:6])
    return (
        f"The views leave gaps of {listed} in {within}, so some lines through the object were not "
        f"measured. {ITERATE} If these are random views of a whole scan, pass parker=False."
    )
