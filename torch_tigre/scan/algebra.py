"""Vector algebra on NumPy arrays and on tensors alike.

The geometry's formulas are written once. They run in NumPy for their values, which is quicker on
small arrays, and again on float64 CPU tensors if the geometry needs a gradient.
"""

from typing import Any

import numpy as np
import torch

Numbers = Any  # a NumPy array or a tensor, of float64


def library(a: Numbers) -> Any:
    """`numpy` or `torch`, for the functions that both have."""
    return torch if isinstance(a, torch.Tensor) else np


def like(a: Numbers, constant: Any) -> Numbers:
    """`constant` as the kind of array that `a` is."""
    array = np.asarray(constant, np.float64)
    return torch.tensor(array, device="cpu") if isinstance(a, torch.Tensor) else array


def listed(a: torch.Tensor) -> Any:
    """`a.tolist()`, which torch 2.8 and earlier refuse under `torch.func.grad`."""
    while torch._C._functorch.is_gradtrackingtensor(a):
        a = torch._C._functorch.get_unwrapped(a)
    with torch._C._DisableFuncTorch():
        return a.tolist()


def value(a: Numbers) -> np.ndarray:
    """The bare numbers, for decisions."""
    return np.array(listed(a)) if isinstance(a, torch.Tensor) else a


def with_value(a: Numbers, numbers: Any) -> Numbers:
    """`numbers`, with the derivatives of `a`."""
    return like(a, numbers) + (a - a.detach()) if isinstance(a, torch.Tensor) else numbers


def dot(a: Numbers, b: Numbers) -> Numbers:
    return (a * b).sum(-1, keepdims=True)


def length(a: Numbers) -> Numbers:
    return dot(a, a).clip(1e-200) ** 0.5


def unit(a: Numbers) -> Numbers:
    return a / length(a)


def cross(a: Numbers, b: Numbers) -> Numbers:
    first, second = [1, 2, 0], [2, 0, 1]
    return a[..., first] * b[..., second] - a[..., second] * b[..., first]


def flattest(vectors: Numbers) -> Numbers | None:
    """The unit direction in which (n, 3) vectors reach least, or None if they lie on a line."""
    moments = vectors.T @ vectors
    spread, axes = np.linalg.eigh(value(moments))
    if spread[1] <= 1e-9 * spread[2]:
        return None
    # To first order only, as torch's derivative of `eigh` fails where two eigenvalues are equal.
    least, others = like(vectors, axes[:, 0]), like(vectors, axes[:, 1:])
    gaps = like(vectors, np.maximum(spread[1:] - spread[0], 1e-9 * spread[2]))
    return with_value(-others @ (least @ moments @ others / gaps), axes[:, 0])


def bend_and_lift(ray: Numbers, u: Numbers, v: Numbers) -> tuple[Numbers, Numbers]:
    """From the ray to a curved panel's middle: radians a column, and rows above the source."""
    lift = dot(ray, v) / dot(v, v)
    return length(u) / length(ray - lift * v), lift
