"""TIGRE's noise. `torch_tigre.noise` is the physical model."""

import math
from typing import Any

import numpy as np
import torch

from .. import noise
from .._core import arrays
from .._core.arrays import Array


def add(
    projections: Array,
    Gaussian: Any = None,
    Poisson: Any = None,
    *,
    generator: torch.Generator | None = None,
) -> Array:
    """Add photon and electronic noise, as if the scan's largest line integral were 1.

    With m that largest value, the counts are Poisson(`Poisson` exp(-projections / m)) plus the
    Gaussian noise, and the result is -m log(counts / `Poisson`), with at least half a count.

    Args:
        projections: (..., views, nv, nu). Each scan of a batch has its own m.
        Gaussian: the mean and standard deviation in counts, (0, 0.5) by default.
        Poisson: photons a pixel. By default ⌈log₂ max |projections|⌉, as in TIGRE: very few.
        generator: on the data's device. By default torch's own, which `torch.manual_seed` seeds.

    Returns:
        float32, of the input's kind and on its device. Autograd takes the noise as a constant.
    """
    gaussian = _numbers((0, 0.5) if Gaussian is None else Gaussian)
    if len(gaussian) != 2 or not all(map(math.isfinite, gaussian)) or gaussian[1] < 0:
        raise ValueError(
            f"Gaussian must be (mean, standard deviation), such as (0, 10); got {Gaussian!r}."
        )
    given = None if Poisson is None else _numbers(Poisson)
    if given is not None and (len(given) != 1 or not 0 < given[0] < math.inf):
        raise ValueError(f"Poisson must be one positive number of photons; got {Poisson!r}.")

    def run(clean: torch.Tensor) -> torch.Tensor:
        clean = noise.real(clean).float()
        y, scan_axes = clean.detach(), tuple(range(clean.ndim))[-3:]
        peak = y.amax(scan_axes, keepdim=True)
        usable = (peak > 0) & peak.isfinite()
        if not usable.all():
            raise ValueError(
                "CTnoise.add scales a scan by its largest value, which must be positive and "
                f"finite; got {peak[~usable][0].item()}. torch_tigre.noise.add needs no scale."
            )
        photons = given[0] if given else y.abs().amax(scan_axes, keepdim=True).log2().ceil()
        if isinstance(photons, torch.Tensor) and (photons <= 0).any():
            raise ValueError(
                "The default Poisson, ceil(log2(max |projections|)), must be positive; got "
                f"{photons.min().item()}. Pass a number of photons, such as Poisson=1e5."
            )
        counted = noise.draw(photons * torch.exp(-y / peak), gaussian[1], generator) + gaussian[0]
        return noise.with_gradient_of(clean, peak * noise.integrals(counted, photons))

    return arrays.apply(run, projections, [])


def _numbers(value: Any) -> list[float]:
    return np.array(value.tolist() if hasattr(value, "tolist") else value, float).ravel().tolist()
