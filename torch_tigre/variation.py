"""Total variation (TV) of volumes: denoising, and the gradient. Differences are per voxel."""

import math
from numbers import Real

import torch

from ._core.arrays import as_computed
from .errors import whole_number

_VOLUME = (-3, -2, -1)


def denoise(x: torch.Tensor, iterations: int, lmbda: float | torch.Tensor) -> torch.Tensor:
    """Step towards the u that minimises TV(u) + lmbda / 2 |u - x|², with x scaled to [0, 1].

    It is Beck and Teboulle's fast gradient projection on the dual (IEEE TIP 18, 2009).

    Args:
        x: (..., nz, ny, nx). Each volume is scaled by its own range.
        iterations: how many steps to take.
        lmbda: the weight of the data, so that less is smoother. A number, or (..., 1, 1, 1).
    """
    if x.ndim < 3 or x.is_complex():
        raise ValueError(
            f"The image must be real, of shape (..., nz, ny, nx); got {x.dtype} of shape "
            f"{tuple(x.shape)}. A 2D image needs a first axis of length 1."
        )
    iterations = whole_number("The iterations", iterations)
    if not isinstance(lmbda, torch.Tensor) and not (isinstance(lmbda, Real) and lmbda > 0):
        raise ValueError(f"lmbda must be a positive number; got {lmbda!r}.")
    x = as_computed(x)
    if not (x.numel() and _axes(x) and iterations):
        return x.clone()

    low = x.amin(_VOLUME, keepdim=True)
    span = x.amax(_VOLUME, keepdim=True) - low
    span = torch.where(span > 0, span, 1)
    noisy = (x - low) / span
    fidelity = (torch.ones_like(span) * lmbda).clamp(max=1e12)  # an infinite one would give NaN
    weight, step = 1 / fidelity, fidelity / (4 * len(_axes(x)))
    dual = {axis: torch.zeros_like(x) for axis in _axes(x)}
    ahead, t = {axis: torch.zeros_like(x) for axis in dual}, 1.0
    for _ in range(iterations):
        u = torch.addcmul(noisy, _divergence(ahead), weight)
        for axis, p in ahead.items():
            _head(p, axis).addcmul_(u.diff(dim=axis), step)
        shrink = _dot(ahead, ahead, x.new_zeros(())).clamp_(min=1).rsqrt_()
        previous, t = t, (1 + math.sqrt(1 + 4 * t * t)) / 2
        for axis in dual:
            p = ahead[axis] * shrink
            ahead[axis], dual[axis] = torch.lerp(p, dual[axis], (1 - previous) / t), p
    return torch.addcmul(x, _divergence(dual), weight * span)


def gradient(
    x: torch.Tensor, smoothing: torch.Tensor, delta: torch.Tensor | None = None
) -> torch.Tensor:
    """The gradient of the sum over voxels of √(smoothing² + Σ w d²), for backward differences d.

    The weights w are 1, or given `delta` they are exp(-(d / delta)²), held constant: that is Liu,
    Ma, Fan and Liang's adaptive-weighted TV, which spares edges higher than `delta`.
    """
    differences = {axis: x.diff(dim=axis, prepend=x.narrow(axis, 0, 1)) for axis in _axes(x)}
    if not differences:
        return torch.zeros_like(x)
    weighted = differences
    if delta is not None:
        rate = -1 / delta**2
        weighted = {axis: (d * rate).mul_(d).exp_() * d for axis, d in differences.items()}
    floor = smoothing.square().clamp(min=torch.finfo(x.dtype).tiny)
    scale = _dot(weighted, differences, floor).rsqrt_()
    first, *others = weighted.values()
    result = sum(others, first) * scale
    for axis, d in weighted.items():
        _head(result, axis).addcmul_(_tail(d, axis), _tail(scale, axis), value=-1)
    return result


def _axes(x: torch.Tensor) -> list[int]:
    return [axis for axis in _VOLUME if x.shape[axis] > 1]


def _head(x: torch.Tensor, axis: int) -> torch.Tensor:
    return x.narrow(axis, 0, x.shape[axis] - 1)


def _tail(x: torch.Tensor, axis: int) -> torch.Tensor:
    return x.narrow(axis, 1, x.shape[axis] - 1)


def _dot(
    a: dict[int, torch.Tensor], b: dict[int, torch.Tensor], start: torch.Tensor
) -> torch.Tensor:
    """Voxel by voxel, of two vector fields."""
    for axis in a:
        start = torch.addcmul(start, a[axis], b[axis])
    return start


def _divergence(field: dict[int, torch.Tensor]) -> torch.Tensor:
    """Minus the transpose of forward differences."""
    first, *others = field.values()
    result = sum(others, first) if others else first.clone()
    for axis, p in field.items():
        _tail(result, axis).sub_(_head(p, axis))
    return result
