"""MLEM (Shepp and Vardi, 1982)."""

from collections.abc import Iterator

import torch

from ..projector import Projector
from .items import data_max, inverse_coverage, ratio


def mlem_core(A: Projector, y: torch.Tensor, x: torch.Tensor) -> Iterator[torch.Tensor]:
    """x *= Aᵀ(y / A x) / Aᵀ1. Negative data, which noise gives in air, counts as zero."""
    weights = inverse_coverage(A.T(torch.ones(A.range_shape, dtype=y.dtype, device=y.device)))
    y, x = y.clamp(min=0), x.clamp(min=0)
    while True:
        # The floor keeps the quotient finite for a ray that sees next to nothing.
        estimate = A(x)
        floor = torch.finfo(y.dtype).eps ** 2 * data_max(A, estimate)
        x = (x * weights * A.T(ratio(y, estimate.clamp(min=floor)))).clamp_(min=0)
        yield x
