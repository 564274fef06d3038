"""A stand-in for TIGRE's sample head."""

from typing import Any

import numpy as np

from .._geometry.fields import counts
from .._geometry.tigre_geometry import Geometry
from ..phantoms import shepp_logan


def load_head_phantom(number_of_voxels: Any = None) -> np.ndarray:
    """A float32 3D Shepp-Logan head with values from 0 to 1. It is not TIGRE's own head.

    `number_of_voxels` is (nz, ny, nx), 128³ by default. One slice is the central one.
    """
    shape = counts("nVoxel", 128 if number_of_voxels is None else number_of_voxels)
    grid = Geometry(mode="parallel", nVoxel=shape, dVoxel=1, nDetector=1, dDetector=1)
    return shepp_logan().volume(grid, device="cpu").numpy()
