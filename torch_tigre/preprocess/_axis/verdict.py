"""Fits the axis for each sense of rotation, and decides what the data can tell."""

import math
from typing import Literal, NamedTuple

import numpy as np

from .opposites import Opposites
from .refine import Fit, refine
from .sample import Sample
from .scanner import Placement, Scanner
from .search import candidates
from .views import Turn

Sense = Literal["confirmed", "reversed", "unknown", "not applicable"]

_SEARCH_COLUMNS = 256  # the search and the check of the sense run on a panel binned to so many
_NEAR_SIDE = 24  # coarse bins: nearer to a side, the axis may show only on the fine sample
# A match must be so many standard deviations from chance. Noise and rings alone reached 2.
_SIGNIFICANT = 3.0


class Verdict(NamedTuple):
    """What the data show, with a sentence for the user on each thing that they do not."""

    placement: Placement
    sense: Sense
    doubts: tuple[str, ...]
    error: float = math.inf  # the axis's standard error in pixels, or infinity if it was not found


def undecided(scanner: Scanner, reason: str) -> Verdict:
    """The verdict that keeps all as it was given."""
    doubt = (
        f"The data cannot tell where the rotation axis is, since {reason}. The geometry is kept as "
        f"given, with the axis at column {scanner.given.column:.2f}: check it on a slice."
    )
    return Verdict(scanner.given, "not applicable" if scanner.parallel else "unknown", (doubt,))


def judge(scanner: Scanner, turn: Turn, sample: Sample, roll: bool, sense: bool) -> Verdict:
    """The verdict of all edges, unless the edges that move from view to view contradict it.

    An edge that stands still may be a centred cylinder's, which shows the axis well. But it may
    also be a collimator's or a padded border's, which is symmetric about the panel's centre.
    """
    whole, moving = (_locate(scanner, turn, sample, roll, sense, only) for only in (False, True))
    if whole.error == math.inf:
        return whole if moving.error == math.inf else moving
    apart = abs(whole.placement.column - moving.placement.column)
    if apart < max(4 * moving.error, 2 * _trusted_error(scanner)):
        return whole
    doubt = (
        f"The details that move place the rotation axis at column {moving.placement.column:.2f}, "
        f"which is taken, but with those that stand still it is at {whole.placement.column:.2f}. "
        "A collimator's shadow or a padded border can cause that: crop it, or check on a slice."
    )
    return moving._replace(doubts=(doubt, *moving.doubts))


def _locate(
    scanner: Scanner, turn: Turn, sample: Sample, roll: bool, sense: bool, moving_only: bool
) -> Verdict:
    """Find the axis on a coarse sample, choose the sense there, and finish on the fine sample."""
    rows, narrow = sample.object_rows(), sample.narrowed(_SEARCH_COLUMNS)
    fine = Opposites(scanner, turn, sample, rows, moving_only)
    coarse = fine if narrow is sample else Opposites(scanner, turn, narrow, rows, moving_only)
    signs = (1, -1) if sense and not scanner.parallel else (1,)
    fits = _credible_fits(coarse, signs, roll, scanner.shape[2])
    if not fits and coarse is not fine:  # a half fan's overlap may be a few coarse bins wide
        coarse, fits = fine, _credible_fits(fine, signs, roll, _NEAR_SIDE * narrow.width)
    if not fits:
        return undecided(scanner, "opposite rays do not match clearly about any column")
    sign, best = fits[0]
    for rival in (fit for other_sign, fit in fits[1:] if other_sign == sign):
        columns = best.placement.column, rival.placement.column
        apart = abs(columns[0] - columns[1]) > coarse.grain * coarse.sample.width
        if apart and not best.match.beats(rival.match):
            reason = "opposite rays match about columns {:.1f} and {:.1f} alike".format(*columns)
            return undecided(scanner, reason)

    doubts: tuple[str, ...] = ()
    found: Sense = "not applicable" if scanner.parallel else "unknown"
    if len(signs) == 2:
        # The other sense gets its best chance: from its own starts, and from this placement.
        others = [fit for other_sign, fit in fits if other_sign != sign]
        others.append(refine(coarse, best.placement, -sign, False))
        other = max(others, key=lambda fit: fit.match.merit)
        if best.match.beats(other.match):
            found = "confirmed" if sign == 1 else "reversed"
        else:
            doubts = (_unknown_sense(best, other, scanner),)
            if sign == -1:
                sign, best = 1, _fit(coarse, other.placement, 1, roll)

    fit = best if coarse is fine else _fit(fine, best.placement, sign, roll)
    return _settled(fine, fit, roll, found, doubts)


