"""The noise of a transmission measurement. See docs/simulation.md."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ._core import arrays
from ._core.arrays import Array

__all__ = ["add", "counts"]

_FEWEST_COUNTS = 0.5  # what a starved pixel reads as, so that its logarithm is finite
_NORMAL_ABOVE = 1e7  # Poisson's skew is 3e-4 here, and CUDA's sampler stops at 2³²


def counts(
    projections: Array,
    photons: Any,
    *,
    electronic: Any = 0.0,
    generator: torch.Generator | None = None,
) -> Array:
    """What a detector reads: Poisson(photons exp(-projections)) + Normal(0, electronic²).

    Args:
        projections: line integrals of attenuation, of any shape.
        photons: the mean count of a pixel with nothing in the beam. A number, or an array that
            broadcasts to the projections: a flat field, or a dose a view or an item.
        electronic: the standard deviation of the read-out noise in counts, given likewise.
        generator: on the data's device. By default torch's own, which `torch.manual_seed` seeds.

    Returns:
        Counts of the input's kind and on its device. Autograd takes the noise as a constant.
    """

    def read(y: torch.Tensor, flat: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        mean = flat * torch.exp(-y)
        return with_gradient_of(mean, draw(mean, sigma, generator))

    return _apply(read, projections, photons, electronic)


def add(
    projections: Array,
    photons: Any,
    *,
    electronic: Any = 0.0,
    generator: torch.Generator | None = None,
) -> Array:
    """Noisy line integrals: -log(counts / photons), with at least half a count. See `counts`."""

    def measure(y: torch.Tensor, flat: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        return with_gradient_of(y, integrals(draw(flat * torch.exp(-y), sigma, generator), flat))

    return _apply(measure, projections, photons, electronic)


def real(y: torch.Tensor) -> torch.Tensor:
    """In the type that it is computed in."""
    if y.is_complex():
        raise TypeError(f"projections must be real numbers; got {y.dtype}.")
    return arrays.as_computed(y)


def draw(mean: torch.Tensor, sigma: Any, generator: torch.Generator | None) -> torch.Tensor:
    """Poisson and normal noise round `mean`, without a gradient."""
    with torch.no_grad():
        few = mean <= _NORMAL_ABOVE  # false for NaN, on which CUDA's sampler would assert
        shot = torch.where(few, torch.poisson(mean.where(few, 0), generator), mean)
        spread = mean.masked_fill(few, 0).add_(sigma**2).sqrt_()
        return shot.addcmul_(spread, torch.empty_like(mean).normal_(generator=generator))


def integrals(counted: torch.Tensor, photons: Any) -> torch.Tensor:
    return torch.log(photons / counted.clamp(min=_FEWEST_COUNTS))


def with_gradient_of(clean: torch.Tensor, noisy: torch.Tensor) -> torch.Tensor:
    noisy = noisy.detach()
    return noisy + (clean - clean.detach()).nan_to_num() if clean.requires_grad else noisy


def _apply(
    function: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor],
    projections: Any,
    photons: Any,
    electronic: Any,
) -> Any:
    def run(y: torch.Tensor) -> torch.Tensor:
        y = real(y)
        flat = _level("photons", photons, y, zero_allowed=False)
        return function(y, flat, _level("electronic", electronic, y, zero_allowed=True))

    return arrays.apply(run, projections, [])


def _level(name: str, value: Any, y: torch.Tensor, zero_allowed: bool) -> torch.Tensor:
    """Checked where it is, so that a number costs no wait for the GPU."""
    if not isinstance(value, torch.Tensor):
        value = torch.from_numpy(np.array(value, float))
    good = (value >= 0 if zero_allowed else value > 0) & (value < math.inf)
    if not good.all():
        rule = "zero or more" if zero_allowed else "positive"
        raise ValueError(f"{name} must be finite and {rule}; got {value[~good][0].item()}.")
    sizes = zip(reversed(value.shape), reversed(y.shape), strict=False)
    if value.ndim > y.ndim or any(own not in (1, theirs) for own, theirs in sizes):
        raise ValueError(
            f"{name} must broadcast to the projections' shape {tuple(y.shape)}; got shape "
            f"{tuple(value.shape)}. For a value a view, pass {name}[:, None, None]."
        )
    return value.to(y)
