"""A scan in the kernels' terms: the structs of csrc/core.h and csrc/cuda/pencil.h."""

from typing import NamedTuple

import numpy as np

from ..scan.core import Scan
from .constants import Constant

GRID = np.dtype([("counts", np.int32, 6), ("voxel_size", np.float64, 3), ("step", np.float64)])


class Rays(NamedTuple):
    """A scan in the kernels' centred voxel coordinates. Vectors are (x, y, z)."""

    origin: np.ndarray  # (views, 3, 3): at the panel's centre, for each column, for each row
    direction: np.ndarray  # (views, 3, 3): likewise
    start: np.ndarray  # (views,)
    source: np.ndarray  # (views, 3), in a cone beam
    column: np.ndarray  # (views, 4): affine functions of a point, as in Pose
    row: np.ndarray
    scale: np.ndarray
    depth: np.ndarray


def grid(scan: Scan) -> np.ndarray:
    counts = (*scan.volume_shape[::-1], *scan.panel_shape[::-1], scan.views)
    # Without its fields, which CuPy would list at every launch.
    return np.array((counts, scan.voxel_size[::-1], scan.accuracy), GRID).view(f"V{GRID.itemsize}")


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(vectors).sum(-1, keepdims=True))


def _snapped(values: np.ndarray, magnitude: np.ndarray) -> np.ndarray:
    """Removes float64's own rounding: cos(π/2) is 0, and a ray on a face is exactly on it."""
    halves = np.rint(2 * values) / 2
    return np.where(np.abs(values - halves) <= 1e-14 * magnitude, halves, values) + 0.0


def _affine(rows: np.ndarray, zero: np.ndarray) -> np.ndarray:
    """The coefficients of rows · (point - zero)."""
    return np.concatenate([rows, -(rows * zero).sum(-1, keepdims=True)], -1)


def rays(scan: Scan) -> Rays:
    world, size = scan.vectors, np.array(scan.voxel_size[::-1])
    shift = np.array(scan.volume_shape[::-1]) % 2 / 2
    u, v = (_snapped(w / size, _length(w / size)) for w in (world.u, world.v))
    centre = world.centre / size + shift
    magnitude = _length(centre) + 1
    if scan.parallel:
        source, ahead = centre, world.source / size
    else:
        source = world.source / size + shift
        ahead, magnitude = centre - source, magnitude + _length(source)
    distance = _length(ahead)
    ahead = _snapped(ahead / distance, np.ones(1))

    # Solve point - source = a u + b v + t ahead for (a, b, t).
    inverse = np.stack([np.cross(v, ahead), np.cross(ahead, u), np.cross(u, v)], 1)
    inverse /= (inverse[:, 2] * ahead).sum(-1)[:, None, None]
    column, row, along = _affine(inverse, source[:, None]).transpose(1, 0, 2)
    reach = along[:, 3:]  # t at the point (0, 0, 0)
    nearest = _snapped(source + reach * ahead, magnitude)
    if scan.parallel:
        origin, direction = np.stack([nearest, u, v], 1), np.stack([ahead, 0 * u, 0 * v], 1)
        start = np.full(scan.views, -1e30)
        scale = depth = np.broadcast_to([0.0, 0.0, 0.0, 1.0], along.shape)
    else:
        direction = np.stack([ahead, u / distance, v / distance], 1)
        origin = np.stack([nearest, reach * direction[:, 1], reach * direction[:, 2]], 1)
        start, scale = -reach[:, 0], along / distance
        inward = world.pivot - world.source
        depth = _affine(inward * size / np.square(inward).sum(-1, keepdims=True), source)
    nv, nu = scan.panel_shape
    column, row = column + (nu - 1) / 2 * scale, row + (nv - 1) / 2 * scale
    return Rays(origin, direction, start, _snapped(source, magnitude), column, row, scale, depth)


def poses(scan: Scan) -> Constant:
    """(views, 36): a `Pose` a view."""
    r = scan.derived(rays)
    parts = r.origin, r.direction, r.start, 0 * r.start, r.column, r.row, r.scale, r.depth
    return Constant(np.concatenate([part.reshape(scan.views, -1) for part in parts], 1))


def pencils(scan: Scan) -> Constant:
    """(views, 12): a `Pencil` a view, for a scan whose panel stands upright."""
    r = scan.derived(rays)
    (o, o_per_u, _), (d, d_per_u, d_per_v) = (a.transpose(1, 2, 0) for a in (r.origin, r.direction))

    def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a[0] * b[1] - a[1] * b[0]

    level_row, source_z = np.zeros(scan.views), r.source[:, 2]
    if not scan.parallel:
        level_row = (scan.panel_shape[0] - 1) / 2 - d[2] / d_per_v[2]
        # On this lattice, the height of every face above the source is exact in float32.
        lattice = np.spacing((np.abs(source_z) + scan.volume_shape[0] / 2 + 2).astype(np.float32))
        source_z = np.rint(source_z / lattice) * lattice
    columns = [d[0], d[1], cross(d, o), d_per_u[0], d_per_u[1]]
    columns += [cross(d, o_per_u) + cross(d_per_u, o), *r.source.T[:2], source_z]
    return Constant(np.stack([*columns, level_row, d_per_v[2], 0 * level_row], 1))
