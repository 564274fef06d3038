"""The operators on tensors and a `Scan`, with their argument checks.

Every other argument is one that a traced graph can hold, so a model goes by its name.
"""

import itertools
from numbers import Real
from typing import Any

import numpy as np
import torch

from .._analytic import filters
from .._analytic.field_of_view import field_of_view
from .._analytic.panel import product
from .._analytic.prefilter import Prefilter, factors_of, input_shape
from .._analytic.rows import filter_rows
from .._analytic.weights import fdk_weights
from .._core.arrays import as_computed
from .._core.constants import as_tensor
from .._core.scan import Scan
from .._execution import Operator
from .._execution.placement import Placement, for_data
from .._models import FDK, MODELS, PROJECTION_TYPES
from ..errors import flag, one_of, warn
from . import broadcasting
from .eager import linear

_NUMBERS = (Real, torch.SymFloat, torch.SymInt)  # torch.compile makes symbols of those that vary


def project(
    volume: torch.Tensor, scan: Scan, placement: Placement | None, model: str
) -> torch.Tensor:
    placement = for_data(placement, volume)
    volume = checked_volumes(volume, scan.volume_shape, placement)
    return broadcasting.apply(volume, scan, Operator.of(MODELS[model], None, placement), False)


def backproject(
    projections: torch.Tensor, scan: Scan, placement: Placement | None, model: str
) -> torch.Tensor:
    placement = for_data(placement, projections)
    projections = checked_projections(projections, scan.projection_shape, placement)
    return broadcasting.apply(projections, scan, Operator.of(MODELS[model], None, placement), True)


def reconstruct(
    projections: torch.Tensor,
    scan: Scan,
    placement: Placement | None,
    window: Any,
    cutoff: Any,
    parker: Any,
    dowang: Any,
    pad: Any = False,
    mask: Any = False,
    views: tuple[int, ...] = (),
) -> torch.Tensor:
    """FDK. With `views`, a first and an end, it gives their share of one fixed scan's result."""
    placement = for_data(placement, projections)
    projections = checked_projections(projections, input_shape(scan, views), placement)
    window = checked_window(window)
    if isinstance(cutoff, bool) or not isinstance(cutoff, _NUMBERS) or not 0 < float(cutoff) <= 1:
        raise ValueError(f"cutoff must be a fraction of Nyquist, in (0, 1]; got {cutoff!r}.")
    named = window if isinstance(window, str) else None
    switches = switch("parker", parker), switch("dowang", dowang)
    pad, mask = flag("pad", pad), flag("mask", mask)
    named = None if pad else named  # the filter that pads is not linear, so it is torch's own
    prefilter = Prefilter(named, float(cutoff), *switches, views)
    if scan.batch_shape:
        broadcasting.batch_with(projections, scan.batch_shape)
    weights = prefilter.weights(scan) if scan.is_fixed else fdk_weights(scan, *switches)
    for message in weights.warnings:
        warn(message)

    is_plain = scan.is_fixed and not scan.batch_shape  # so that `Prefilter` can take it
    if is_plain and named and placement:
        volume = linear(projections, scan, Operator.of(FDK, prefilter, placement), True)
        return _masked(volume, scan, switches) if mask else volume
    rows = projections = as_computed(projections)
    if is_plain:
        rows = linear(rows, scan, Operator.of(None, prefilter), False)
    elif scan.is_fixed:
        rows = rows * product(*scan.derived(factors_of, *switches, views).parts_like(rows))
    else:
        rows = rows * product(
            *(as_tensor(f.to(rows.dtype), rows.device, rows.dtype) for f in weights.factors)
        )
    if not (is_plain and named):
        rows = filter_rows(
            scan, rows, weights, window, prefilter.cutoff, projections if pad else None
        )
    extended = (
        prefilter.backprojection(scan) if scan.is_fixed else Scan(weights.layout, weights.vectors)
    )
    volume = broadcasting.apply(rows, extended, Operator.of(FDK, None, placement), True)
    return _masked(volume, scan, switches) if mask else volume


def _masked(volume: torch.Tensor, scan: Scan, switches: tuple[Any, Any]) -> torch.Tensor:
    return volume.masked_fill(~field_of_view(scan, volume.device, *switches), 0)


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


def switch(name: str, value: Any) -> bool | None:
    if value is not None and not (np.isscalar(value) and value in (0, 1)):
        raise ValueError(f"{name} must be True, False, or None to follow the scan; got {value!r}.")
    return None if value is None else bool(value)


def checked_volumes(
    x: torch.Tensor, shape: tuple[int, ...], placement: Placement | None = None
) -> torch.Tensor:
    return _checked(x, "volume", shape, "nz, ny, nx", placement)


def checked_projections(
    y: torch.Tensor, shape: tuple[int, ...], placement: Placement | None = None
) -> torch.Tensor:
    return _checked(y, "projections", shape, "views, nv, nu", placement)


def _checked(
    x: torch.Tensor, name: str, shape: tuple[int, ...], axes: str, placement: Placement | None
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
        raise ValueError(
            f"The {name} must have shape (..., {axes}) = (..., {str(shape)[1:]} for this scan; "
            f"got {tuple(x.shape)}. {_hint(tuple(x.shape), shape)}"
        )
    return x if placement else as_computed(x)


def _hint(given: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    """What would give data of the wrong shape the right one."""
    for order in itertools.permutations(range(3)) if len(given) >= 3 else ():
        if tuple(given[axis - 3] for axis in order) == wanted:
            moved = tuple(axis - 3 for axis in order)
            return f"Its axes are in another order: use movedim({moved}, (-3, -2, -1))."
    flat = tuple(n for n in wanted if n != 1)
    if flat != wanted and given[-len(flat) :] == flat:
        return "Axes of length 1 are needed too: add them with unsqueeze."
    if len(flat) == 2 and given[-2:] == flat[::-1]:
        return "Transpose it, and add the axis of length 1."
    return "Check the geometry, and the order of the axes."
