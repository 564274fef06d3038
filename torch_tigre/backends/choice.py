"""Which family of CUDA kernels may serve a scan.

The answer is the same for an operator and its transpose, since only the kernels of one family
settle grazing rays alike. It does not depend on which angles a circular scan takes.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..scan.core import Scan
from . import tables
from .kernels import VARIANTS

_TILE_LIMIT = (
    5500  # floats. Two tiles and a little more fit the 48 KiB that every GPU gives a block.
)


class Choice(NamedTuple):
    family: Literal["generic", "planar", "upright", "tilted"]
    reach: int = 0  # in Siddon's upright family, the most detector columns that cross one voxel


def choose(scan: Scan, model: str) -> Choice:
    """The family for float32 data. Float64 is always generic."""
    r = scan.derived(tables.rays)
    (nz, ny, nx), (nv, nu) = scan.volume_shape, scan.panel_shape
    if max((nx + 5) * (ny + 4) * 4, (nu + 8) * (nv + 2) * 4) >= 2**31:  # tuned kernels count in int
        return Choice("generic")
    steps = r.origin[:, 1:] if scan.parallel else r.direction[:, 1:]
    upright = not (steps[:, 0, 2].any() or steps[:, 1, :2].any())
    level = upright and nz == nv and not r.direction[:, 0, 2].any() and (scan.parallel or nv == 1)
    # The height of each view's first and last ray above the bottom of the slice of its number.
    heights = r.origin[:, 0, 2:] + (r.origin[:, 2, 2:] - 1) * [(1 - nv) / 2, (nv - 1) / 2]
    heights += nz // 2 - (nv - 1) / 2

    if model == "FDK":
        if level and np.abs(heights - 0.5).max() < 1e-7:
            return Choice("planar")
        if not shadow_tile(scan, VARIANTS["voxel_back"]["SLICES"][0]):
            return Choice("generic")
        vertical = upright and np.abs(r.column[:, 2]).max() + np.abs(r.depth[:, 2]).max() < 1e-15
        return Choice("upright" if vertical else "tilted")
    if model != "Siddon" or not upright:
        return Choice("generic")

    # Pencils are whole lines, so the volume must lie well in front of the source.
    radius = math.hypot(nx + 2, ny + 2) / 2
    nearest = r.scale[:, 3] - radius * np.hypot(r.scale[:, 0], r.scale[:, 1])
    if (nearest <= 0.05 * np.abs(r.scale[:, 3])).any():
        return Choice("generic")
    if level and heights.min() >= 0 and heights.max() < 1:
        return Choice("planar")
    if scan.parallel or (steps[:, 1, 2] <= 0).any():
        return Choice("generic")
    return _upright_siddon(scan, r, nearest / r.scale[:, 3])


def _upright_siddon(scan: Scan, r: tables.Rays, nearest: np.ndarray) -> Choice:
    """`nearest` is the depth of the volume's front, as a share of that of its centre."""
    nv, nu = scan.panel_shape
    ahead, per_u, per_v = r.direction.transpose(1, 0, 2)
    pitch = np.hypot(per_u[:, 0], per_u[:, 1])
    area = np.abs(ahead[:, 0] * per_u[:, 1] - ahead[:, 1] * per_u[:, 0])
    longest = np.maximum(*(np.hypot(*(ahead + u * per_u).T[:2]) for u in (-nu / 2, nu / 2)))
    rise = math.sqrt(2) * (np.abs(ahead[:, 2]) + per_v[:, 2] * nv / 2) * pitch / area
    reach = int((1.5 * longest / (area * -r.start * nearest) + 1e-6 * nu).max()) + 1
    suitable = (
        rise.max() < 0.98  # a ray crosses at most one z face in a slab
        and -r.start.min() < 3e4  # float32 places z crossings by their distance from the source
        and reach * scan.views < 2**30
        and math.prod(scan.volume_shape[1:]) * (scan.volume_shape[0] + 8) < 2**34
    )
    return Choice("upright", reach) if suitable else Choice("generic")


def shadow_tile(scan: Scan, slices: int) -> tuple[int, ...]:
    """The pitch and size of a tile that holds the shadow of any 16 x 16 x `slices` voxels.

    It is empty if that is too large, or if such a block can come close to the source.
    """
    r, (nz, ny, nx) = scan.derived(tables.rays), scan.volume_shape
    radius = math.hypot(*(max(n // 2, -(-n // 16) * 16 - n // 2) for n in (nx, ny)))
    height = max(nz // 2, -(-nz // slices) * slices - nz // 2)

    def change(a: np.ndarray, sideways: float, up: float) -> np.ndarray:
        return sideways * np.hypot(a[:, 0], a[:, 1]) + up * np.abs(a[:, 2])

    if any((change(a, radius, height) >= 0.95 * a[:, 3]).any() for a in (r.scale, r.depth)):
        return ()
    nearest = r.scale[:, 3] - change(r.scale, radius, height)
    rows, columns = (
        max(
            (change(a - edge * r.scale, 15 * math.sqrt(2), slices - 1) / nearest).max()
            for edge in (-2, n + 1)
        )
        + 3.05
        + 4e-6 * n
        for a, n in zip((r.row, r.column), scan.panel_shape, strict=True)
    )
    pitch = (int(columns) + 6 + 15) // 32 * 32 + 16  # rows of 16 bytes overhang by up to 3 each way
    return (pitch, pitch * int(rows)) if pitch * int(rows) <= _TILE_LIMIT else ()
