"""The operators on tensors, with their argument checks.

A scan is passed as its key, so that every argument is one that a traced graph can hold. `where` is
the name of a `Placement`. `table` is a tensor that stands for the scan's own, if the geometry needs
a gradient.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch

from . import geometry_autograd
from .analytic import filters
from .analytic.prefilter import Prefilter, filter_rows, input_shape
from .analytic.weights import fdk_weights, product
from .arrays import as_computed
from .autograd import PROJECTION_TYPES, linear
from .errors import one_of, warn
from .scan.core import Scan
from .streaming import placement

_NUMBERS = (Real, torch.SymFloat, torch.SymInt)  # torch.compile makes symbols of those that vary


def call(operator: Callable[..., torch.Tensor], *arguments: Any) -> torch.Tensor:
    """Call an operator of this module, as one node if torch.compile is tracing."""
    if torch.compiler.is_dynamo_compiling():
        from . import tracing

        return tracing.opaque(operator.__name__, *arguments)
    return operator(*arguments)


def project(
    volume: torch.Tensor, key: str, where: str, model: str, table: torch.Tensor | None = None
) -> torch.Tensor:
    scan, suffix = Scan.named(key), placement.suffix(where, volume)
    volume = _checked(volume, "volume", scan.volume_shape, "nz, ny, nx", suffix)
    return geometry_autograd.apply(volume, scan, model + suffix, False, table)


def backproject(
    projections: torch.Tensor, key: str, where: str, model: str, table: torch.Tensor | None = None
) -> torch.Tensor:
    scan, suffix = Scan.named(key), placement.suffix(where, projections)
    projections = checked_projections(projections, scan.projection_shape, suffix)
    return geometry_autograd.apply(projections, scan, model + suffix, True, table)


def reconstruct(
    projections: torch.Tensor,
    key: str,
    where: str,
    window: Any,
    cutoff: Any,
    parker: Any,
    dowang: Any,
    table: torch.Tensor | None = None,
    views: tuple[int, ...] = (),
) -> torch.Tensor:
    """With `views`, a first and an end, it gives their share of the whole scan's result."""
    scan, suffix = Scan.named(key), placement.suffix(where, projections)
    projections = checked_projections(projections, input_shape(scan, views), suffix)
    window = checked_window(window)
    if isinstance(cutoff, bool) or not isinstance(cutoff, _NUMBERS) or not 0 < float(cutoff) <= 1:
        raise ValueError(f"cutoff must be a fraction of Nyquist, in (0, 1]; got {cutoff!r}.")
    named = window if isinstance(window, str) else None
    prefilter = Prefilter(
        named, float(cutoff), _switch("parker", parker), _switch("dowang", dowang), views
    )
    weights = prefilter.weights(scan)
    for doubt in weights.doubts:
        warn(doubt)

    if suffix and named and table is None:  # each piece is filtered where it is backprojected
        return linear(projections, scan, f"FDK:{prefilter.name}{suffix}", True)
    projections = as_computed(projections)
    if table is None:
        rows = linear(projections, scan, prefilter.name, False)
    else:
        weights = fdk_weights(scan, prefilter.parker, prefilter.wang, table)
        factors = (
            f.to(projections.dtype).to(projections.device, non_blocking=True)
            for f in weights.factors
        )
        rows, table = projections * product(*factors), weights.table
    if table is not None or named is None:
        rows = filter_rows(scan, rows, weights, window, prefilter.cutoff)
    return geometry_autograd.apply(
        rows, prefilter.backprojection(scan), "FDK" + suffix, True, table
    )


def backprojection_model(backprojection_type: Any, projection_type: Any, default: str) -> str:
    """The model whose transpose `Atb` applies."""
    if one_of("backprojection_type", backprojection_type, ("FDK", "matched")) == "matched":
        return default if projection_type is None else projection_model(projection_type)
    if projection_type is not None:
        raise ValueError(
            f"projection_type={projection_type!r} has no effect on the 'FDK' backprojection. "
            "Leave it out, or pass backprojection_type='matched' for the transpose of that model."
        )
    return "FDK"


def projection_model(projection_type: Any) -> str:
    return one_of("projection_type", projection_type, PROJECTION_TYPES)


def checked_window(window: Any) -> str | torch.Tensor:
    if isinstance(window, np.ndarray | list | tuple):
        window = torch.tensor(np.array(window), device="cpu")
    if not isinstance(window, torch.Tensor):
        return "ram_lak" if window is None else one_of("filter", window, filters.WINDOWS)
    if window.ndim != 1 or not len(window) or window.is_complex():
        raise ValueError(
            "A filter given as a tensor must be a real window of shape (length,), from zero "
            f"frequency to Nyquist; got {window.dtype} of shape {tuple(window.shape)}."
        )
    return window


def _switch(name: str, value: Any) -> bool | None:
    if value is not None and not (np.isscalar(value) and value in (0, 1)):
        raise ValueError(f"{name} must be True, False, or None to follow the scan; got {value!r}.")
    return None if value is None else bool(value)


def checked_projections(y: torch.Tensor, shape: tuple[int, ...], suffix: str = "") -> torch.Tensor:
    return _checked(y, "projections", shape, "views, nv, nu", suffix)


def _checked(
    x: torch.Tensor, name: str, shape: tuple[int, ...], axes: str, suffix: str
) -> torch.Tensor:
    """`x` in the type that it is computed in, unless it will be converted piece by piece."""
    if x.is_complex():
        raise TypeError(
            f"The {name} must be real; got {x.dtype}. Pass the real and imaginary parts as a batch."
        )
    if x.layout != torch.strided or not (x.is_cuda or x.is_cpu or x.is_meta):
        raise TypeError(
            f"The {name} must be a dense tensor on the CPU or a CUDA device; got {x.layout} on "
            f"{x.device}. Convert it with .to_dense() or .cpu()."
        )
    if x.shape[-3:] != shape:
        flat = tuple(n for n in shape if n != 1)
        hint = "Check the geometry, and the order of the axes."
        if flat != shape and x.shape[-len(flat) :] == flat:
            hint = "Axes of length 1 are needed too: add them with unsqueeze."
        raise ValueError(
            f"The {name} must have shape (..., {axes}) = (..., {str(shape)[1:]} for this scan; "
            f"got {tuple(x.shape)}. {hint}"
        )
    return x if suffix else as_computed(x)
