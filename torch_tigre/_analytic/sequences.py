"""Operations along the last axis, on arrays and tensors alike. None waits for a GPU."""

from collections.abc import Callable

import numpy as np
import torch

from .._core.algebra import Numbers, known, library, where


def count(length: int, like: Numbers) -> Numbers:
    """0, 1, 2, ..., as the kind of array that `like` is."""
    return torch.arange(length, device=like.device) if torch.is_tensor(like) else np.arange(length)


def centred(length: int, like: Numbers) -> Numbers:
    """Those, in float64, counted from their middle."""
    middle = (length - 1) / 2
    if torch.is_tensor(like):
        return torch.arange(-middle, middle + 0.5, dtype=torch.float64, device=like.device)
    return np.arange(length) - middle


def take(a: Numbers, index: Numbers) -> Numbers:
    return a.gather(-1, index) if torch.is_tensor(a) else np.take_along_axis(a, index, -1)


def ordered(a: Numbers) -> tuple[Numbers, Numbers]:
    """The values from the least, and where each was."""
    if torch.is_tensor(a):
        return a.sort(-1)
    order = a.argsort(-1)
    return take(a, order), order


def join(*parts: Numbers) -> Numbers:
    return library(*parts).concatenate(parts, -1)


def greatest(a: Numbers) -> Numbers:
    return library(a).amax(a, -1, keepdims=True)


def least(a: Numbers) -> Numbers:
    return library(a).amin(a, -1, keepdims=True)


def search(rising: Numbers, values: Numbers, side: str) -> Numbers:
    """`searchsorted` within each row, for numbers from 0 to the rows' length, or to 2π."""
    if torch.is_tensor(rising):
        return torch.searchsorted(rising.contiguous(), values.contiguous(), side=side)
    length = rising.shape[-1]
    rows = np.arange(rising.size // length).reshape(*rising.shape[:-1], 1)
    lifted = (rows * (length + 7) + a for a in (rising, values))  # which puts all rows in order
    return np.searchsorted(next(lifted).ravel(), next(lifted), side) - rows * length  # type: ignore[call-overload]


def either(
    condition: Numbers, first: Callable[[], Numbers], second: Callable[[], Numbers]
) -> Numbers:
    """`where`, which computes only one of the two if the condition is known to be uniform."""
    values = known(condition)
    if values is not None and values.all() == values.any():
        return first() if values.all() else second()
    return where(condition, first(), second())
