"""An operator's norm, by Golub and Kahan's bidiagonalisation from a volume of ones."""

import math
from collections.abc import Callable

import numpy as np
import torch

Map = Callable[[torch.Tensor], torch.Tensor]


def largest_singular_values(
    forward: Map, transpose: Map, over_ranks: Map, ones: torch.Tensor, iterations: int
) -> np.ndarray:
    """One for each item of `ones`, which it overwrites. Each stops once a step adds under 1e-6.

    `over_ranks` stacks a value from each process that has some of the views.
    """
    batch = ones.shape[:-3]
    x, y = ones.div_(math.sqrt(math.prod(ones.shape[-3:]))), ones.new_zeros(())
    last = ones.new_zeros(())
    bidiagonal = np.zeros((*batch, 1, 1))
    estimate, moving = np.zeros(batch), np.ones(batch, bool)
    for step in range(2 * iterations):
        x, y = (transpose if step % 2 else forward)(x).addcmul_(y, last, value=-1), x
        rows = torch.linalg.vector_norm(x, dim=-1)  # only these are copied to float64
        length = torch.linalg.vector_norm(rows, dim=(-2, -1), dtype=torch.float64)
        length = length if step % 2 else over_ranks(length).norm(dim=0)
        bidiagonal = np.pad(bidiagonal, [(0, 0)] * len(batch) + [(0, 1)] * 2)
        bidiagonal[..., -1, -2] = length.cpu().numpy()
        if not np.isfinite(bidiagonal).all():
            raise ValueError("The norm is not finite. Check the geometry for NaN and infinity.")
        previous, estimate = (
            estimate,
            np.where(moving, np.linalg.eigvalsh(bidiagonal)[..., -1], estimate),
        )
        moving &= estimate - previous > 1e-6 * estimate
        if not moving.any():
            break
        last = length.to(x.dtype)[..., None, None, None]
        x /= last.clamp(min=torch.finfo(x.dtype).tiny)
    return estimate
