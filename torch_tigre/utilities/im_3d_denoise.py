"""TIGRE's path to total-variation denoising."""

from typing import Any

from .. import variation
from .._core import arrays
from .._core.arrays import Array


def im3ddenoise(img: Array, iter: int = 50, lmbda: float = 15.0, gpuids: Any = None) -> Array:
    """Denoise (..., nz, ny, nx) by total variation. A larger `lmbda` stays closer to `img`."""
    return arrays.apply(lambda x: variation.denoise(x, iter, lmbda), img, gpuids)
