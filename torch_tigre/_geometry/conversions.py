"""Between a `VectorGeometry`'s fields and a scan, ASTRA's arrays and projection matrices."""

from typing import Any

import numpy as np
import torch

from .._compat.torch_internals import values_of
from .._core.algebra import Numbers
from .._core.constants import as_tensor
from .._core.layout import Layout
from .._core.scan import Scan
from ..errors import one_of
from .fields import counts, device_of, numbers, require, volume_layout
from .matrices import cross, dot, inverse, length
from .operands import answer, tensor_operand
from .reading import read
from .record import VECTORS

LONGEST_FOCUS = 1e9  # in pixels. A matrix whose source is further away is a parallel beam's.


def of_scan(scan: Scan, inputs: Any) -> dict[str, Any]:
    """The fields of the `VectorGeometry` that has a scan's rays."""
    layout = scan.layout
    ray, centre, u, v = (scan.vectors[..., i : i + 3] for i in range(0, 12, 3))
    grid: dict[str, Any] = {"dVoxel": layout.voxel_size}
    if layout.affine is not None:
        grid = {"affine": np.r_[layout.affine, 0, 0, 0, 1].reshape(4, 4)}
        middle: Numbers = np.array(layout.centre)
        middle = middle if scan.is_fixed else as_tensor(middle, centre.device)
        ray, centre = ray if layout.parallel else ray + middle, centre + middle
    return _named(layout.parallel, (ray, centre, u, v), inputs) | {
        "nDetector": layout.panel_shape,
        "nVoxel": layout.volume_shape,
        **grid,
        "detector": "curved" if layout.curved else "flat",
        "accuracy": layout.accuracy,
    }


def from_astra(kind: str, vectors: Any, fields: dict[str, Any]) -> dict[str, Any]:
    parallel = one_of("kind", kind, ("cone_vec", "parallel3d_vec")) == "parallel3d_vec"
    rows = tensor_operand("vectors", vectors)
    if rows.shape[-1:] != (12,) or not rows.numel():
        raise ValueError(f"vectors must have shape (views, 12); got {tuple(rows.shape)}.")
    return _named(parallel, torch.atleast_2d(rows).split(3, -1), vectors) | _flat(fields)


def to_astra(geo: Any) -> Numbers:
    return answer(torch.cat(_flat_vectors(geo, "ASTRA's cone_vec")[1], -1), _given(geo))


def from_matrices(matrices: Any, fields: dict[str, Any]) -> dict[str, Any]:
    P = tensor_operand("matrices", matrices)
    if P.shape[-2:] != (3, 4) or not P.numel():
        raise ValueError(f"matrices must have shape (views, 3, 4); got {tuple(P.shape)}.")
    if fields.get("nDetector") is None:
        raise ValueError("from_matrices needs nDetector, to find the panel's middle; got none.")
    P, middle = P if P.ndim > 2 else P[None], as_tensor(_volume_centre(fields), P.device)
    left = P[..., :3]
    last = P[..., 3:] + dot(left, middle)  # for points that count from the volume's centre
    parallel = _are_affine(P, left, last)
    left, last = (
        left / last[..., 2:, :],
        (last / last[..., 2:, :])[..., 0],
    )  # depth 1 at that centre
    if parallel:
        direction = cross(left[..., 1, :], left[..., 0, :])
        direction = direction / length(direction)
        left = torch.cat([left[..., :2, :], direction[..., None, :]], -2)
    back = inverse(left)
    u, v = back[..., 0], back[..., 1]
    column, row = _middle_pixel(counts("nDetector", fields["nDetector"]))
    centre = middle + (column - last[..., :1]) * u + (row - last[..., 1:2]) * v
    ray = direction if parallel else middle - dot(back, last[..., None, :])[..., 0]
    return _named(parallel, (ray, centre, u, v), matrices) | _flat(fields)


def _volume_centre(fields: dict[str, Any]) -> np.ndarray:
    if fields.get("affine") is None:
        return np.zeros(3)
    names = (name for name in ("nVoxel", "affine") if fields.get(name) is not None)
    return np.array(volume_layout({name: numbers(name, fields[name]) for name in names}).centre)


def _are_affine(*parts: torch.Tensor) -> bool:
    """Checks the matrices, and finds the kind of beam. That has to wait for matrices on a GPU."""
    given, left, last = (values_of(part, wait=True) for part in parts)
    if given is None or left is None or last is None:
        raise NotImplementedError(
            "from_matrices reads the kind of beam from the matrices' values, so vmap cannot map "
            "over them. Give them batch axes instead."
        )
    rule = "put the volume's centre in front of the source, at a depth other than 0"
    require(
        "matrices", rule, given, np.abs(last[..., 2, 0]) > 1e-12 * np.abs(given[..., 2, :]).max(-1)
    )
    left = left / last[..., 2:, :]
    sizes = length(left)[..., 0]
    affine = LONGEST_FOCUS * sizes[..., 2] < sizes[..., :2].max(-1)
    require("matrices", "be all affine (parallel beams) or none", given, affine == affine.flat[0])
    x, y, z = np.moveaxis(left / length(left), -2, 0)
    volume = length(cross(x, y)) if affine.flat[0] else np.abs(dot(cross(x, y), z))
    require("matrices", "have rank 3", given, volume[..., 0] > 1e-12)
    return bool(affine.flat[0])


def to_matrices(geo: Any) -> Numbers:
    layout, (ray, centre, u, v) = _flat_vectors(geo, "A projection matrix")
    column, row = _middle_pixel(layout.panel_shape)
    corner = centre - column * u - row * v  # pixel [0, 0]
    start, ahead = (corner, ray) if layout.parallel else (ray, corner - ray)
    left = inverse(torch.stack([u, v, ahead], -1))
    P = torch.cat([left, -dot(left, start[..., None, :])], -1)
    if layout.parallel:
        last = torch.nn.functional.pad(torch.ones_like(P[..., :1, :1]), (3, 0))
        return answer(torch.cat([P[..., :2, :], last], -2), _given(geo))
    return answer(P / length(left[..., 2:, :]), _given(geo))


def _middle_pixel(panel_shape: tuple[int, ...]) -> tuple[float, float]:
    """(column, row)."""
    return (panel_shape[1] - 1) / 2, (panel_shape[0] - 1) / 2


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    """The keywords that may go with an array of views."""
    if surplus := [name for name in (*VECTORS, "detector") if name in fields]:
        raise TypeError(
            f"The array places a flat panel in every view; got {', '.join(surplus)} too. Give "
            "nDetector and the volume's grid."
        )
    return fields


def _given(geo: Any) -> list[Any]:
    return [getattr(geo, name) for name in VECTORS]


def _flat_vectors(geo: Any, form: str) -> tuple[Layout, list[torch.Tensor]]:
    """The layout, and the four vectors as tensors of one shape, in the order of `VECTORS`."""
    recipe, live = read(geo)
    if recipe.layout.curved:
        raise ValueError(f'{form} describes a flat panel; got geo.detector = "curved".')
    device = device_of(list(live.values()))
    rows = recipe.rows(live, device)
    vectors = (as_tensor(rows[name], device) for name in VECTORS if name in rows)
    return recipe.layout, list(torch.broadcast_tensors(*vectors))


def _named(parallel: bool, vectors: tuple[Numbers, ...], inputs: Any) -> dict[str, Any]:
    names = "direction" if parallel else "source", "centre", "u", "v"
    return {name: answer(vector, inputs) for name, vector in zip(names, vectors, strict=True)}
