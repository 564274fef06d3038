"""Which rows of which views can see a slab of slices."""

import itertools
from collections.abc import Iterator

import numpy as np

from .._backends import tables
from .._core.scan import Part, Scan, View
from .._models import Model


def rows_seen(scan: Scan, model: Model, slices: slice) -> tuple[np.ndarray, np.ndarray]:
    """Bounds for each view of one fixed scan: a first row and an end, equal if it sees nothing."""
    poses, (nz, ny, nx), (nv, nu) = (
        scan.derived(tables.poses).array,
        scan.volume_shape,
        scan.panel_shape,
    )
    margin = max(model.reach - 0.5, 0) + 0.01  # beyond the slab's faces, with room for rounding
    spans = [(-(n // 2), n - n // 2) for n in (nx, ny)]
    spans.append((slices.start - nz // 2, slices.stop - nz // 2))
    box = [(low - margin, high + margin) for low, high in spans]
    corners = np.array(list(itertools.product(*box, [1]))).T
    scale = poses[:, tables.SCALE] @ corners
    bounded = (scale > 1e-4).all(1)  # a slab that reaches the source's plane has no bounds
    rows = poses[:, tables.ROW] @ corners / np.where(bounded[:, None], scale, 1)
    if scan.layout.curved:  # rows draw in towards the source's level at the ends of the arc
        bend, lift = (number[:, None] for number in View.of(scan.vectors).bend_and_lift())
        level, least = (nv - 1) / 2 - lift, np.cos(bend * (nu + 1) / 2).clip(0)
        rows = np.hstack([rows, level + (rows - level) * least])
    # One more row each way, which a bilinear sample reads.
    first = np.where(bounded, np.ceil(rows.min(1) - 1.01), 0)
    end = np.where(bounded, np.floor(rows.max(1) + 2.01), nv)
    return first.clip(0, nv).astype(int), end.clip(0, nv).astype(int)


def parts(slices: slice, first: np.ndarray, end: np.ndarray, lines: int) -> Iterator[Part]:
    """Runs of the views that see a slab, each with one band of rows, and `lines` rows at most."""
    seen = np.flatnonzero(end > first)
    while len(seen):
        run = seen[: lines // (end[seen[0]] - first[seen[0]])]
        low, high = np.minimum.accumulate(first[run]), np.maximum.accumulate(end[run])
        last = np.count_nonzero((run - run[0] + 1) * (high - low) <= lines) - 1
        yield Part(
            slices, slice(int(run[0]), int(run[last]) + 1), slice(int(low[last]), int(high[last]))
        )
        seen = seen[last + 1 :]
