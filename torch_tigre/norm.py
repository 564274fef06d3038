"""A projector's norm, by Golub and Kahan's bidiagonalisation from a volume of ones."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch

if TYPE_CHECKING:
    from .projector import Projector


def largest_singular_value(A: "Projector", iterations: int, device: torch.device) -> float:
    x = torch.ones(A.domain_shape, dtype=torch.float32, device=device)
    x /= math.sqrt(x.numel())
    y, lengths, estimate = x.new_zeros(()), [0.0], 0.0
    for step in range(2 * iterations):
        x, y = (A.T if step % 2 else A)(x).sub_(y, alpha=lengths[-1]), x
        rows = torch.linalg.vector_norm(x, dim=-1)  # only these are copied to float64
        length = torch.linalg.vector_norm(rows, dtype=torch.float64)
        lengths.append(float(length if step % 2 else A._gathered(length).norm()))
        previous, estimate = estimate, float(np.linalg.eigvalsh(np.diag(lengths[1:], -1))[-1])
        if estimate - previous <= 1e-6 * estimate:
            break
        x /= lengths[-1]
    return estimate
