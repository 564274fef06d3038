"""Bounds on the temporary tensors of one call on a part, in elements. They mirror routes/.

`family` is that of the CUDA kernels, or "cpu". `band` is the number of rays over all the items.
"""

from . import tables
from .routes import generic, planar


def to_projections(
    family: str, model: str, items: int, nz: int, ny: int, nx: int, band: int
) -> list[int]:
    slab, cells = items * nz * ny * nx, (ny + 4) * (nx + 4)
    if family == "planar":  # two copies of whole groups of images
        return [min(4 * items * nz * cells, max(planar.WORKSPACE_FLOOR // 4, slab, 32 * cells))]
    if family == "upright" and model != "Joseph":
        return [items * (nz + 7) * ny * nx]
    if family in ("upright", "oblique"):
        return [items * (nz + 4) * cells * (2 if model == "interpolated" else 1)]
    return _generic(family, items, slab, band)


def to_volume(
    family: str, model: str, items: int, nz: int, ny: int, nx: int, band: int
) -> list[int]:
    if family == "planar":
        return [2 * band]
    if family in ("upright", "oblique"):
        return [band] if family == "upright" and model != "FDK" else []
    return _generic(family, items, items * nz * ny * nx, band)


def for_poses(
    family: str, model: str, views: int, items: int, nz: int, ny: int, nx: int, band: int
) -> list[int]:
    sums = 2 * tables.POSE  # float64, for each block and for each view's total
    if family == "cpu":
        return [sums * (64 + views), sums * views]
    work = (
        views * generic.voxel_blocks(nz, ny, nx)
        if model == "FDK"
        else band // (256 * items) + views
    )
    blocks = min(items * work, generic.GRADIENT_BLOCKS + views)
    return [items * nz * ny * nx, sums * blocks, sums * blocks, sums * views]


def _generic(family: str, items: int, slab: int, band: int) -> list[int]:
    if family == "cpu":  # which interleaves four items or more
        return [slab, band] if items >= 4 else []
    return [slab]
