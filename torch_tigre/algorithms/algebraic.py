"""SART by ordered subsets (Andersen and Kak, 1984; Wang and Jiang, 2004). One subset is SIRT."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .. import variation
from .._core.constants import as_tensor
from ..errors import one_of, whole_number
from ..projector import Projector
from . import items, subsets

KEPT_BYTES = 2**29  # of voxel weights. Those of further subsets are computed at each visit.
SHORTEST_RAY = 0.1  # as a fraction of the longest


class Sweep:
    """One visit to each subset: x += lmbda V B(W (y - A x)), with W = 1 / A(1), V = 1 / B(1)."""

    def __init__(
        self, A: Projector, y: torch.Tensor, noneg: bool, blocksize: Any, order: Any, back: Any
    ) -> None:
        self.noneg, self.back = noneg, one_of("backprojection_type", back, ("FDK", "matched"))
        A, y, order = subsets.each_in_its_order(A, y, order)
        blocks = subsets.blocks(A, blocksize, order)
        self.parts = [A[views] for views in blocks] if len(blocks) > 1 else [A]

        # A ray that clips a corner would put all its noise into a voxel or two, so short rays count
        # as longer. A ray that misses must count for nothing, as B may still sample it.
        lengths = A(torch.ones(A.domain_shape, dtype=y.dtype, device=y.device))
        weights = items.ratio(
            lengths > 0, lengths.clamp(min=SHORTEST_RAY * items.data_max(A, lengths))
        )
        self.data = [_views(y, views) if len(blocks) > 1 else y for views in blocks]
        self.ray_weights = [_views(weights, v) if len(blocks) > 1 else weights for v in blocks]

        room = max(1, KEPT_BYTES // (math.prod(A.batch_shape + A.domain_shape) * y.element_size()))
        self.kept = [self._voxel_weights(i) for i in range(min(room, len(blocks)))]

    def _voxel_weights(self, i: int) -> torch.Tensor:
        ones = torch.ones_like(self.ray_weights[i])
        return items.inverse_coverage(self.parts[i].Atb(ones, self.back))

    def __call__(self, x: torch.Tensor, lmbda: torch.Tensor) -> torch.Tensor:
        for i, part in enumerate(self.parts):
            residual = (self.data[i] - part(x)) * (part._for_own_views(lmbda) * self.ray_weights[i])
            weights = self.kept[i] if i < len(self.kept) else self._voxel_weights(i)
            x = torch.addcmul(x, part.Atb(residual, self.back), weights)
            if self.noneg:
                x = x.clamp_(min=0)
        return x


def _views(y: torch.Tensor, views: list[int]) -> torch.Tensor:
    if views == list(range(views[0], views[0] + len(views))):
        return y.narrow(-3, views[0], len(views))
    return y.index_select(-3, as_tensor(np.array(views), y.device, torch.int64))


def sart_core(
    A: Projector,
    y: torch.Tensor,
    x: torch.Tensor,
    *,
    blocksize: Any = 20,
    OrderStrategy: str | None = None,
    lmbda: Any = 1,
    lmbda_red: Any = 1,
    noneg: bool = True,
    backprojection_type: str = "FDK",
    tviter: int = 50,
    tvlambda: Any = 50,
) -> Iterator[torch.Tensor]:
    """Sweeps, each followed by `tviter` steps of TV denoising."""
    lmbda, lmbda_red = (
        items.parameter("lmbda", lmbda, y),
        items.parameter("lmbda_red", lmbda_red, y),
    )
    tviter, tvlambda = whole_number("tviter", tviter), items.parameter("tvlambda", tvlambda, y)
    sweep = Sweep(A, y, noneg, blocksize, OrderStrategy, backprojection_type)
    while True:
        x, lmbda = sweep(x, lmbda), lmbda * lmbda_red
        if tviter:
            x = variation.denoise(x, tviter, tvlambda)
            x = x.clamp(min=0) if noneg else x
        yield x
