"""The image that an iterative method starts from: the `init` keyword."""

import itertools
from typing import Any

import torch

from ..errors import one_of, warn
from ..projector import Projector
from . import algebraic, items

COARSEST = 16  # multigrid halves no axis of this length or less
SWEEPS, SUBSETS = 3, 8  # on each of its grids


def start(A: Projector, y: torch.Tensor, init: Any, positive: bool) -> torch.Tensor:
    """A fresh tensor. `positive` is for a method that cannot move a voxel from zero."""
    shape = (*y.shape[:-3], *A.domain_shape)
    if init is not None and not isinstance(init, str):
        x = items.tensor("init", init, y)
        if x.shape not in (shape, A.domain_shape):
            raise ValueError(
                f"init must have the shape of the result, {shape}, or of one volume of it; got "
                f"{tuple(x.shape)}."
            )
        return x.expand(shape).clone(memory_format=torch.contiguous_format)
    init = "none" if init is None else one_of("init", init, ("none", "FDK", "multigrid"))
    if init == "none":
        return y.new_full(shape, float(positive))
    if init == "multigrid" and type(A).forward is not Projector.forward:
        warn(
            f"init='multigrid' uses the geometry alone, without {type(A).__name__}.forward. If "
            "that changes the projections, pass an image as init, or None.",
            UserWarning,
        )
    x = A.fdk(y) if init == "FDK" else _multigrid(A, y)
    return x.clamp(min=1e-3 * x.abs().amax((-3, -2, -1), keepdim=True) if positive else 0)


def _multigrid(A: Projector, y: torch.Tensor) -> torch.Tensor:
    """OS-SART's image on a grid half as fine, itself started in this way, and interpolated."""
    batch = y.shape[:-3]
    shape = tuple((n + 1) // 2 if n > COARSEST else n for n in A.domain_shape)
    if shape == A.domain_shape or not y.numel():
        return y.new_zeros(*batch, *A.domain_shape)
    coarse = A._resampled(shape, y.device)
    sweeps = algebraic.sart_core(
        coarse,
        y,
        _multigrid(coarse, y),
        blocksize=-(-A.range_shape[0] // SUBSETS),
        OrderStrategy="angularDistance",
        tviter=0,
    )
    x = next(itertools.islice(sweeps, SWEEPS - 1, None)).reshape(-1, 1, *shape)
    x = torch.nn.functional.interpolate(x, A.domain_shape, mode="trilinear")
    return x.reshape(*batch, *A.domain_shape)
