"""Which family of CUDA kernels may serve a scan.

The answer is the same for an operator and its transpose, since only the kernels of one family
settle grazing rays alike. It does not depend on which angles a circular scan takes.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..scan.core import Scan
from . import tables, windows
from .kernels import VARIANTS

_FARTHEST_SOURCE = 1e4  # voxels. Float32 places crossings by their distance from the source.


class Choice(NamedTuple):
    family: Literal["generic", "planar", "upright", "oblique"]
    reach: int = 0  # for upright ray models, the most detector columns that see one voxel


def choose(scan: Scan, model: str, shared: int, in_parts: bool = False) -> Choice:
    """The family for float32 data, if a block may take `shared` bytes. Float64 is generic.

    Parts get the whole's, unless the whole is too large to index: they keep to `most_slices`.
    """
    r = scan.derived(tables.rays)
    (nz, ny, nx), (nv, nu) = scan.volume_shape, scan.panel_shape
    if scan.curved or max((nx + 4) * (ny + 4) * 8, nu * max(nv, 4)) >= 2**31:
        return Choice("generic")  # the tuned kernels take flat panels, and count in int
    upright = _is_upright(scan, r, model)
    if upright and _is_planar(scan, r, model) and windows.planar_tile(scan, model)[1] <= shared:
        return Choice("planar")
    if model == "FDK":
        fits = 8 * windows.voxel_tile(scan, VARIANTS["voxel_back"]["SLICES"][0])[1] <= shared
        return Choice("generic" if not fits else "upright" if upright else "oblique")
    if not scan.parallel and -r.start.min() > _FARTHEST_SOURCE and model == "Siddon":
        return Choice("generic")
    padded = math.prod(n + 4 for n in scan.volume_shape)
    compact = (in_parts or nz <= most_slices(scan)) and padded < max(
        2**22, 2 * math.prod(scan.volume_shape)
    )
    oblique = compact and windows.ray_tile(scan, model)[1] <= shared
    by_columns = model == "Siddon" or (model == "Joseph" and compact)
    by_columns &= upright and not scan.parallel and (in_parts or ny * nx * (nz + 8) < 2**34)
    reach = _upright_reach(scan, r, model) if by_columns else 0
    if reach and not (oblique and _is_slit(scan, r)):
        return Choice("upright", reach)
    return Choice("oblique" if oblique else "generic")


def most_slices(scan: Scan) -> int:
    """That the oblique kernels can index, with their margins."""
    _, ny, nx = scan.volume_shape
    return max(1, (2**31 - 1) // ((ny + 4) * (nx + 4)) - 4)


def _is_slit(scan: Scan, r: tables.Rays) -> bool:
    """Whether a view sees few of many slices, as on a helix, so that lanes along z would idle."""
    seen = scan.panel_shape[0] * np.abs(r.scale[:, 3] / r.row[:, 2]).max()
    return bool(seen < min(48, scan.volume_shape[0] / 3))


def _is_upright(scan: Scan, r: tables.Rays, model: str) -> bool:
    """Whether the panel's columns run along z, and its rows are level."""
    steps = r.origin[:, 1:] if scan.parallel else r.direction[:, 1:]
    if steps[:, 0, 2].any() or steps[:, 1, :2].any():
        return False
    if model != "FDK":
        return True
    (a, b, c), (d, e, _) = r.column.T[:3], r.scale.T[:3]
    narrow = d * d + e * e <= 0.2 * np.abs(a * e - b * d)  # a pixel, as seen from the source
    return bool(narrow.all() and np.abs(c).max() + np.abs(r.depth[:, 2]).max() < 1e-15)


def _is_planar(scan: Scan, r: tables.Rays, model: str) -> bool:
    """Whether, on an upright panel, each row sees the slice of its number alone."""
    nz, nv = scan.volume_shape[0], scan.panel_shape[0]
    if nz != nv or r.direction[:, 0, 2].any() or (nv > 1 and not scan.parallel):
        return False
    # The height of each view's first and last ray above the bottom of its slice.
    heights = r.origin[:, 0, 2:] + (r.origin[:, 2, 2:] - 1) * [(1 - nv) / 2, (nv - 1) / 2]
    heights += nz // 2 - (nv - 1) / 2
    if model == "Siddon":
        return bool(heights.min() >= 0 and heights.max() < 1)
    return bool(np.abs(heights - 0.5).max() < 1e-7)


def _upright_reach(scan: Scan, r: tables.Rays, model: str) -> int:
    """`Choice.reach`, or 0 if the upright kernels cannot serve this upright cone beam."""
    (_, ny, nx), (nv, nu) = scan.volume_shape, scan.panel_shape
    ahead, per_u, per_v = r.direction.transpose(1, 0, 2)
    # Pencils are whole lines, so the volume must lie well in front of the source.
    front = r.scale[:, 3] - math.hypot(nx + 2, ny + 2) / 2 * np.hypot(r.scale[:, 0], r.scale[:, 1])
    if (front <= 0.05 * np.abs(r.scale[:, 3])).any() or (per_v[:, 2] <= 0).any():
        return 0
    pitch = np.hypot(per_u[:, 0], per_u[:, 1])
    area = np.abs(ahead[:, 0] * per_u[:, 1] - ahead[:, 1] * per_u[:, 0])
    longest = np.maximum(*(np.hypot(*(ahead + u * per_u).T[:2]) for u in (-nu / 2, nu / 2)))
    rise = math.sqrt(2) * (np.abs(ahead[:, 2]) + per_v[:, 2] * nv / 2) * pitch / area
    width = 1.5 if model == "Siddon" else 2.2  # of the strip of lines that see a cell
    reach = int((width * longest * r.scale[:, 3] / (area * -r.start * front) + 1e-6 * nu).max()) + 1
    gentle = rise.max() < 0.98  # a ray crosses at most one z face in a slab
    return reach if gentle and reach * scan.views < 2**30 else 0
