"""SART by ordered subsets (Andersen and Kak, 1984; Wang and Jiang, 2004). One subset is SIRT."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from .. import variation
from .._core.constants import as_tensor
from ..errors import one_of, whole_number
from . import items, safeguards, subsets
from .system import System

KEPT_BYTES = 2**29  # of voxel weights. Those of further subsets are computed at each visit.
SHORTEST_RAY = 0.1  # as a fraction of the longest


class Sweep:
    """One visit to each subset: x += lmbda V B(W (y - A x)), with W = 1 / A(1), V = 1 / B(1).

    Each subset has its own V, or all share the least. safeguards.py chooses that, and B.
    """

    def __init__(
        self,
        A: System,
        y: torch.Tensor,
        noneg: bool,
        blocksize: Any,
        order: Any,
        back: Any,
        smooths: bool,
    ) -> None:
        views = A.range_shape[0]
        size = views if blocksize is subsets.ALL else whole_number("blocksize", blocksize, 1)
        back = None if back is None else one_of("backprojection_type", back, ("FDK", "matched"))
        self.noneg, self.plan = noneg, safeguards.plan(A, min(size, views), order, back, smooths)
        if self.plan.taper is not None:
            taper = as_tensor(self.plan.taper, y.device, y.dtype)
            A = System(A.operator, A.weighted(taper.expand(A.batch_shape + A.range_shape)))
        A, y, order = subsets.each_in_its_order(A, y, self.plan.order)
        blocks = subsets.blocks(A, size, order)
        self.parts = [A[views] for views in blocks] if len(blocks) > 1 else [A]

        # A ray that clips a corner would put all its noise into a voxel or two, so short rays count
        # as longer. A ray that misses must count for nothing, as B may still sample it.
        lengths = A(torch.ones(A.batch_shape + A.domain_shape, dtype=y.dtype, device=y.device))
        counted = lengths.clamp(min=SHORTEST_RAY * A.greatest(lengths))
        weights = self.plan.step * items.ratio(lengths > 0, counted)
        self.data, self.ray_weights = (
            [items.views_of(data, views) for views in blocks] if len(blocks) > 1 else [data]
            for data in (y, weights)
        )
        self.sweeps = 0
        self._prepare("FDK" if self.plan.sweeps_by_voxel else "matched", self.plan.shares_weights)

    def _prepare(self, back: str, shares_weights: bool) -> None:
        """Choose B, and work out as much of V as there is room for."""
        self.back, self.kept, self.scale = back, [], None
        numbers, like = range(len(self.parts)), self.data[0]
        if shares_weights or len(self.parts) == 1:
            most = functools.reduce(torch.maximum, (self._sums(i, True) for i in numbers))
            self.kept = [items.inverse_coverage(most)] * len(self.parts)
            return
        if self.parts[0].weights is not None:
            # Dividing by B(weights) would cancel them within a subset. So they count against the
            # greatest mean weight that any subset gives the voxel.
            means = (self._sums(i, True) * self._voxel_weights(i) for i in numbers)
            self.scale = items.ratio(1, functools.reduce(torch.maximum, means))
        self.kept.append(self._voxel_weights(0))
        room = KEPT_BYTES // max(1, self.kept[0].numel() * like.element_size())
        self.kept += [self._voxel_weights(i) for i in numbers[1:room]]

    def _backproject(self, part: System, y: torch.Tensor) -> torch.Tensor:
        if self.back == "FDK" and part.projector is not None:
            return part.projector.Atb(y, "FDK")
        return part.operator.T(y)

    def _sums(self, i: int, weighted: bool) -> torch.Tensor:
        part, ones = self.parts[i], torch.ones_like(self.ray_weights[i])
        return self._backproject(part, part.weighted(ones) if weighted else ones)

    def _voxel_weights(self, i: int) -> torch.Tensor:
        weights = items.inverse_coverage(self._sums(i, False))
        return weights if self.scale is None else weights * self.scale

    def __call__(self, x: torch.Tensor, lmbda: torch.Tensor) -> torch.Tensor:
        if self.back == "FDK" and self.sweeps >= self.plan.sweeps_by_voxel:
            self._prepare("matched", True)
        self.sweeps += 1
        for i, part in enumerate(self.parts):
            residual = (self.data[i] - part(x)) * (part.for_own_views(lmbda) * self.ray_weights[i])
            weights = self.kept[i] if i < len(self.kept) else self._voxel_weights(i)
            x = torch.addcmul(x, self._backproject(part, part.weighted(residual)), weights)
            if self.noneg:
                x = x.clamp_(min=0)
        return x


def sart_core(
    A: System,
    y: torch.Tensor,
    x: torch.Tensor,
    *,
    blocksize: Any = 20,
    OrderStrategy: str | None = None,
    lmbda: Any = 1,
    lmbda_red: Any = 1,
    noneg: bool = True,
    backprojection_type: str | None = None,
    tviter: int = 50,
    tvlambda: Any = 50,
) -> Iterator[torch.Tensor]:
    """Sweeps, each followed by `tviter` steps of TV denoising."""
    lmbda = items.parameter("lmbda", lmbda, y)
    lmbda_red = items.parameter("lmbda_red", lmbda_red, y)
    tviter, tvlambda = whole_number("tviter", tviter), items.parameter("tvlambda", tvlambda, y)
    sweep = Sweep(A, y, noneg, blocksize, OrderStrategy, backprojection_type, tviter > 0)
    while True:
        x, lmbda = sweep(x, lmbda), lmbda * lmbda_red
        if tviter:
            x = variation.denoise(x, tviter, tvlambda)
            x = x.clamp(min=0) if noneg else x
        yield x
