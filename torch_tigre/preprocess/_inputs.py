"""Checks and conversions of the arguments that the corrections share."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch

from .._core import arrays


def on_views(name: str, function: Callable[[torch.Tensor], torch.Tensor], data: Any) -> Any:
    """Call `function` on any kind of array of (..., views, nv, nu), and return that kind.

    NumPy data stay on the CPU, since a whole scan may not fit on a GPU.
    """

    def checked(y: torch.Tensor) -> torch.Tensor:
        check_real(name, y)
        if y.ndim < 3 or 0 in y.shape[-2:]:
            raise ValueError(
                f"{name} must have the shape (..., views, nv, nu), with at least one pixel; got "
                f"{tuple(y.shape)}. Pass one view as {name}[None], and a sinogram as "
                f"{name}[:, None]."
            )
        return function(y)

    return arrays.apply(checked, data, [])


def check_real(name: str, values: torch.Tensor) -> None:
    if values.is_complex():
        raise TypeError(f"{name} must be real numbers; got {values.dtype}. Pass their modulus.")


def as_tensor(name: str, value: Any) -> torch.Tensor:
    """A number, a list or any kind of array as a tensor, left on the device where it is."""
    if not isinstance(value, torch.Tensor):
        if hasattr(value, "__cuda_array_interface__"):
            value = torch.from_dlpack(value.copy())  # torch refuses negative strides
        else:
            arrays.refuse_mask(name, value, "Replace them, as with .filled().")
            array = np.asarray(value)
            if array.dtype.kind not in "biuf":
                raise TypeError(
                    f"{name} must be real numbers; got {type(value).__name__} of {array.dtype}. "
                    "Pass a tensor or an array."
                )
            value = arrays.numpy_view(array)
    check_real(name, value)
    return value


def mean_frame(name: str, frames: Any, counts: torch.Tensor) -> torch.Tensor:
    """The mean of some flats or darks, as (nv, nu) on the device of the counts."""
    frames, panel = as_tensor(name, frames), tuple(counts.shape[-2:])
    if frames.ndim > 3 or frames.shape[-2:] != panel or not frames.numel():
        raise ValueError(
            f"{name} must be one frame of the counts' shape {panel}, or a stack of at least one; "
            f"got shape {tuple(frames.shape)}. Crop and bin them as the counts were."
        )
    frames = frames.to(counts.device).to(arrays.computed_in(counts))
    return frames.mean(0) if frames.ndim == 3 else frames


def pixel_mask(name: str, mask: Any, y: torch.Tensor) -> torch.Tensor:
    """Booleans of (nv, nu), left on the device where they are."""
    mask, panel = as_tensor(name, mask), tuple(y.shape[-2:])
    if mask.dtype != torch.bool or mask.shape != panel:
        raise ValueError(
            f"{name} must be booleans of the panel's shape {panel}; got {mask.dtype} of shape "
            f"{tuple(mask.shape)}. Pass a mask that is True at those pixels."
        )
    return mask


def positive(name: str, value: Any, meaning: str) -> float:
    """One finite number above zero. `meaning` completes the sentence "It is ..."."""
    number = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    if isinstance(number, bool) or not isinstance(number, Real) or not 0 < float(number) < math.inf:
        raise ValueError(f"{name} must be a positive number; got {value!r}. It is {meaning}.")
    return float(number)
