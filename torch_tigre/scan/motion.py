"""A rigid motion of the object, as the opposite motion of the scanner."""

import copy
from typing import Any

import numpy as np
import torch

from ..untraced import untraced
from .algebra import cross, length, like, value
from .fields import require
from .operands import answer, operand, vectors_of
from .vector_geometry import VectorGeometry


@untraced
def moved(geo: VectorGeometry, rotation: Any, translation: Any) -> VectorGeometry:
    vectors = vectors_of(geo)
    views = len(vectors["u"])
    turn = _matrices(operand("rotation", (0, 0, 0) if rotation is None else rotation), views)
    shift = operand("translation", (0, 0, 0) if translation is None else translation)
    if shift.ndim > 2 or shift.shape[-1:] != (3,):
        raise ValueError(
            "translation must be (x, y, z), with shape (3,) or (views, 3); got shape "
            f"{tuple(shift.shape)}."
        )
    shift = shift.reshape(-1, 3)
    lengths = {views, len(turn), len(shift)}
    if len(lengths - {1}) > 1 or 0 in lengths:
        raise ValueError(
            f"rotation and translation must be given once or for each of the {views} views; got "
            f"{len(turn)} and {len(shift)} of them."
        )
    inputs = rotation, translation, [getattr(geo, name) for name in vectors]
    result = copy.copy(geo)
    vars(result).update({k: v.copy() for k, v in vars(geo).items() if isinstance(v, np.ndarray)})
    for name, vector in vectors.items():
        vector = vector - shift if name in ("source", "centre") else vector
        turned = (vector[:, :, None] * turn).sum(1)  # by the inverse
        setattr(result, name, answer(turned.expand(max(lengths), 3), inputs))
    return result


def _matrices(rotation: torch.Tensor, views: int) -> torch.Tensor:
    """(n, 3, 3), from rotation vectors or matrices."""
    shape = tuple(rotation.shape)
    are_matrices = len(shape) in (2, 3) and shape[-2:] == (3, 3)
    if shape == (3, 3) and views == 3:
        if _are_rotations(value(rotation[None])).all():
            raise ValueError(
                "With 3 views, a rotation of shape (3, 3) may be one matrix or three rotation "
                "vectors. Pass matrices as (1, 3, 3) or (3, 3, 3)."
            )
        are_matrices = False
    if are_matrices and rotation.numel():
        matrices = rotation.reshape(-1, 3, 3)
        rule = "be orthonormal with determinant 1, as a matrix"
        require("rotation", rule, value(matrices), _are_rotations(value(matrices)))
        return matrices
    if len(shape) > 2 or shape[-1:] != (3,):
        raise ValueError(
            "rotation must be rotation vectors (the axis times the angle in radians) of shape (3,) "
            f"or (views, 3), or matrices of shape (3, 3) or (views, 3, 3); got shape {shape}."
        )
    # Rodrigues's formula. `length` is never zero, so neither the value nor the gradient is 0 / 0.
    vectors, identity = rotation.reshape(-1, 1, 3), like(rotation, np.eye(3))
    skew, angle = cross(identity, vectors), length(vectors)
    half = torch.sin(angle / 2) / angle
    return identity + torch.sin(angle) / angle * skew + 2 * half**2 * (skew @ skew)


def _are_rotations(matrices: np.ndarray) -> np.ndarray:
    gap = np.abs(matrices @ matrices.swapaxes(1, 2) - np.eye(3)).max((1, 2))
    return (gap < 2e-3) & (np.linalg.det(matrices) > 0)  # three printed decimals pass
