"""TIGRE's measures of how alike two images are, with its formulas. See docs/tigre.md."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from ._core import arrays
from .errors import one_of


def _ssd(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a - b).square().sum()


def _rmse(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (_ssd(a, b) / a.numel()).sqrt()


def _nrmse(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return _rmse(a, b) / (1e-5 + b.square().sum().sqrt() / b.numel())


def _covariance(a: torch.Tensor, b: torch.Tensor, correction: int = 0) -> torch.Tensor:
    return ((a - a.mean()) * (b - b.mean())).sum() / (a.numel() - correction)


def _cc(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return _covariance(a, b) / (a.std(correction=0) * b.std(correction=0))


def _mssim(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Not Wang's index: it has one window, TIGRE's own constants, and a factor of 1 / size."""
    (std_a, mean_a), (std_b, mean_b) = (torch.std_mean(x, correction=0) for x in (a, b))
    span = (a.max() - a.min()).square()
    luminance = (2 * mean_a * mean_b + 1e-4 * span) / (mean_a**2 + mean_b**2 + 0.01 * span)
    contrast = (2 * std_a * std_b + 4e-4 * span) / (std_a**2 + std_b**2 + 0.02 * span)
    structure = (_covariance(a, b, 1) + 2e-4 * span) / (std_a * std_b + 0.01 * span)
    return luminance * contrast * structure / a.numel()


def _uqi(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (var_a, mean_a), (var_b, mean_b) = (torch.var_mean(x, correction=0) for x in (a, b))
    luminance = 2 * mean_a * mean_b / (mean_a**2 + mean_b**2)
    return luminance * 2 * _covariance(a, b, 1) / (var_a + var_b)


_MEASURES: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "RMSE": _rmse,
    "nRMSE": _nrmse,
    "CC": _cc,
    "MSSIM": _mssim,
    "UQI": _uqi,
    "SSD": _ssd,
}


def Measure_Quality(res_prev: Any, res: Any, QualMeasOpts: str | Iterable[str]) -> Any:
    """Compare two images of one shape, over all their elements.

    Args:
        res_prev, res: tensors or arrays. A NumPy one joins the other on its device.
        QualMeasOpts: one or more of "RMSE", "nRMSE", "CC", "MSSIM", "UQI" and "SSD".

    Returns:
        A value a measure, of the images' kind, and 0-d for one. An undefined value is NaN.
    """
    names = [QualMeasOpts] if isinstance(QualMeasOpts, str) else QualMeasOpts
    measures = [_MEASURES[one_of("QualMeasOpts", name, _MEASURES)] for name in names]

    def compare(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        if a.shape != b.shape:
            raise ValueError(
                f"res_prev and res must have one shape; got {tuple(a.shape)} and {tuple(b.shape)}."
            )
        dtype = torch.promote_types(torch.promote_types(a.dtype, b.dtype), torch.float32)
        a, b = a.to(dtype), b.to(dtype)
        values = [measure(a, b) for measure in measures]
        return torch.stack(values).squeeze(0) if values else a.new_empty(0)

    def beside(x: torch.Tensor, other: Any) -> torch.Tensor:
        other = arrays.from_numpy(other) if isinstance(other, np.ndarray) else other
        return torch.as_tensor(other, device=x.device)

    if isinstance(res, np.ndarray):
        return arrays.apply(lambda a: compare(a, beside(a, res)), res_prev, [])
    return arrays.apply(lambda b: compare(beside(b, res_prev), b), res, [])
