"""Reads the index of `A[views]`."""

from typing import Any

import numpy as np

from .._core.scan import Views
from .record import plain


def views_picked(index: Any, views: int) -> Views:
    """It costs time in proportion to the views that are picked, unless the index is a mask."""
    parts = [p for p in (index if isinstance(index, tuple) else [index]) if p is not Ellipsis]
    given = index if len(parts) > 1 else parts[0] if parts else slice(None)
    if isinstance(given, slice):
        run = range(views)[given]
        if run and run.step > 0:
            return slice(run.start, run.stop, run.step)
        chosen = np.array(run, int)
    else:
        chosen = np.array(plain(given))
    if chosen.dtype == bool and chosen.shape == (views,):
        chosen = np.flatnonzero(chosen)
    usable = (
        chosen.dtype.kind in "iu"
        and chosen.ndim < 2
        and chosen.size
        and not isinstance(given, tuple)
    )
    if not (usable and -views <= int(chosen.min()) <= int(chosen.max()) < views):
        raise IndexError(
            f"views must pick at least one of the {views} views, as a slice, one index, a flat "
            f"list or a mask; got {index!r}."
        )
    chosen = chosen.reshape(-1).astype(np.int64) % views
    if (np.diff(chosen) == 1).all():  # a run needs no list on the GPU
        return slice(int(chosen[0]), int(chosen[-1]) + 1, 1)
    return chosen
