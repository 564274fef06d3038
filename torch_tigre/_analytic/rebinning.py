"""The linear map from a helix's projections to the filtered views of its `Wedge`, and back.

Three linear interpolations sort the rays. The first two take each view to the wedge's columns and
rows, and the third takes each column to the wedge's angles.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from .._core.constants import Constant, as_tensor
from .._core.scan import Scan
from .._geometry.wedge import Wedge, wedge_of
from . import filters
from .prefilter import CHUNK_FLOOR, Ramp

_CHUNKS = 8  # of a large call. More would repeat more of the views that neighbours share.


class _Blend(NamedTuple):
    """A linear interpolation along one axis. Its tensors broadcast against the result."""

    axis: int
    length: int  # of the source along that axis
    indices: Sequence[torch.Tensor]  # of the two neighbours
    share: torch.Tensor  # of the second
    present: Sequence[torch.Tensor] = ()  # whether each is there, unless all are

    @staticmethod
    def at(axis: int, count: int, places: torch.Tensor, dtype: torch.dtype) -> "_Blend":
        """Beyond either end, the last value serves."""
        places = places.clamp(0, count - 1)
        index = places.detach().long()
        share = (places - index).to(dtype)
        return _Blend(axis, count, (index, (index + 1).clamp_(max=count - 1)), share)

    def _shape(self, like: torch.Tensor, length: int) -> list[int]:
        shape = list(like.shape)
        shape[self.axis] = length
        return shape

    def _weights(self) -> Sequence[torch.Tensor]:
        weights = 1 - self.share, self.share
        return [w * is_there for w, is_there in zip(weights, self.present, strict=False)] or weights

    def apply(self, source: torch.Tensor) -> torch.Tensor:
        shape = self._shape(source, self.indices[0].shape[self.axis])
        low, high = (source.gather(self.axis, index.expand(shape)) for index in self.indices)
        if not self.present:
            return torch.lerp(low, high, self.share)
        first, second = self._weights()
        return torch.addcmul(low * first, high, second)

    def transposed(self, source: torch.Tensor) -> torch.Tensor:
        result = source.new_zeros(self._shape(source, self.length))
        for index, weight in zip(self.indices, self._weights(), strict=True):
            result.scatter_add_(self.axis, index.expand(source.shape), source * weight)
        return result


class _Tables:
    """Where the wedge's views `made` lie in the scan's. It takes the `terms` of their sources."""

    def __init__(self, wedge: Wedge, terms: torch.Tensor, made: slice, dtype: torch.dtype) -> None:
        self.wedge, self.made, self.needed, self.dtype = wedge, made, wedge.sources_of(made), dtype
        at = wedge.places(terms, as_tensor(wedge.offsets, terms.device))
        # Each is a place in the first row, and perhaps its change from row to row.
        self.columns, self.rows = [(at.first_u + at.last_u) / 2], []
        if wedge.moves_columns:
            slope = (at.last_u - at.first_u) / (at.last_v - at.first_v)
            self.columns = [at.first_u - at.first_v * slope, slope]
        if wedge.moves_rows:
            slope = (at.last_v - at.first_v) / wedge.rows
            self.rows = [at.first_v + slope / 2, slope]

        # A flying focal spot may put a column's angles a little out of order. The first view that
        # is beyond an angle, and the one before it, still lie on either side.
        wanted = as_tensor(wedge.angles[made], terms.device)
        rising = at.angle.detach().T.contiguous().cummax(-1).values
        after = torch.searchsorted(rising, wanted.repeat(wedge.columns, 1), right=True)
        after = after.T.contiguous().clamp_(1, len(at.angle) - 1)
        low, high = at.angle.gather(0, after - 1), at.angle.gather(0, after)
        share = (wanted[:, None] - low) / (high - low).clamp(min=1e-12)
        self.after, self.share = after[:, None], share.clamp(0, 1).to(dtype)[:, None]

    def blends(self, given: slice, made: slice) -> list[_Blend]:
        """From the scan's views `given` to the wedge's views `made`. Any others count as zeros."""
        (nv, nu), own = self.wedge.layout.panel_shape, _within(given, self.needed)

        def places(start: torch.Tensor, slope: torch.Tensor | None = None) -> torch.Tensor:
            if slope is None:
                return start[own, None]
            rows = torch.arange(nv, device=start.device, dtype=self.dtype)[:, None]
            return torch.addcmul(
                start[own, None].to(self.dtype), slope[own, None].to(self.dtype), rows
            )

        blends = [_Blend.at(-1, nu, places(*self.columns), self.dtype)]
        if self.rows:
            blends.append(_Blend.at(-2, nv, places(*self.rows), self.dtype))
        after, share = (table[_within(made, self.made)] for table in (self.after, self.share))
        count, pair = own.stop - own.start, [after - (own.start + i) for i in (1, 0)]
        if given == self.wedge.sources_of(made):
            return [*blends, _Blend(-3, count, pair, share)]
        inside = [index.clamp(0, count - 1) for index in pair]
        return [*blends, _Blend(-3, count, inside, share, list(map(torch.eq, inside, pair)))]


def ray_weights(wedge: Wedge, made: slice, like: torch.Tensor) -> torch.Tensor:
    """(views or 1, rows, columns): the cosine of each ray's cone angle, times the sums' steps."""
    own, fan = wedge.helix, wedge.fan_angle(wedge.offsets)
    slopes = wedge.row_height(fan) / (np.cos(fan) * own.radius)  # for each row
    rows = torch.arange(wedge.rows, device=like.device, dtype=like.dtype)[:, None] - wedge.level
    slope = rows * as_tensor(slopes, like.device, like.dtype)
    square = 1 + slope[None] ** 2
    shear = own.axes[:, 2] @ own.axes[:, :2]
    if np.abs(shear).max() > 1e-4:  # a tilted gantry's table runs partly along the rays
        along = -(shear[0] * np.cos(wedge.angles[made]) + shear[1] * np.sin(wedge.angles[made]))
        square = square + 2 * as_tensor(along, like.device, like.dtype)[:, None, None] * slope
    return square.rsqrt() * (math.pi / (wedge.half_turn * own.column))


def _chunk(wedge: Wedge, count: int, item_bytes: int | None) -> int:
    """The views of a chunk, which is even. Without a size, there is no floor on its memory."""
    least = (
        1 if item_bytes is None else CHUNK_FLOOR // (8 * item_bytes * wedge.rows * wedge.columns)
    )
    return 2 * math.ceil(max(count / _CHUNKS, least, 1) / 2)


def _chunks(wedge: Wedge, given: slice, step: int) -> Iterator[tuple[slice, slice]]:
    """Runs of the wedge's views, each with those of the `given` views that it is made from."""
    every = wedge.made_from(given)
    for first in range(every.start, every.stop, step):
        made = slice(first, min(first + step, every.stop))
        needed = wedge.sources_of(made)
        start = min(max(needed.start, given.start), given.stop)
        yield made, slice(start, max(start, min(needed.stop, given.stop)))


