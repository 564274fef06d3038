"""Arithmetic with one scalar for each item of a batch, kept on the device as (..., 1, 1, 1)."""

from numbers import Real
from typing import Any

import numpy as np
import torch

from .._core import arrays
from .._core.constants import as_tensor
from .._geometry.fields import is_live
from ..projector import Projector


def norm(x: torch.Tensor) -> torch.Tensor:
    """The L2 norm. Rows are summed in float64, where a large volume cannot overflow."""
    rows = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.linalg.vector_norm(rows.double(), dim=(-3, -2), keepdim=True).to(x.dtype)


def data_norm(A: Projector, y: torch.Tensor) -> torch.Tensor:
    """The L2 norm of projections, over all the processes that have some of their views."""
    shares = A._from_each_rank(norm(y))
    return shares[0] if len(shares) == 1 else shares.double().norm(dim=0).to(y.dtype)


def data_max(A: Projector, y: torch.Tensor) -> torch.Tensor:
    """Their largest value, likewise, for use on this process's views."""
    return A._for_own_views(A._from_each_rank(y.amax((-3, -2, -1), keepdim=True)).amax(0))


def ratio(a: torch.Tensor | float, b: torch.Tensor) -> torch.Tensor:
    """a / b for b >= 0, but 0 where b is too small to divide by. No gradient is NaN there."""
    small = b < torch.finfo(b.dtype).tiny
    return (a / b.masked_fill(small, 1)).masked_fill(small, 0)


def inverse_coverage(sums: torch.Tensor) -> torch.Tensor:
    """1 over a backprojection of ones, and 0 for voxels that it misses, to rounding error."""
    return sums.masked_fill_(
        sums <= 1e-5 * sums.mean((-3, -2, -1), keepdim=True), torch.inf
    ).reciprocal_()


def tensor(name: str, value: Any, like: torch.Tensor) -> torch.Tensor:
    """Numbers of any kind, with the dtype and device of `like`. It may be `value` itself."""
    try:
        if isinstance(value, np.ndarray | list | tuple | Real):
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
    if not on_gpu:
        valid = {"positive": values > 0, "0 or more": values >= 0, "other than 0": values != 0}
        if not (valid[rule] & values.isfinite()).all():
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
