"""TIGRE's cylindrical mask."""

import torch

from .._core import arrays
from .._core.arrays import Array


def cropCBCT(img: Array) -> Array:
    """A copy of (..., ny, nx), zero beyond min(ny, nx) // 2 voxels from (ny // 2, nx // 2)."""

    def crop(volume: torch.Tensor) -> torch.Tensor:
        y, x = (torch.arange(n, device=volume.device) - n // 2 for n in volume.shape[-2:])
        radius = min(volume.shape[-2:]) // 2
        return volume.masked_fill(y[:, None] ** 2 + x**2 > radius**2, 0)

    return arrays.apply(crop, img, [])
