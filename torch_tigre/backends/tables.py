"""A scan in the kernels' terms: the structs of csrc/core.h and csrc/cuda/pencil.h."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from ..scan.algebra import Numbers, bend_and_lift, cross, dot, length, library, like
from ..scan.core import Part, Scan, Vectors
from .constants import Constant

T = TypeVar("T")
POSE, PENCIL = 40, 12  # the numbers in each
ROW, SCALE = slice(28, 32), slice(32, 36)  # in a Pose
_LEVEL_ROW = 9  # in a Pencil
GRID = np.dtype([("counts", np.int32, 10), ("voxel_size", np.float64, 3), ("step", np.float64)])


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


def grid(scan: Scan, part: Part | None = None) -> np.ndarray:
    part = part or scan.whole
    (nz, ny, nx), (nv, nu), (slices, views, rows) = scan.volume_shape, scan.panel_shape, part.counts
    place = part.slices.start - nz // 2, nv - 1 - 2 * part.rows.start
    counts = nx, ny, slices, nu, rows, views, *place, nz, nv
    # Without its fields, which CuPy would list at every launch.
    return np.array((counts, scan.voxel_size[::-1], scan.accuracy), GRID).view(f"V{GRID.itemsize}")


def _snapped(values: Numbers, magnitude: Numbers) -> Numbers:
    """Removes float64's own rounding: cos(π/2) is 0, and a ray on a face is exactly on it."""
    if library(values) is not np:  # only its derivatives count
        return values
    halves = np.rint(2 * values) / 2
    return np.where(np.abs(values - halves) <= 1e-14 * magnitude, halves, values) + 0.0


def _affine(rows: Numbers, zero: Numbers) -> Numbers:
    """The coefficients of rows · (point - zero)."""
    return library(rows).concatenate([rows, -dot(rows, zero)], -1)


def rays(scan: Scan, table: Numbers = None) -> Rays:
    """From the scan's own table, or from a tensor that stands for it."""
    table = scan.table if table is None else table
    xp, world = library(table), Vectors(*table.swapaxes(0, 1))
    size, shift = like(table, scan.voxel_size[::-1]), like(table, scan.volume_shape[::-1]) % 2 / 2
    u, v = (_snapped(w / size, length(w / size)) for w in (world.u, world.v))
    centre = world.centre / size + shift
    magnitude = length(centre) + 1
    if scan.parallel:
        source, ahead = centre, world.source / size
    else:
        source = world.source / size + shift
        ahead, magnitude = centre - source, magnitude + length(source)
    distance = length(ahead)
    ahead = _snapped(ahead / distance, 1)

    # Solve point - source = a u + b v + t ahead for (a, b, t).
    inverse = xp.stack([cross(v, ahead), cross(ahead, u), cross(u, v)], 1)
    inverse = inverse / dot(inverse[:, 2:], ahead[:, None])
    column, row, along = _affine(inverse, source[:, None]).swapaxes(0, 1)
    reach = along[:, 3:]  # t at the point (0, 0, 0)
    nearest = _snapped(source + reach * ahead, magnitude)
    if scan.parallel:
        origin, direction = xp.stack([nearest, u, v], 1), xp.stack([ahead, 0 * u, 0 * v], 1)
        start = xp.full_like(reach[:, 0], -1e30)
        scale = depth = xp.broadcast_to(like(table, [0, 0, 0, 1]), along.shape)
    else:
        direction = xp.stack([ahead, u / distance, v / distance], 1)
        origin = xp.stack([nearest, reach * direction[:, 1], reach * direction[:, 2]], 1)
        start, scale = -reach[:, 0], along / distance
        inward = world.pivot - world.source
        depth = _affine(inward * size / dot(inward, inward), source)
    nv, nu = scan.panel_shape
    column, row = column + (nu - 1) / 2 * scale, row + (nv - 1) / 2 * scale
    return Rays(origin, direction, start, _snapped(source, magnitude), column, row, scale, depth)


def pose_numbers(scan: Scan, table: Numbers) -> Numbers:
    """(views, POSE): a `Pose` a view."""
    xp, world = library(table), Vectors(*table.swapaxes(0, 1))
    r = scan.derived(rays) if table is scan.table else rays(scan, table)
    zero = xp.zeros_like(table[:, 0, :1])
    arc = (
        bend_and_lift(world.centre - world.source, world.u, world.v) if scan.curved else [zero] * 2
    )
    parts = r.origin, r.direction, r.start, *arc, *[zero] * 3, r.column, r.row, r.scale, r.depth
    return xp.concatenate([part.reshape(scan.views, -1) for part in parts], 1)


def of_part(table: Callable[..., T], scan: Scan, part: Part | None) -> T:
    """`grid`, `poses` or `pencils`. Those of a whole scan are kept."""
    return table(scan, part) if part else scan.derived(table)


def poses(scan: Scan, part: Part | None = None) -> Constant:
    if part is None:
        return Constant(pose_numbers(scan, scan.table))
    numbers = scan.derived(poses).array[part.views].copy()
    numbers[:, ROW] -= part.rows.start * numbers[:, SCALE]
    return Constant(numbers)


def pencils(scan: Scan, part: Part | None = None) -> Constant:
    """(views, 12): a `Pencil` a view, for a scan whose panel stands upright."""
    if part is not None:
        numbers = scan.derived(pencils).array[part.views].copy()
        # Rounded first, so that a ray which is level in the whole is level in every part.
        numbers[:, _LEVEL_ROW] = numbers[:, _LEVEL_ROW].astype(np.float32)
        numbers[:, _LEVEL_ROW] -= part.rows.start
        return Constant(numbers)
    r = scan.derived(rays)
    (o, o_per_u, _), (d, d_per_u, d_per_v) = (a.transpose(1, 2, 0) for a in (r.origin, r.direction))

    def area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a[0] * b[1] - a[1] * b[0]

    level_row, source_z = np.zeros(scan.views), r.source[:, 2]
    if not scan.parallel:
        level_row = (scan.panel_shape[0] - 1) / 2 - d[2] / d_per_v[2]
        # On this lattice, the height of every face above the source is exact in float32.
        lattice = np.spacing((np.abs(source_z) + scan.volume_shape[0] / 2 + 2).astype(np.float32))
        source_z = np.rint(source_z / lattice) * lattice
    columns = [d[0], d[1], area(d, o), d_per_u[0], d_per_u[1]]
    columns += [area(d, o_per_u) + area(d_per_u, o), *r.source.T[:2], source_z]
    return Constant(np.stack([*columns, level_row, d_per_v[2], 0 * level_row], 1))
