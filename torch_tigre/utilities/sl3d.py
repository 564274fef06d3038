"""The Shepp-Logan heads on TIGRE's grid, whose outermost voxels are centred at ±1."""

from typing import Any

import numpy as np

from .._geometry.fields import counts
from .._geometry.tigre_geometry import Geometry
from ..errors import one_of
from ..phantoms import HEADS, Ellipsoids, shepp_logan


def shepp_logan_3d(
    size_out: Any = 128, phantom_type: str = "yu-ye-wang", get_ellipsoids: bool = False
) -> Any:
    """A float32 NumPy volume of `size_out` voxels, one number or (nz, ny, nx).

    `phantom_type` is "yu-ye-wang", "kak-slaney" or "toft-schabel". `get_ellipsoids` adds their
    table to the result, with rows of (a, b, c, x, y, z, three angles in degrees, value).
    """
    variant, shape = one_of("phantom_type", phantom_type, HEADS), counts("nVoxel", size_out)
    step = 2 / np.maximum(np.subtract(shape, 1), 1)
    grid = Geometry(mode="parallel", nVoxel=shape, dVoxel=step, nDetector=1, dDetector=1)
    volume = Ellipsoids(shepp_logan(variant).rows).volume(grid, device="cpu").numpy()
    return (volume, HEADS[variant].copy()) if get_ellipsoids else volume
