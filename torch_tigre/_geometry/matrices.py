"""3 x 3 linear algebra on arrays and tensors with any leading axes.

`torch.linalg` would wait for the GPU to report errors, and cannot be captured in a CUDA graph.
"""

import numpy as np
import torch

from .._core.algebra import Numbers, library, maximum, value, where

_SQUARINGS = 8  # as 256 steps of a power iteration: to rounding, if two spreads differ by 15%


def dot(a: Numbers, b: Numbers) -> Numbers:
    """Along the last axis, which is kept."""
    return (a * b).sum(-1, keepdims=True)


def length(a: Numbers) -> Numbers:
    return maximum(dot(a, a), 1e-200) ** 0.5


def cross(a: Numbers, b: Numbers) -> Numbers:
    return torch.linalg.cross(a, b) if isinstance(a, torch.Tensor) else np.cross(a, b)


def identity(like: Numbers) -> Numbers:
    is_tensor = isinstance(like, torch.Tensor)
    return torch.eye(3, dtype=like.dtype, device=like.device) if is_tensor else np.eye(3)


def _cofactors(matrix: Numbers) -> Numbers:
    return cross(library(matrix).roll(matrix, -1, -2), library(matrix).roll(matrix, -2, -2))


def _trace(matrix: Numbers) -> Numbers:
    return matrix.diagonal(0, -2, -1).sum(-1)[..., None, None]


def inverse(matrix: Numbers) -> Numbers:
    cofactors = _cofactors(matrix)
    return cofactors.swapaxes(-1, -2) / dot(matrix[..., :1, :], cofactors[..., :1, :])


def moments(vectors: Numbers) -> tuple[Numbers, Numbers]:
    """The second moments of (..., n, 3) vectors, divided by their trace, and that trace."""
    rows = [(vectors * vectors[..., i : i + 1]).sum(-2) for i in range(3)]
    sums = library(vectors).stack(rows, -2)
    trace = maximum(_trace(sums), 1e-100)
    return sums / trace, trace


def flattest(vectors: Numbers) -> tuple[Numbers, Numbers]:
    """The direction in which (..., n, 3) vectors reach least, and whether they lie on a line.

    They are (..., 1, 3) and (..., 1, 1). On a line, the direction is an arbitrary unit vector.
    """
    # The moments' least eigenvector is their cofactors' greatest, which repeated squaring finds.
    # Unlike `eigh`, that has a derivative on a circle, where the other two eigenvalues are equal.
    power = _cofactors(moments(vectors)[0])
    on_a_line = value(_trace(power)) <= 1e-9
    power = where(on_a_line, identity(vectors), power)
    for _ in range(_SQUARINGS):
        power = power / _trace(power)
        power = (power[..., :, None, :] * power[..., None, :, :]).sum(-1)
    # Every row is now a multiple of it. Take the longest.
    diagonal, xp = value(power).diagonal(0, -2, -1), library(vectors)
    take = torch.take_along_dim if xp is torch else np.take_along_axis
    direction = take(power, diagonal.argmax(-1)[..., None, None], -2)
    return direction / length(direction), on_a_line
