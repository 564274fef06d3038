"""The `Grid` of csrc/core.h: the sizes that every kernel takes."""

import functools
import struct
from typing import NamedTuple

import numpy as np

from .._core.layout import Layout
from .._core.scan import Part, Scan
from .._models import Model

_FORM = struct.Struct("10iI7f7d")
_ALL = 2**32 - 1  # items that share a table of views, if there is only one


class Sizes(NamedTuple):
    """All that a `Grid` depends on, but for its number of views."""

    layout: Layout
    model: Model
    items_per_scan: int
    first_slice: int
    slices: int
    first_row: int
    rows: int


def sizes(scan: Scan, model: Model, part: Part | None, items_per_scan: int) -> Sizes:
    common = scan.layout, model, items_per_scan if scan.batch_shape else _ALL
    if part is None:
        return Sizes(*common, 0, scan.volume_shape[0], 0, scan.panel_shape[0])
    slices, _, rows = part.counts
    return Sizes(*common, part.slices.start, slices, part.rows.start, rows)


def grid(scan: Scan, model: Model, part: Part | None, items_per_scan: int) -> np.ndarray:
    views = part.counts[1] if part else scan.views
    return narrowed(sizes(scan, model, part, items_per_scan), views)


@functools.lru_cache(maxsize=1024)
def narrowed(sizes: Sizes, views: int, first: int = 0, slices: int | None = None) -> np.ndarray:
    """The grid for so many views, and for `slices` of those in hand from the `first` on.

    It is one opaque value, since CuPy would list a record's fields at every launch.
    """
    layout = sizes.layout
    (nz, ny, nx), (nv, nu) = layout.volume_shape, layout.panel_shape
    in_hand = nx, ny, slices or sizes.slices, nu, sizes.rows, views
    place = sizes.first_slice + first - nz // 2, nv - 1 - 2 * sizes.first_row
    numbers = sizes.model.reach, *layout.metric, *layout.metric, layout.accuracy
    packed = _FORM.pack(*in_hand, *place, nz, nv, sizes.items_per_scan, *numbers)
    return np.frombuffer(packed, f"V{_FORM.size}")
