"""Fits the axis for each sense of rotation, and decides what the data can tell."""

import math
from typing import Literal, NamedTuple

import numpy as np

from .opposites import Opposites
from .refine import Fit, Match, refine
from .sample import Sample
from .scanner import Placement, Scanner
from .search import candidates, merit
from .views import Turn

Sense = Literal["confirmed", "reversed", "unknown", "not applicable"]

_SEARCH_COLUMNS = 256  # the search and the check of the sense run on a panel binned to so many
# A match must be so many standard deviations from chance. Noise and rings alone reached 2.
_SIGNIFICANT = 3.0


class Verdict(NamedTuple):
    placement: Placement
    sense: Sense
    doubts: tuple[str, ...]


def undecided(scanner: Scanner, reason: str) -> Verdict:
    """The verdict that keeps all as it was given."""
    doubt = (
        f"The data cannot tell where the rotation axis is, since {reason}. The geometry is kept as "
        f"given, with the axis at column {scanner.given.column:.2f}: check it on a slice."
    )
    return Verdict(scanner.given, "not applicable" if scanner.parallel else "unknown", (doubt,))


def judge(scanner: Scanner, turn: Turn, sample: Sample, roll: bool, sense: bool) -> Verdict:
    """Find the axis on a coarse sample, choose the sense there, and finish on the fine sample."""
    rows, narrow = sample.object_rows(), sample.narrowed(_SEARCH_COLUMNS)
    coarse, fine = (Opposites(scanner, turn, s, rows) for s in (narrow, sample))
    signs = (1, -1) if sense and not scanner.parallel else (1,)
    starts = [
        (value, sign, start)
        for sign in signs
        for start_roll in {scanner.given.roll, 0.0 if roll else scanner.given.roll}
        for value, start in candidates(coarse, start_roll, sign)
    ]
    fits = [(sign, _fit(coarse, start, sign, roll)) for sign, start in _promising(starts, narrow)]
    fits = sorted((f for f in fits if _is_credible(f[1], coarse)), key=lambda f: -_merit(f[1]))
    if not fits:
        return undecided(scanner, "opposite rays do not match clearly about any column")
    sign, best = fits[0]
    for other_sign, rival in fits[1:]:
        apart = (
            abs(rival.placement.column - best.placement.column) > 2 * coarse.grain * narrow.width
        )
        if other_sign == sign and apart and _lead(best.match, rival.match) <= 0:
            columns = f"{best.placement.column:.1f} and {rival.placement.column:.1f}"
            return undecided(scanner, f"opposite rays match about columns {columns} alike")

    doubts: list[str] = []
    found: Sense = "not applicable" if scanner.parallel else "unknown"
    if len(signs) == 2:
        # The other sense gets its best chance: from its own starts, and from this placement.
        others = [fit for other_sign, fit in fits if other_sign != sign]
        other = max([*others, refine(coarse, best.placement, -sign, False)], key=_merit)
        if _lead(best.match, other.match) > 0:
            found = "confirmed" if sign == 1 else "reversed"
        else:
            doubts.append(_unknown_sense(best, other, scanner))
            if sign == -1 and _is_credible(other, coarse):
                sign, best = 1, other

    fit = best if narrow is sample else _fit(fine, best.placement, sign, roll)
    return _settled(fine, fit, roll, found, tuple(doubts))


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
        if error < max(_trusted_error(opposites.scanner), change / 4):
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
    return Verdict(fit.placement, sense, doubts)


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


def _merit(fit: Fit) -> float:
    return float(merit(np.array(fit.match.correlation), fit.match.overlap))


def _is_credible(fit: Fit, opposites: Opposites) -> bool:
    """Whether the match is neither chance, nor a detail that is roughly symmetric by itself.

    The wall of a tube in a half fan is such a detail. Its edges match, but not the levels on its
    two sides, and its parts disagree about the column.
    """
    match = fit.match
    # Fisher's transform of a chance correlation among n values has a variance of about 1 / n.
    fisher = math.atanh(min(max(match.correlation, 0), 0.9999))
    significant = fisher * math.sqrt(match.independent_edges) > _SIGNIFICANT
    error = fit.error(float(_object_levers(opposites).mean())) / opposites.sample.width
    return bool(significant and match.level_correlation > 0.5 and error < opposites.blur / 3)


def _lead(best: Match, other: Match) -> float:
    """By how much one match beats another, beyond what chance would give: positive if it does.

    It is the logarithm of the ratio of their mismatches, averaged over the bands that show the
    object. For n independent differences that scatters by 2 / √n if their noise is unrelated, and
    by less here, where they share it. A further 0.2 allows for their different interpolation.
    """
    ratio = np.log(other.mismatch / other.power) - np.log(best.mismatch / best.power)
    weights = np.clip(1 - best.mismatch / best.power, 1e-6, None)
    count = max(1, min(best.independent_differences, other.independent_differences))
    return float(np.average(ratio, weights=weights) - 0.2 - 2.5 / math.sqrt(count))


def _unknown_sense(best: Fit, other: Fit, scanner: Scanner) -> str:
    apart = abs(best.placement.column - other.placement.column)
    effect = f" The other sense would move the axis by {apart:.1f} pixels."
    return (
        "The data cannot tell the sense of rotation, as happens if the object is axisymmetric or "
        "the fan is very narrow. The angles are taken as given."
        + (effect if apart > _trusted_error(scanner) else "")
        + " Pass sense=False if they are known to be right."
    )
