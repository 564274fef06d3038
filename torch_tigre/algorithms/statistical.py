"""MLEM (Shepp and Vardi, 1982)."""

from collections.abc import Iterator

import torch

from .items import AXES, inverse_coverage, ratio
from .system import System


def mlem_core(A: System, y: torch.Tensor, x: torch.Tensor) -> Iterator[torch.Tensor]:
    """x *= Aᵀ(y / A x) / Aᵀ1. Negative data, which noise gives in air, counts as zero."""
    ones = torch.ones(A.batch_shape + A.range_shape, dtype=y.dtype, device=y.device)
    weights = inverse_coverage(A.T(ones))
    y, x = y.clamp(min=0), x.clamp(min=0)
    x = x.masked_fill(x.amax(AXES, keepdim=True) == 0, 1)  # no update could move zeros
    while True:
        # The floor keeps the quotient finite for a ray that sees next to nothing.
        estimate = A(x)
        floor = torch.finfo(y.dtype).eps ** 2 * A.greatest(estimate)
        # A ray that sees only zeros cannot move them, and would make their gradient overflow.
        quotient = ratio(y * (estimate > 0), estimate.clamp(min=floor))
        x = (x * weights * A.T(quotient)).clamp_(min=0)
        yield x
