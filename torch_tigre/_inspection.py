"""Looks at data for signs that they do not fit the scan. That waits for a GPU.

Only the search for values that are not finite reads all of the data. The rest judges a sample.
docs/data.md lists the thresholds.
"""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ._analytic.weights import fdk_weights
from ._core.arrays import on_host
from ._core.layout import Layout
from ._core.scan import VIEW, Scan, View
from ._geometry import sight
from ._ops import operators
from .errors import warn

_HUGE = 1e30  # `nan_to_num` leaves 3e38 for an infinity, which does the same harm
_ITEMS, _VIEWS, _ROWS, _COLUMNS = 8, 24, 13, 97  # the most in a sample
_FEWEST_COLUMNS = 16  # with fewer, the edge of a row is no small part of it

_wanted: contextvars.ContextVar[bool | None] = contextvars.ContextVar("wanted", default=None)


@contextlib.contextmanager
def of_every_kind(wanted: bool) -> Iterator[None]:
    """Overrides `is_wanted` for a while."""
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


def is_wanted(data: object) -> bool:
    """Whether an operator should look at its input. A call on NumPy data waits in any case."""
    wanted = _wanted.get()
    return isinstance(data, np.ndarray) if wanted is None else wanted


def check_input(
    operator: Callable[..., torch.Tensor], x: torch.Tensor, scan: Scan, settings: tuple[Any, ...]
) -> None:
    """For a call of one of `operators`. A wrong shape is left to that."""
    if operator is operators.project:
        check_finite("The volume", x, "Replace them.")
        return
    remedy = "Replace them, or give them a weight of 0 in an iterative method."
    is_finite = check_finite("proj", x, remedy)
    if is_finite and operator is operators.reconstruct and x.shape[-3:] == scan.projection_shape:
        *_, parker, dowang, pad, _ = settings
        switches = operators.switch("parker", parker), operators.switch("dowang", dowang)
        half_fan = not scan.is_fixed or scan.derived(fdk_weights, *switches).half_fan
        judges = [functools.partial(raw_counts, may_be_half_fan=half_fan)]
        if not pad:
            judges.append(functools.partial(truncation, may_be_half_fan=half_fan, fraction=0.1))
        check_projections(x, scan, judges)


def check_finite(name: str, x: torch.Tensor, remedy: str) -> bool:
    """Warn unless all values are finite. Say whether they are known to be."""
    x = x.detach()
    total = on_host(x.sum() if x.is_floating_point() else x.new_zeros(()))
    if total is None or abs(total) < _HUGE:
        return total is not None
    count, first = 0, ()
    for index in np.ndindex(*x.shape[:-2]) if x.ndim > 2 else [()]:
        bad = ~(x[index].abs().double() < _HUGE)
        found = int(bad.sum())
        first = first or ((*index, *bad.nonzero()[0].tolist()) if found else ())
        count += found
    if count:
        warn(
            f"{name} has {count} {'value that is' if count == 1 else 'values that are'} NaN, "
            f"infinite or over {_HUGE:g}; the first is at index {first}. Each spoils much of the "
            f"result. {remedy}"
        )
    return not count


class Sample(NamedTuple):
    """Some rays of one item, as (views, rows, columns). Those that do not count are NaN.

    Attributes:
        vectors, rows, columns: where they are.
        peak: the greatest value of a typical view.
        noise: the standard deviation of a value.
    """

    values: np.ndarray
    layout: Layout
    vectors: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    peak: float
    noise: float

    @property
    def air(self) -> float:
        """The most that a ray through air may hold, with noise and a flat field that is off."""
        return max(0.1 * self.peak, 5 * self.noise)

    def outer_columns(self, may_be_half_fan: bool) -> list[int]:
        """Those of the first and last that should see air. A half fan's short side does not."""
        ends = np.array([0.0, self.layout.panel_shape[1] - 1])
        middle = np.array([(self.layout.panel_shape[0] - 1) / 2])
        points, directions = sight.rays(self.layout, self.vectors, middle, ends)
        view = View.of(self.vectors[:, None, None])
        first, last = np.abs(directions.cross(view.v).unit().dot(points - view.isocentre)).mean(
            (0, 1)
        )
        if may_be_half_fan and abs(first - last) > (first + last) / ends[1]:
            return [0 if first > last else -1]
        return [0, -1]


def check_projections(
    y: torch.Tensor,
    scan: Scan,
    judges: Sequence[Callable[[Sample], str | None]],
    weights: torch.Tensor | None = None,
) -> None:
    """Warn of the first fault that any of the `judges` finds."""
    for sample in _samples(y, scan, weights):
        for message in filter(None, (judge(sample) for judge in judges)):
            return warn(message)


