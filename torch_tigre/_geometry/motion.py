"""A rigid motion of the object, as the opposite motion of the scanner."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._compat.torch_internals import is_unobserved
from .._core.algebra import Number, Numbers, Row, Vec, known, sin, value, where
from .._formulas import Deferred, Formula
from . import shapes
from .fields import device_of, require, tensors
from .operands import operand
from .pending import PendingVectors
from .reading import read
from .recipe import refuse_to_capture

# How far a matrix may be from a rotation, as the largest entry of R Rᵀ - I.
_EXACT = 2e-3  # three printed decimals pass
_COARSE = 0.05  # for half precision: bfloat16 rounds each entry of each product by up to 0.004

_HINTS = {
    "rotation": " A shape that ends in (3, 3) is read as matrices, and not as rotation vectors.",
    "matrix": " To learn a pose, build it from six numbers. To scale, use an affine.",
}
_ZERO = np.zeros(3)


def _turned_back(rotation: Row, vectors: list[Vec]) -> list[Vec]:
    """By the inverse of a rotation vector, after Rodrigues."""
    axis = Vec(*rotation)
    angle = axis.length()  # never zero, so neither the value nor the derivative is 0 / 0
    first, half = sin(angle) / angle, sin(angle / 2) / angle
    crossed = [vector.cross(axis) for vector in vectors]
    pairs = zip(vectors, crossed, strict=True)
    return [w + c * first + c.cross(axis) * (2 * half * half) for w, c in pairs]


def _columns(entries: Row, allowance: Number) -> list[Vec]:
    """A rotation matrix's columns, made orthonormal if they are off by more than `allowance`.

    They are NaN if it is no rotation at all, which only a matrix that was not checked can be.
    """
    x, y, z = (Vec(*entries[i::3]) for i in range(3))
    errors = x.dot(x) - 1, y.dot(y) - 1, z.dot(z) - 1, x.dot(y), y.dot(z), z.dot(x)
    square = value(sum(error * error for error in errors))
    rigid = (square < 6 * _COARSE**2) & (value(x.cross(y).dot(z)) > 0)
    first = x.unit()
    third = first.cross(y).unit()
    mended = first, third.cross(first), third
    spoiler = where(rigid, 1.0, math.nan)
    as_given = square <= 6 * value(allowance * allowance)
    return [a.where(as_given, b) * spoiler for a, b in zip((x, y, z), mended, strict=True)]


def _moved(form: str, rotation: Row, translation: Row, *rows: Row) -> list[Vec]:
    *given, (is_cone, allowance) = rows
    ray, centre, u, v = (Vec(*row) for row in given)
    shift = Vec(*translation)
    if form == "pose":
        last = Vec(*rotation[12:15])
        is_affine = value(last.dot(last) + (rotation[15] - 1) * (rotation[15] - 1)) < _COARSE**2
        shift = Vec(*rotation[3:12:4]) * where(is_affine, 1.0, math.nan)
        rotation = [rotation[4 * i + j] for i in range(3) for j in range(3)]
    vectors = [ray - shift * is_cone, centre - shift, u, v]
    if form == "vector":
        return _turned_back(rotation, vectors)
    columns = _columns(rotation, allowance)
    return [Vec(*(column.dot(vector) for column in columns)) for vector in vectors]


FORMULAS = {
    width: Formula(functools.partial(_moved, form), width, 3, 3, 3, 3, 3, 2)  # type: ignore[arg-type]
    for form, width in (("vector", 3), ("matrix", 9), ("pose", 16))
}


def moved_vectors(geo: Any, rotation: Any, translation: Any, matrix: Any) -> Mapping[str, Numbers]:
    """The vectors of `VectorGeometry.moved`, by name."""
    if matrix is not None and not (rotation is None and translation is None):
        raise TypeError(
            "matrix holds both a rotation and a translation; got one of those too. Pass matrix "
            "alone, or call moved twice."
        )
    recipe, live = read(geo)
    inputs = tensors([rotation, translation, matrix, *live.values()])
    device = device_of(inputs)
    if device.type == "cuda":
        refuse_to_capture([t for t in inputs if t.requires_grad])
    if matrix is None:
        turn = _ZERO if rotation is None else operand("rotation", rotation, device)
        turn, allowance = _rotation_rows(turn, recipe.views)
    else:
        turn, allowance = _pose_rows(operand("matrix", matrix, device))
    shift = _ZERO if translation is None else operand("translation", translation, device)
    shape = _moved_shape(recipe.batch_shape, recipe.views, turn.shape, shift.shape)

    rows, formula = recipe.rows(live, device), FORMULAS[turn.shape[-1]]
    names = "direction" if recipe.layout.parallel else "source", "centre", "u", "v"
    rest = *[rows[name] for name in names], (float(not recipe.layout.parallel), allowance)
    # The copies keep the motion as it is now, however late the vectors or gradients are computed.
    copies = [a.clone() if isinstance(a, torch.Tensor) else a.copy() for a in (turn, shift)]
    if device.type == "cuda" and not live and is_unobserved(*inputs):
        return PendingVectors(names, Deferred(formula, (*copies, *rest), shape))
    results = formula(*copies, *rest)
    if isinstance(results[0], np.ndarray) and (inputs or tensors([getattr(geo, n) for n in names])):
        results = [torch.from_numpy(result) for result in results]
    return dict(zip(names, results, strict=True))


def _moved_shape(
    batch: shapes.Shape, views: int, turn: shapes.Shape, shift: shapes.Shape
) -> shapes.Shape:
    """The moved scan's batch and views, from the shapes of the motion's rows."""
    if shift[-1:] != (3,):
        raise ValueError(
            "translation must be (x, y, z), with shape (3,) or (..., views, 3); got shape "
            f"{tuple(shift)}."
        )
    turns, shifts = (1, *turn)[-2], (1, *shift)[-2]
    if len({views, turns, shifts} - {1}) > 1 or not turns * shifts:
        raise ValueError(
            f"A motion must be given once or for each of the {views} views; got {turns} rotations "
            f"and {shifts} translations. For one an item of a batch, add an axis of length 1 for "
            "the views, as in matrix[:, None]."
        )
    if len(turn) > 2 or len(shift) > 2:
        motions = {"the rotation": tuple(turn[:-2]), "the translation": tuple(shift[:-2])}
        batch = shapes.common_batch({"the geometry": batch, **motions})
    shapes.check_rows(batch, max(views, turns, shifts))
    return (*batch, max(views, turns, shifts))


def _rotation_rows(rotation: Numbers, views: int) -> tuple[Numbers, float]:
    """(..., 3) for rotation vectors or (..., 9) for matrices, and the allowance of `_columns`."""
    shape = tuple(rotation.shape)
    are_matrices = shape[-2:] == (3, 3)
    if are_matrices and views == 3 and shape[-3:-2] not in ((1,), (3,)):
        return _three_vectors(rotation), 0.0
    if are_matrices:
        return rotation.reshape(*shape[:-2], 9), _allowance("rotation", rotation)
    if shape[-1:] != (3,):
        raise ValueError(
            "rotation must be rotation vectors (the axis times the angle in radians) of shape (3,) "
            f"or (..., views, 3), or matrices of shape (3, 3) or (..., views, 3, 3); got shape "
            f"{shape}." + (" Pass a 4 x 4 pose as matrix=." if shape[-2:] == (4, 4) else "")
        )
    return rotation, 0.0


def _three_vectors(rotation: Numbers) -> Numbers:
    """(..., 3, 3), as a rotation vector for each of three views, unless it may mean matrices.

    That raises, or gives NaN if the values cannot be read.
    """
    values = known(rotation)
    tolerance = _COARSE if _is_coarse(rotation, values) else _EXACT
    if values is None:
        rows = rotation.detach().double()
        products = (rows[..., None, :] * rows[..., None, :, :]).sum(-1)
        gaps = (products - torch.eye(3, device=rows.device)).abs()
        return rotation.masked_fill(gaps.amax((-1, -2), keepdim=True) < tolerance, math.nan)
    if _are_rotations(values, tolerance).all():
        raise ValueError(
            "With 3 views, a rotation of shape (3, 3) may be one matrix or three rotation "
            "vectors. Pass matrices as (1, 3, 3) or (3, 3, 3)."
        )
    return rotation


def _pose_rows(matrix: Numbers) -> tuple[Numbers, float]:
    """(..., 16), and the allowance of `_columns`."""
    if matrix.shape[-2:] != (4, 4):
        raise ValueError(
            f"matrix must have shape (4, 4) or (..., views, 4, 4); got shape {tuple(matrix.shape)}."
        )
    if (values := known(matrix)) is not None:
        closed = np.abs(values[..., 3, :] - (0, 0, 0, 1)).max(-1) < _EXACT
        require("matrix", "end in the row (0, 0, 0, 1)", values, closed, " Is it transposed?")
    return matrix.reshape(*matrix.shape[:-2], 16), _allowance("matrix", matrix)


def _allowance(name: str, matrices: Numbers) -> float:
    """Checks the rotations if it can. Those that were rounded to half precision get none."""
    values = known(matrices)
    coarse = _is_coarse(matrices, values)
    if values is not None:
        fit = _are_rotations(values[..., :3, :3], _COARSE if coarse else _EXACT)
        require(name, "be orthonormal with determinant 1, as a rotation", values, fit, _HINTS[name])
    return 0.0 if coarse else _EXACT


def _is_coarse(matrices: Numbers, values: np.ndarray | None) -> bool:
    """Whether they may have been rounded to half precision, even if their type is now wider."""
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        return True
    if isinstance(matrices, torch.Tensor) and matrices.element_size() <= 2:
        return True
    if values is None:
        return False
    return not (values[..., :3, :3].astype(np.float32).view(np.uint32) & 0xFFFF).any()  # bfloat16's


def _are_rotations(matrices: np.ndarray, tolerance: float) -> np.ndarray:
    gap = np.abs(matrices @ matrices.swapaxes(-1, -2) - np.eye(3)).max((-1, -2))
    return (gap < tolerance) & (np.linalg.det(matrices) > 0)
