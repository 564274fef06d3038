"""Arithmetic with one scalar for each item of a batch, kept on the device as (..., 1, 1, 1)."""

from numbers import Real
from typing import Any

import numpy as np
import torch

from .._core import arrays
from .._core.algebra import known
from .._core.constants import as_tensor
from .._geometry.fields import is_live
from .._ops.norm import norm as norm

AXES = (-3, -2, -1)  # of one item


def total(x: torch.Tensor) -> torch.Tensor:
    """The sum, in float64."""
    return x.sum(-1, keepdim=True).sum((-3, -2), keepdim=True, dtype=torch.float64)


def dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return total(a * b).to(a.dtype)


def root(x: torch.Tensor) -> torch.Tensor:
    """The square root, with a gradient of 0 at 0, as a norm has."""
    return x.masked_fill(x == 0, 1).sqrt().masked_fill(x == 0, 0)


def all_are(marks: torch.Tensor) -> bool:
    """Whether every item is known to be marked. It waits for a GPU, where that is allowed."""
    return bool(arrays.on_host(marks.all()))


def views_of(y: torch.Tensor, views: list[int]) -> torch.Tensor:
    if views == list(range(views[0], views[0] + len(views))):
        return y.narrow(-3, views[0], len(views))
    return y.index_select(-3, as_tensor(np.array(views), y.device, torch.int64))


def ratio(a: torch.Tensor | float, b: torch.Tensor) -> torch.Tensor:
    """a / b for b >= 0, but 0 where b is too small to divide by. No gradient is NaN there."""
    small = b < torch.finfo(b.dtype).tiny
    return (a / b.masked_fill(small, 1)).masked_fill(small, 0)


def inverse_coverage(sums: torch.Tensor) -> torch.Tensor:
    """1 over a backprojection of ones, and 0 for voxels that it misses, to rounding error."""
    return sums.masked_fill(sums <= 1e-5 * sums.mean(AXES, keepdim=True), torch.inf).reciprocal_()


def tensor(name: str, value: Any, like: torch.Tensor) -> torch.Tensor:
    """Numbers of any kind, with the dtype and device of `like`. It may be `value` itself."""
    arrays.refuse_mask(name, value, "Replace them, as with .filled().")
    try:
        if isinstance(value, (np.ndarray, list, tuple, Real)):
            value = arrays.from_numpy(np.asarray(value))
        value = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be a real number, array or tensor; got {value!r}.") from None
    if value.is_complex():
        raise TypeError(f"{name} must be real; got {value.dtype}.")
    return value.to(like.device, like.dtype)


def parameter(name: str, value: Any, like: torch.Tensor, rule: str = "positive") -> torch.Tensor:
    """A keyword given once, or once for each item of `like`. `rule` says what it must be."""
    batch = like.shape[:-3]
    on_gpu = isinstance(value, torch.Tensor) and value.is_cuda  # not checked: that would wait
    values = tensor(name, value, like if on_gpu else like.new_empty(0, device="cpu"))
    if (found := known(values)) is not None:
        valid = {"positive": found > 0, "0 or more": found >= 0, "other than 0": found != 0}
        valid["from 0 to 1"] = (found >= 0) & (found <= 1)
        if not (valid[rule] & np.isfinite(found)).all():
            raise ValueError(f"{name} must be finite and {rule}; got {value!r}.")
    if values.numel() != 1 and values.shape != batch:
        raise ValueError(
            f"{name} must be one number, or one for each item in the batch's shape "
            f"{tuple(batch)}; got shape {tuple(values.shape)}."
        )
    values = values.reshape(batch if values.numel() != 1 else ())
    if like.is_cuda and not is_live(values):  # by way of pinned memory, which a CUDA graph can read
        values = as_tensor(values.numpy(), like.device, like.dtype)
    values = values.to(like.device, non_blocking=True)
    return values.expand(batch)[..., None, None, None]