def _samples(y: torch.Tensor, scan: Scan, weights: torch.Tensor | None) -> Iterator[Sample]:
    nv, nu = scan.panel_shape
    if nu < _FEWEST_COLUMNS or not y.numel():
        return
    batch = np.broadcast_shapes(y.shape[:-3], scan.batch_shape)
    views = slice(None, None, -(-scan.views // _VIEWS))
    rows, columns = _evenly(nv, _ROWS), _evenly(nu, _COLUMNS)
    vectors = scan.vectors[..., views, :]
    vectors = on_host(vectors) if torch.is_tensor(vectors) else vectors
    if vectors is None:
        return

    def picked(data: torch.Tensor, item: tuple[int, ...]) -> np.ndarray | None:
        data = data.detach().expand(*batch, *scan.projection_shape)[item][views]
        found = on_host(torch.stack([data[:, row].float() for row in rows], 1))
        return None if found is None else found[..., columns]

    for flat in _evenly(math.prod(batch), _ITEMS):
        item = tuple(map(int, np.unravel_index(flat, batch)))
        values, counts = picked(y, item), 1 if weights is None else picked(weights, item)
        if values is None or counts is None:
            return
        values = np.where(np.greater(counts, 0), values, np.nan)
        own = np.broadcast_to(vectors, (*batch, len(values), VIEW))[item]
        bends, peaks = np.abs(np.diff(values, 2)), np.fmax.reduce(values, (1, 2))
        bends = bends[np.isfinite(bends)]
        if bends.size and np.isfinite(own).all():
            # For white noise, the median second difference is 1.65 standard deviations.
            levels = float(np.median(peaks[np.isfinite(peaks)])), float(np.median(bends)) / 1.65
            yield Sample(values, scan.layout, own, rows, columns, *levels)


def _evenly(count: int, most: int) -> np.ndarray:
    """Indices from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def raw_counts(sample: Sample, may_be_half_fan: bool) -> str | None:
    """Line integrals are least at the ends of a row, where counts are greatest."""
    values = sample.values
    ends = values[..., sample.outer_columns(may_be_half_fan)].min(-1)
    least, most = np.fmin.reduce(values, -1), np.fmax.reduce(values, -1)
    depth = np.maximum(0.02 * np.abs(most), 7 * sample.noise)  # which noise alone does not reach
    dips = (ends - least > depth) & (ends > 0.7 * most)
    if 2 * dips.sum() <= ((most - least > depth) & np.isfinite(ends)).sum():
        return None
    return (
        f"The projections are brightest at the panel's edges (about {np.median(ends[dips]):.3g}), "
        "as raw counts or transmission are. They must be line integrals: pass -log(counts / flat)."
    )


def truncation(sample: Sample, may_be_half_fan: bool, fraction: float) -> str | None:
    """Whether the object crosses an edge of the panel in over a `fraction` of the views."""
    ends = sample.values[..., sample.outer_columns(may_be_half_fan)]
    # Half as many rows must see it there as see it anywhere, so that a holder does not count.
    rows = (sample.values > sample.air).any(-1).sum(-1)
    crosses = 2 * (ends > sample.air).sum(1).max(-1) > rows
    if crosses.mean() <= fraction:
        return None
    return (
        f"The object is wider than the panel: in {crosses.mean():.0%} of the views, the rows end "
        f"at about {np.median(ends[ends > sample.air]):.3g} where air would give 0. That leaves a "
        "bright rim and wrong values within it. Pass pad=True. If those pixels see air, check the "
        "flat field."
    )


def overhang(sample: Sample) -> str | None:
    """Whether rays hold more than the volume can account for."""
    layout, values = sample.layout, sample.values
    chords = sight.chords(layout, *sight.rays(layout, sample.vectors, sample.rows, sample.columns))
    beside = (chords == 0) & (values > sample.air)
    beside = beside[..., 1:] & beside[..., :-1]  # a bad column is no object
    if beside.sum() <= 2 and not _leaves_by_the_ends(sample, chords):
        return None
    return (
        "The object is longer or wider than the volume: rays that miss the volume, or cross little "
        "of it, hold too much. What lies outside will pile up at the volume's faces. Pass "
        "pad=True, or use a larger volume."
    )


def _leaves_by_the_ends(sample: Sample, chords: np.ndarray) -> bool:
    """In a cone beam, the outer rows cross only part of the volume, but all of a long object."""
    counts = np.isfinite(sample.values)
    lengths, sums = (np.where(counts, part, 0).sum(-1) for part in (chords, sample.values))
    whole = lengths > 0.8 * lengths.max()
    if not whole.any():
        return False
    densest = (sums[whole] / lengths[whole]).max()
    is_seen = (sample.values > sample.air).sum(-1) > 2
    too_dense = ~whole & (sums > 1.3 * densest * lengths) & (sums < 1.5 * sums[whole].max())
    return bool((too_dense & is_seen)[:, [0, -1]].sum() > 1)
