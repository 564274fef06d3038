"""A sample of a scan's data on the host, small enough to judge in about a millisecond an item."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from .._core.arrays import on_host
from .._core.constants import as_tensor
from .._core.layout import Layout
from .._core.scan import Scan, View
from .._geometry import sight

_ITEMS, _ROWS, _COLUMNS, _RAYS = 8, 9, 129, 1 << 15  # the most in a sample
_FEWEST_COLUMNS = 16  # with fewer, the edge of a row is no small part of it
# Torch 2.6 cannot index these types, which a memory map keeps.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class Rays:
    """The sampled rays of one scan, as (views, rows, columns)."""

    def __init__(self, layout: Layout, vectors: np.ndarray) -> None:
        self.layout, self.vectors = layout, vectors

    @functools.cached_property
    def chords(self) -> np.ndarray:
        return sight.chords(
            self.layout, *sight.rays(self.layout, self.vectors, *_pixels(self.layout))
        )

    @functools.cached_property
    def long_sides(self) -> list[int]:
        """The first or the last column, whichever lies further from the axis, or else both."""
        (nv, nu), view = self.layout.panel_shape, View.of(self.vectors[:, None, None])
        ends = np.array([(nv - 1) / 2]), np.array([0, nu - 1.0])
        points, directions = sight.rays(self.layout, self.vectors, *ends)
        distances = directions.cross(view.v).unit().dot(points - view.isocentre)
        first, last = np.abs(distances).mean((0, 1))
        return [0, -1] if abs(first - last) <= (first + last) / nu else [0 if first > last else -1]


class Sample(NamedTuple):
    """One item's data along those rays. Values of weight zero are NaN.

    Attributes:
        ends: the values of the outer columns that should see air. A half fan's short side does not.
        peak: the greatest value of a typical view.
        noise: the standard deviation of a value.
    """

    values: np.ndarray
    rays: Rays
    ends: np.ndarray
    peak: float
    noise: float

    @property
    def air(self) -> float:
        """The most that a ray through air may hold, with noise and a flat field that is off."""
        return max(0.1 * self.peak, 5 * self.noise)


def samples(
    y: torch.Tensor, scan: Scan, weights: torch.Tensor | None, may_be_half_fan: bool
) -> Iterator[Sample]:
    """Those of some items of the batch, if their values can be read."""
    if scan.panel_shape[1] < _FEWEST_COLUMNS or not y.numel():
        return
    batch = np.broadcast_shapes(y.shape[:-3], scan.batch_shape)
    rows, columns = _pixels(scan.layout)
    index = tuple(as_tensor(i, y.device, torch.int64) for i in np.ix_(_views(scan), rows, columns))

    def picked(data: torch.Tensor, item: tuple[int, ...]) -> np.ndarray | None:
        data = data.detach().expand(*batch, *scan.projection_shape)[item]
        signed = _SIGNED.get(data.dtype)
        data = data[index] if signed is None else data.view(signed)[index].view(data.dtype)
        found = on_host(data.float())
        return None if found is None else found.astype(np.float32)

    for flat in sight.evenly(math.prod(batch), _ITEMS):
        item = tuple(map(int, np.unravel_index(flat, batch)))
        own = tuple(i % n for i, n in zip(item[::-1], scan.batch_shape[::-1], strict=False))[::-1]
        values, counts = picked(y, item), 1 if weights is None else picked(weights, item)
        if values is None or counts is None or (rays := scan.derived(_rays, own)) is None:
            return
        values = np.where(np.greater(counts, 0), values, np.nan)
        bends, peaks = np.abs(np.diff(values[::4], 2)), np.fmax.reduce(values, (1, 2))
        bends, peaks = bends[np.isfinite(bends)], peaks[np.isfinite(peaks)]
        # Data that are the same everywhere are a probe of the operator, and no object's.
        if bends.size and np.nanmin(values) < peaks.max():
            ends = values[..., rays.long_sides if may_be_half_fan else [0, -1]]
            # For white noise, the median second difference is 1.65 standard deviations.
            yield Sample(values, rays, ends, np.median(peaks), np.median(bends) / 1.65)


def _rays(scan: Scan, item: tuple[int, ...]) -> Rays | None:
    vectors = scan.vectors[item][_views(scan)]
    vectors = on_host(vectors) if torch.is_tensor(vectors) else vectors
    return (
        Rays(scan.layout, vectors) if vectors is not None and np.isfinite(vectors).all() else None
    )


def _pixels(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    return sight.evenly(layout.panel_shape[0], _ROWS), sight.evenly(layout.panel_shape[1], _COLUMNS)


def _views(scan: Scan) -> np.ndarray:
    """In steps of the golden ratio, which no symmetry of the volume falls in with."""
    most = _RAYS // math.prod(map(len, _pixels(scan.layout)))
    if scan.views <= most:
        return np.arange(scan.views)
    return np.unique((np.arange(most) * (5**0.5 - 1) / 2 % 1 * scan.views).astype(int))
