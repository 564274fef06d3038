"""An operator's norm, by Golub and Kahan's bidiagonalisation."""

from collections.abc import Callable

import numpy as np
import torch

from .._core.arrays import on_host
from .._core.constants import as_tensor

Map = Callable[[torch.Tensor], torch.Tensor]


def norm(x: torch.Tensor) -> torch.Tensor:
    """The L2 norm of each item. Rows are summed in float64, where a large one cannot overflow."""
    rows = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.linalg.vector_norm(rows.double(), dim=(-3, -2), keepdim=True).to(x.dtype)


def largest_singular_values(
    forward: Map, transpose: Map, data_norm: Map, x: torch.Tensor, iterations: int, vectors: bool
) -> tuple[np.ndarray, torch.Tensor | None]:
    """One for each item of the start `x`, and if asked, the images that they belong to.

    An item stops once a step adds under 1e-6. With `vectors`, it goes on to rounding error, since
    the error of a vector is the square root of its value's.
    """
    batch, tiny = x.shape[:-3], torch.finfo(x.dtype).tiny
    least_gain = 8 * torch.finfo(x.dtype).eps if vectors else 1e-6
    x, y, length = x / norm(x), x.new_zeros(()), x.new_zeros(())
    bidiagonal, basis = np.zeros((*batch, 1, 1)), []
    estimate, moving = np.zeros(batch), np.ones(batch, bool)
    for step in range(2 * iterations):
        basis += [x] * (vectors and step % 2 == 0)
        x, y = torch.addcmul((transpose if step % 2 else forward)(x), y, length, value=-1), x
        length = (norm if step % 2 else data_norm)(x)
        if (lengths := on_host(length)) is None or not np.isfinite(lengths).all():
            raise ValueError(
                "The operator's norm must be finite, and cannot be read under vmap or in a CUDA "
                "graph. Check the geometry for NaN and infinity. For ista and fista, pass hyper."
            )
        bidiagonal = np.pad(bidiagonal, [(0, 0)] * len(batch) + [(0, 1)] * 2)
        bidiagonal[..., -1, -2] = lengths.reshape(batch) * moving
        previous, estimate = estimate, np.linalg.eigvalsh(bidiagonal)[..., -1]
        moving &= estimate - previous > least_gain * estimate
        if not moving.any():
            break
        x /= length.clamp(min=tiny)
    if not vectors:
        return estimate, None
    parts = as_tensor(
        np.linalg.eigh(bidiagonal)[1][..., ::2, -1, None, None, None], x.device, x.dtype
    )
    return estimate, sum(
        v * part for v, part in zip(basis, parts.unbind(-4), strict=False)
    ).detach()  # type: ignore[union-attr]
