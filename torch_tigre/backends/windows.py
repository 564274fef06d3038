"""How much shared memory holds a block's shadow: bounds on the windows of csrc/cuda/window.h.

They do not depend on which angles a circular scan takes.
"""

import math

import numpy as np

from ..scan.core import Scan
from . import tables
from .kernels import TILES

# How far from a voxel's centre a ray can be and still see it, in voxels.
_REACH = {"Siddon": 0.5, "interpolated": 1.0, "Joseph": 1.0, "FDK": 0.0}
_TOO_MANY = 1 << 20


def voxel_tile(scan: Scan, slices: int) -> tuple[int, int]:
    """The pitch and the size, in floats, of a tile of voxel_back.cu."""
    rows, columns = _window(scan, slices, 0, 0)
    pitch = (columns + 6 + 15) // 32 * 32 + 16  # copies of 16 bytes overhang by up to 3 each way
    return pitch, pitch * (rows + 1)  # a pair of slices reads three rows, even if it needs two


def ray_tile(scan: Scan, model: str, group: int = 2) -> tuple[int, int]:
    """The rays in a tile of oblique_back.cu, and its bytes."""
    slices, pitch = TILES["oblique_back"].values()
    rows, columns = _window(scan, slices, _REACH[model], _REACH[model] + (group - 1) / 2)
    rays = rows * ((columns + 7 - pitch) // 8 * 8 + pitch)
    return rays, rays * (16 if model == "Siddon" else 32)


def planar_tile(scan: Scan, model: str, width: int = 1) -> tuple[int, int]:
    """The rays in a tile of planar_back.cu, and the bytes of its 16 tiles for `width` images."""
    rays = _window(scan, 1, _REACH[model] + 0.5, 0)[1]
    return rays, 16 * rays * 4 * (width + 4 if width > 4 else width)


def _window(scan: Scan, slices: int, reach: float, reach_z: float) -> tuple[int, int]:
    """The most rows and columns that any 16 x 16 x `slices` voxels see."""
    r, (nz, ny, nx) = scan.derived(tables.rays), scan.volume_shape
    radius = math.hypot(*(max(n // 2, -(-n // 16) * 16 - n // 2) for n in (nx, ny)))
    height = nz - nz // 2 + slices - 1  # the blocks of a part may begin at any slice
    slack = 0.005 + 2e-7 * (nx + ny + nz)

    def change(a: np.ndarray, sideways: float, up: float) -> np.ndarray:
        """The most that an affine function changes over such a step."""
        return sideways * np.hypot(a[:, 0], a[:, 1]) + up * np.abs(a[:, 2])

    if any((change(a, radius + 1, height + 1) >= 0.95 * a[:, 3]).any() for a in (r.scale, r.depth)):
        return _TOO_MANY, _TOO_MANY  # a block can come close to the source
    nearest = r.scale[:, 3] - change(r.scale, radius, height)

    def size(pixel: np.ndarray, count: int) -> int:
        def pixels(sideways: float, up: float, beyond: float) -> float:
            slopes = (pixel - edge * r.scale for edge in (-beyond, count + beyond))
            return max((change(a, sideways * math.sqrt(2), up) / nearest).max() for a in slopes)

        half = pixels(reach + slack, reach_z + slack, 1)
        return min(
            int(pixels(15, slices - 1, half + 3) + 2 * half + 3.05 + 5e-6 * count), _TOO_MANY
        )

    return size(r.row, scan.panel_shape[0]), size(r.column, scan.panel_shape[1])
