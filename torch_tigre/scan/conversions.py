"""Between a `VectorGeometry` and TIGRE's fields, ASTRA's arrays and projection matrices."""

from typing import Any

import numpy as np
import torch

from ..errors import one_of
from ..untraced import untraced
from .algebra import cross, dot, length, like, unit, value
from .fields import as_tensor, counts, require
from .operands import answer, operand, vectors_of
from .reading import given_fields, read, read_scan
from .record import stored
from .vector_geometry import VECTORS, VectorGeometry

LONGEST_FOCUS = 1e9  # in pixels. A matrix whose source is further away is a parallel beam's.


@untraced
def from_geometry(geo: Any, angles: Any) -> VectorGeometry:
    scan, table = read(geo, angles)
    table = as_tensor(scan.table) if table is None else table
    result = _assemble(
        scan.parallel,
        table.unbind(1)[:4],
        list(given_fields(geo, angles).values()),
        {
            "nDetector": scan.panel_shape,
            "nVoxel": scan.volume_shape,
            "dVoxel": scan.voxel_size,
            "detector": "curved" if scan.curved else "flat",
            "accuracy": scan.accuracy,
        },
    )
    result.filter = stored(geo, "filter")
    return result


@untraced
def from_astra(kind: str, vectors: Any, fields: dict[str, Any]) -> VectorGeometry:
    parallel = one_of("kind", kind, ("cone_vec", "parallel3d_vec")) == "parallel3d_vec"
    rows = operand("vectors", vectors)
    if rows.ndim > 2 or rows.shape[-1:] != (12,) or not rows.numel():
        raise ValueError(f"vectors must have shape (views, 12); got {tuple(rows.shape)}.")
    return _assemble(parallel, rows.reshape(-1, 4, 3).unbind(1), vectors, _flat(fields))


@untraced
def to_astra(geo: VectorGeometry) -> Any:
    vectors = _flat_vectors(geo, "ASTRA's cone_vec")
    return answer(torch.cat(list(vectors.values()), 1), [getattr(geo, name) for name in vectors])


@untraced
def from_matrices(matrices: Any, fields: dict[str, Any]) -> VectorGeometry:
    P = operand("matrices", matrices)
    if P.ndim > 3 or P.shape[-2:] != (3, 4) or not P.numel():
        raise ValueError(f"matrices must have shape (views, 3, 4); got {tuple(P.shape)}.")
    if fields.get("nDetector") is None:
        raise ValueError("from_matrices needs nDetector, to find the panel's middle; got none.")
    P = P.reshape(-1, 3, 4)
    given = value(P)
    rule = "have [2, 3] nonzero, which puts the volume's centre in front of the source"
    require("matrices", rule, given, np.abs(given[:, 2, 3]) > 1e-12 * np.abs(given[:, 2]).max(1))
    P = P / P[:, 2:, 3:]  # depth is 1 at the volume's centre, where the panel now stands
    left, sizes = P[:, :, :3], value(length(P[:, :, :3]))[:, :, 0]
    affine = LONGEST_FOCUS * sizes[:, 2] < sizes[:, :2].max(1)
    require("matrices", "be all affine (parallel beams) or none", given, affine == affine[0])
    parallel = bool(affine[0])
    if parallel:
        direction = unit(cross(unit(left[:, 1]), unit(left[:, 0])))
        left = torch.stack([left[:, 0], left[:, 1], direction], 1)
    require("matrices", "have rank 3", given, np.abs(np.linalg.det(value(unit(left)))) > 1e-12)
    inverse = torch.linalg.inv(left)
    u, v = inverse[:, :, 0], inverse[:, :, 1]
    to_middle = _middle(P, counts("nDetector", fields["nDetector"])) - P[:, :2, 3]
    centre = to_middle[:, :1] * u + to_middle[:, 1:] * v
    ray = direction if parallel else -(inverse @ P[:, :, 3:])[:, :, 0]
    return _assemble(parallel, (ray, centre, u, v), matrices, _flat(fields))


@untraced
def to_matrices(geo: VectorGeometry) -> Any:
    vectors = _flat_vectors(geo, "A projection matrix")
    ray, centre, u, v = vectors.values()
    middle = _middle(ray, read_scan(geo).panel_shape)
    corner = centre - middle[0] * u - middle[1] * v  # pixel [0, 0]
    parallel = "direction" in vectors
    start, ahead = (corner, ray) if parallel else (ray, corner - ray)
    left = torch.linalg.inv(torch.stack([u, v, ahead], 2))
    P = torch.cat([left, -dot(left, start[:, None])], 2)
    if parallel:
        P = torch.cat([P[:, :2], like(P, [0, 0, 0, 1]).expand(len(P), 1, 4)], 1)
    else:
        P = P / length(left[:, 2:])
    return answer(P, [getattr(geo, name) for name in vectors])


def _middle(tensor: torch.Tensor, panel_shape: tuple[int, ...]) -> torch.Tensor:
    """(column, row)."""
    return like(tensor, (np.array(panel_shape[::-1]) - 1) / 2)


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    """The keywords that may go with an array of views."""
    if surplus := [name for name in (*VECTORS, "detector") if name in fields]:
        raise TypeError(
            f"The array places a flat panel in every view; got {', '.join(surplus)} too. Give "
            "nDetector and the volume's grid."
        )
    return fields


def _flat_vectors(geo: VectorGeometry, form: str) -> dict[str, torch.Tensor]:
    if read_scan(geo).curved:
        raise ValueError(f'{form} describes a flat panel; got geo.detector = "curved".')
    return vectors_of(geo)


def _assemble(
    parallel: bool, vectors: tuple[torch.Tensor, ...], inputs: Any, fields: dict[str, Any]
) -> VectorGeometry:
    names = "direction" if parallel else "source", "centre", "u", "v"
    placed = {name: answer(vector, inputs) for name, vector in zip(names, vectors, strict=True)}
    return VectorGeometry(**placed, **fields)