def _credible_fits(
    opposites: Opposites, signs: tuple[int, ...], roll: bool, from_side: float
) -> list[tuple[int, Fit]]:
    """Those within so many columns of a side of the panel, best first, each after its sense."""
    given, last = opposites.scanner.given.roll, opposites.scanner.shape[2] - 1
    starts = [
        (value, sign, start)
        for sign in signs
        for start_roll in {given, 0.0 if roll else given}  # the given one may have the wrong sign
        for value, start in candidates(opposites, start_roll, sign)
        if min(start.column, last - start.column) < from_side
    ]
    promising = _promising(starts, opposites.sample)
    fits = [(sign, _fit(opposites, start, sign, roll)) for sign, start in promising]
    credible = [(sign, fit) for sign, fit in fits if _is_credible(fit, opposites)]
    return sorted(credible, key=lambda pair: -pair[1].match.merit)


def _promising(
    starts: list[tuple[float, int, Placement]], sample: Sample
) -> list[tuple[int, Placement]]:
    """The senses and starts worth refining: four at most, no two alike, none far below the best."""
    kept: list[tuple[int, Placement]] = []
    starts = sorted(starts, reverse=True)
    for value, sign, start in starts:
        near = (s == sign and abs(p.column - start.column) < 4 * sample.width for s, p in kept)
        if value > 0.6 * starts[0][0] and not any(near):
            kept.append((sign, start))
    return kept[:4]


def _fit(opposites: Opposites, start: Placement, sign: int, roll: bool) -> Fit:
    """The fit with the roll free if that is asked for and shows in the data, else as given."""
    given = opposites.scanner.given.roll
    if roll:
        fit = refine(opposites, start, sign, True)
        lever = _roll_lever(opposites)
        error, change = fit.error(lever, 0), abs(fit.placement.roll - given) * lever
        # A ball on the axis shows it at one height, and only its pixels' grid would set the roll.
        if fit.spread > lever / 10 and error < max(_trusted_error(opposites.scanner), change / 4):
            return fit
    middle = _object_levers(opposites).mean()  # the axis stays where it was at the object
    column = start.column + (start.roll - given) * float(middle)
    return refine(opposites, Placement(column, given), sign, False)


def _settled(
    opposites: Opposites, fit: Fit, roll: bool, sense: Sense, doubts: tuple[str, ...]
) -> Verdict:
    """The verdict from the last fit, with a doubt if its roll was kept or its error is large."""
    scanner = opposites.scanner
    if fit.covariance is None:
        return undecided(scanner, "opposite rays match only in their outlines")
    if roll and not fit.covariance[1, 1]:
        doubts += (
            "The data cannot tell the panel's roll, since the object shows the axis at too few "
            f"heights. It is kept at {math.degrees(scanner.given.roll):.3g}°, and the axis is "
            "placed for the object's rows. Pass roll=False to keep it in silence.",
        )
    error = max(fit.error(lever) for lever in _object_levers(opposites))
    if error > _trusted_error(scanner):
        doubts += (
            f"The data place the rotation axis, at column {fit.placement.column:.2f}, only to "
            f"within about {4 * error:.1f} pixels. Too few views, noise, or motion during the scan "
            "can cause that. Check it on a slice.",
        )
    return Verdict(fit.placement, sense, doubts, error)


def _trusted_error(scanner: Scanner) -> float:
    """The largest standard error that passes in silence, in pixels.

    On simulated scans the true error reached four times the estimate, so this stands for a third of
    a pixel. It grows on panels over 500 columns wide, whose images are seldom as sharp as a pixel.
    """
    return 0.08 * max(1, scanner.shape[2] / 500)


def _object_levers(opposites: Opposites) -> np.ndarray:
    """How far the object's bottom and top are above the middle row, in pixels' widths."""
    return opposites.scanner.levers(opposites.sample.rows[list(opposites.object_rows)])


def _roll_lever(opposites: Opposites) -> float:
    """The distance at which an error of the roll is judged: half the object's height.

    A flat object's rows are tilted too, so it is at least an eighth of the panel's width.
    """
    return max(float(np.ptp(_object_levers(opposites))) / 2, opposites.scanner.shape[2] / 8)


def _is_credible(fit: Fit, opposites: Opposites) -> bool:
    """Whether the match is neither chance, nor a detail that is roughly symmetric by itself.

    The wall of a tube in a half fan is such a detail. Its edges match, but not the levels on its
    two sides, and its parts disagree about the column.
    """
    if fit.match.significance < _SIGNIFICANT or fit.match.level_correlation < 0.5:
        return False
    error = fit.error(float(_object_levers(opposites).mean()))
    return error < opposites.blur * opposites.sample.width / 3


def _unknown_sense(best: Fit, other: Fit, scanner: Scanner) -> str:
    apart = abs(best.placement.column - other.placement.column)
    effect = f" The other sense would move the axis by {apart:.1f} pixels."
    return (
        "The data cannot tell the sense of rotation, as happens if the object is axisymmetric or "
        "the fan is very narrow. The angles are taken as given."
        + (effect if apart > _trusted_error(scanner) else "")
        + " Pass sense=False if they are known to be right."
    )
