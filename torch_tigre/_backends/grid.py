"""The `Grid` of csrc/core.h: the sizes that every kernel takes."""

import functools
import struct

import numpy as np

from .._core.layout import Layout
from .._core.scan import Part, Scan
from .._models import Model

_FORM = struct.Struct("10iI7f7d")
_ALL = 2**32 - 1  # items that share a table of views, if there is only one


def grid(scan: Scan, model: Model, part: Part | None, items_per_scan: int) -> np.ndarray:
    """As one opaque value, since CuPy would list a record's fields at every launch."""
    sharing = items_per_scan if scan.batch_shape else _ALL
    if part is None:
        return _packed(scan.layout, model, sharing, scan.views)
    return _packed(
        scan.layout,
        model,
        sharing,
        *part.counts[1:],
        part.slices.start,
        part.slices.stop,
        part.rows.start,
    )


@functools.lru_cache(maxsize=256)
def _packed(
    layout: Layout,
    model: Model,
    sharing: int,
    views: int,
    rows: int | None = None,
    first_slice: int = 0,
    end_slice: int | None = None,
    first_row: int = 0,
) -> np.ndarray:
    (nz, ny, nx), (nv, nu) = layout.volume_shape, layout.panel_shape
    in_hand = nx, ny, (end_slice or nz) - first_slice, nu, rows or nv, views
    place = first_slice - nz // 2, nv - 1 - 2 * first_row
    numbers = model.reach, *layout.metric, *layout.metric, layout.accuracy
    return np.frombuffer(_FORM.pack(*in_hand, *place, nz, nv, sharing, *numbers), f"V{_FORM.size}")