def _within(views: slice, outer: slice) -> slice:
    return slice(views.start - outer.start, views.stop - outer.start)


def rebinned(wedge: Wedge, vectors: torch.Tensor, projections: torch.Tensor) -> torch.Tensor:
    """The wedge's views with their weights, by operations that torch can differentiate.

    The derivatives for `vectors` hold the wedge itself still.
    """
    whole, parts = slice(0, len(vectors)), []
    every = wedge.made_from(whole)
    tables = _Tables(wedge, wedge.terms(vectors)[wedge.sources_of(every)], every, projections.dtype)
    for made, given in _chunks(wedge, whole, _chunk(wedge, len(wedge.angles), 4)):
        rows = projections[..., given, :, :]
        for blend in tables.blends(given, made):
            rows = blend.apply(rows)
        parts.append(rows * ray_weights(wedge, made, rows))
    return torch.cat(parts, -3)


class Rebinning(NamedTuple):
    """As `Prefilter`, for one fixed helix whose views are in order.

    With `views`, a first and an end, it takes those alone, and gives the wedge's views that they
    have a share in.
    """

    window: str | None
    cutoff: float
    views: tuple[int, ...] = ()

    def given(self, scan: Scan) -> slice:
        return slice(*(self.views or (0, scan.views)))

    def output_shape(self, scan: Scan) -> tuple[int, ...]:
        wedge = known_wedge(scan)
        made = wedge.made_from(self.given(scan))
        return made.stop - made.start, wedge.rows, wedge.columns

    def workspace(self, scan: Scan, items: int, views: int, results: int) -> list[int]:
        """Bounds on the tensors that `run` holds at once, in elements of 4 bytes.

        That is for a piece of so many `views`, which have a share in `results` of the wedge's.
        """
        wedge = known_wedge(scan)
        step, sources = _chunk(wedge, results, None), wedge.most_sources(results)
        given = min(views, wedge.most_sources(step))
        image = wedge.rows * max(wedge.columns, scan.panel_shape[1])
        # `Wedge.places` holds fewer than 24 arrays of float64, beside the 16 terms of each view.
        tables = [2 * sources * wedge.columns] * 24 + [2 * 16 * sources]
        # A blend that varies by row has two indices of 8 bytes, a share, and four temporaries.
        taps = [given * image] * 9 * (wedge.moves_columns + wedge.moves_rows)
        blended = [items * max(given, step) * image] * 5  # a source, two gathers, a product, a sum
        padded = [items * step * wedge.rows * filters.padded_length(wedge.columns)] * 3  # for FFTs
        return [*tables, *taps, *blended, *padded, *[step * image] * 3]  # the last are weights

    def run(
        self,
        scan: Scan,
        transposed: bool,
        source: torch.Tensor,
        target: torch.Tensor,
        piece: slice | None = None,
    ) -> None:
        """Fill `target`. A `piece` is the scan's views that are in hand, if fewer than `views`."""
        wedge, whole = known_wedge(scan), piece or self.given(scan)
        every = wedge.made_from(whole)
        terms, needed = scan.derived(_terms), wedge.sources_of(every)
        sent = (
            Constant(terms.array[needed]).on(source.device)
            if piece
            else terms.on(source.device)[needed]
        )
        tables = _Tables(wedge, sent, every, source.dtype)
        item_bytes = None if piece else math.prod(source.shape[:-3]) * source.element_size()
        ramp = Ramp(self.window, self.cutoff, wedge.columns, slice(wedge.columns), None)
        if transposed:
            target.zero_()
        step = _chunk(wedge, every.stop - every.start, item_bytes)
        for made, given in _chunks(wedge, whole, step):
            scanned, sorted_ = (target, source) if transposed else (source, target)
            scanned = scanned[..., _within(given, whole), :, :]
            sorted_ = sorted_[..., _within(made, every), :, :]
            if given.start == given.stop:
                if not transposed:
                    sorted_.zero_()
                continue
            blends = tables.blends(given, made)
            weights = [ray_weights(wedge, made, source)]
            if transposed:
                rows = source.new_empty(sorted_.shape)
                ramp.run(True, sorted_, rows, weights)
                for blend in reversed(blends):
                    rows = blend.transposed(rows)
                scanned.add_(rows)
            else:
                rows = scanned
                for blend in blends:
                    rows = blend.apply(rows)
                ramp.run(False, rows, sorted_, weights)
            del blends, rows


def known_wedge(scan: Scan) -> Wedge:
    """That of a scan which has been found to be a helix."""
    wedge = scan.derived(wedge_of)
    assert wedge is not None
    return wedge


def _terms(scan: Scan) -> Constant:
    return Constant(known_wedge(scan).terms(scan.vectors))
