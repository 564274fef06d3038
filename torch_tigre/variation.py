"""Total variation (TV) of volumes: denoising, and the gradient. Differences are per voxel."""

from numbers import Real

import torch

_VOLUME = (-3, -2, -1)


def denoise(x: torch.Tensor, iterations: int, lmbda: float | torch.Tensor) -> torch.Tensor:
    """Step towards the u that minimises TV(u) + lmbda / 2 |u - x|², with x scaled to [0, 1].

    It is Zhu and Chan's primal-dual hybrid gradient method. The steps are as long as TIGRE's, so
    that a count of iterations smooths as much as it does there.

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
    if not isinstance(iterations, Real) or not (iterations >= 0 and float(iterations).is_integer()):
        raise ValueError(f"The iterations must be a whole number, 0 or more; got {iterations!r}.")
    if not isinstance(lmbda, torch.Tensor) and not (isinstance(lmbda, Real) and lmbda > 0):
        raise ValueError(f"lmbda must be a positive number; got {lmbda!r}.")
    x = x if x.dtype in (torch.float32, torch.float64) else x.float()
    if not x.numel():
        return x.clone()

    low = x.amin(_VOLUME, keepdim=True)
    span = x.amax(_VOLUME, keepdim=True) - low
    span = torch.where(span > 0, span, 1)
    u = noisy = (x - low) / span
    weight = torch.ones_like(span) / lmbda
    dual = {axis: torch.zeros_like(u) for axis in _axes(x)}
    for k in range(int(iterations) if dual else 0):
        dual_step = 0.3 + 0.02 * k
        target = torch.addcmul(noisy, _divergence(dual), weight)
        u = torch.lerp(u, target, (1 / 6 - 5 / (15 + k)) / dual_step)
        for axis, p in dual.items():
            _head(p, axis).add_(u.diff(dim=axis), alpha=dual_step)
        shrink = _dot(dual, dual, u.new_zeros(())).clamp_(min=1).rsqrt_()
        dual = {axis: p * shrink for axis, p in dual.items()}
    return torch.addcmul(low, u, span)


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
