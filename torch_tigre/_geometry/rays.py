"""A scan's rays, as origins and directions in the user's frame."""

import functools
from typing import Any

import numpy as np
import torch

from .._core.algebra import Row, Vec, known
from .._core.constants import Constant, as_tensor
from .._core.scan import VIEW, Scan, View
from .._formulas import Formula


def _ray(panel_kind: str, vectors: Row, place: Row, volume: Row) -> list[Vec]:
    """`place` is (column, row) from the panel's middle. `volume` is its centre and its radius."""
    view, middle = View.of(vectors), Vec(*volume[:3])
    pixel = view.along_row(place[0], panel_kind == "curved")[0] + view.v * place[1]
    if panel_kind == "parallel":
        return [pixel - view.source * (pixel.dot(view.source) + volume[3]) + middle, view.source]
    return [view.source + middle, (pixel - view.source).unit()]


_FORMULAS = {
    kind: Formula(functools.partial(_ray, kind), VIEW, 2, 4)  # type: ignore[arg-type]
    for kind in ("flat", "curved", "parallel")
}


def rays_of(scan: Scan, index: torch.Tensor | None, device: torch.device) -> list[torch.Tensor]:
    """Float64 origins and unit directions: all of them, or those at flat indices."""
    layout, (nv, nu) = scan.layout, scan.panel_shape
    vectors = (
        scan.derived(_constant).on(device) if scan.is_fixed else as_tensor(scan.vectors, device)
    )
    if index is None:
        shape, pixels = scan.projection_shape, torch.arange(nv * nu, device=device)
        vectors = vectors[..., None, :]
    else:
        shape, total = index.shape, scan.views * nv * nu
        _check_range(index, total)
        pixels = as_tensor(index.reshape(-1), device, torch.int64)
        # An index on a GPU is not checked, so one that is out of range gives NaN.
        inside, pixels = (pixels >= -total) & (pixels < total), pixels % total
        vectors = vectors.index_select(-2, pixels // (nv * nu)).where(inside[:, None], torch.nan)
    columns, rows = (pixels % nu).double(), (pixels // nu % nv).double()
    places = torch.stack([columns - (nu - 1) / 2, rows - (nv - 1) / 2], -1)
    # Each model sees half a voxel beyond the faces at most. This is further than that from any.
    radius = np.linalg.norm(np.abs(layout.steps) @ (np.array(layout.volume_shape[::-1]) / 2 + 2))
    results = _FORMULAS[layout.kind](vectors, places, (*layout.centre, float(radius)))
    return [result.reshape(*scan.batch_shape, *shape, 3) for result in results]


def checked_index(index: Any) -> torch.Tensor:
    if isinstance(index, slice) or (
        isinstance(index, tuple) and any(getattr(i, "ndim", 0) for i in index)
    ):
        raise TypeError(
            "index must be one array of whole numbers, which count the rays as y.flatten() does; "
            f"got a {type(index).__name__}. Use torch.arange, or mask.flatten().nonzero()[:, 0]."
        )
    tensor = torch.as_tensor(index.copy() if isinstance(index, np.ndarray) else index)
    if tensor.numel() and (
        tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool
    ):
        raise TypeError(
            f"index must hold whole numbers, which count the rays as y.flatten() does; got "
            f"{tensor.dtype}. For a mask, pass mask.flatten().nonzero()[:, 0]."
        )
    return tensor


def _check_range(index: torch.Tensor, total: int) -> None:
    values = known(index)
    if values is not None and values.size and not -total <= values.min() <= values.max() < total:
        raise IndexError(
            f"index must pick among the scan's {total} rays, counted from 0; got {values.min()} to "
            f"{values.max()}."
        )


def _constant(scan: Scan) -> Constant:
    return Constant(scan.vectors)
