"""The keywords of `fdk`'s filter, checked."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch

from .._analytic import filters
from ..errors import flag, one_of

_NUMBERS = (Real, torch.SymFloat, torch.SymInt)  # torch.compile makes symbols of those that vary


class Filtering(NamedTuple):
    """With `views`, a first and an end, the data are those views of one fixed scan alone."""

    window: str | torch.Tensor
    cutoff: float
    switches: tuple[bool | None, bool | None]  # for Parker's and for Wang's weights
    pad: bool
    views: tuple[int, ...]

    @staticmethod
    def checked(
        window: Any, cutoff: Any, parker: Any, dowang: Any, pad: Any, views: tuple[int, ...]
    ) -> "Filtering":
        window = checked_window(window)
        if (
            isinstance(cutoff, bool)
            or not isinstance(cutoff, _NUMBERS)
            or not 0 < float(cutoff) <= 1
        ):
            raise ValueError(f"cutoff must be a fraction of Nyquist, in (0, 1]; got {cutoff!r}.")
        switches = switch("parker", parker), switch("dowang", dowang)
        return Filtering(window, float(cutoff), switches, flag("pad", pad), views)

    @property
    def named(self) -> str | None:
        """The window, if a linear operator can apply it. The filter that pads is not linear."""
        return self.window if isinstance(self.window, str) and not self.pad else None


def checked_window(window: Any) -> str | torch.Tensor:
    if isinstance(window, (np.ndarray, list, tuple)):
        window = torch.tensor(np.array(window), device="cpu")
    if not isinstance(window, torch.Tensor):
        return "ram_lak" if window is None else one_of("filter", window, filters.WINDOWS)
    if window.ndim != 1 or not len(window) or window.is_complex():
        raise ValueError(
            "A filter given as a tensor must be a real window of shape (length,), from zero "
            f"frequency to Nyquist; got {window.dtype} of shape {tuple(window.shape)}."
        )
    return window


def switch(name: str, value: Any) -> bool | None:
    if value is not None and not (np.isscalar(value) and value in (0, 1)):
        raise ValueError(f"{name} must be True, False, or None to follow the scan; got {value!r}.")
    return None if value is None else bool(value)
