"""Fits a geometry to the pixels and views that are read, and gives it a default volume."""

import copy
import math
from typing import Any

import numpy as np

from .._geometry.fields import grid, numbers
from .._geometry.reading import read_scan
from .._geometry.record import GRID_FIELDS, PER_VIEW, VECTORS, by_vectors, is_set, stored
from .._geometry.tigre_geometry import Geometry
from ..errors import without_scan_warnings

_VOLUME = "nVoxel", "dVoxel", "sVoxel"
_HALF_FAN = 0.1  # of the panel's width: from this offset on, the volume grows to hold the long side


def has_volume(geo: Any) -> bool:
    return any(is_set(stored(geo, name)) for name in (*_VOLUME, "affine"))


def with_panel(geo: Any, shape: tuple[int, ...]) -> Any:
    """A copy of any geometry as one of ours, whose panel has so many rows and columns."""
    if by_vectors(geo):
        geo = copy.deepcopy(geo)
    elif not any(hasattr(geo, name) for name in ("dDetector", "sDetector")):
        raise TypeError(
            "geo must be a Geometry, a VectorGeometry or TIGRE's own geometry; got "
            f"{type(geo).__name__}. Build one, as in tt.Geometry(DSO=500, DSD=1000, dDetector=0.2)."
        )
    else:
        fields = {name: stored(geo, name) for name in Geometry.FIELDS}
        geo = Geometry(**{n: copy.deepcopy(v) for n, v in fields.items() if v is not None})
    given = geo.nDetector
    if is_set(given) and tuple(np.broadcast_to(numbers("nDetector", given), 2)) != shape:
        raise ValueError(
            f"geo.nDetector must be the images' (rows, columns), which is {shape}; got {given}. "
            "Describe the whole panel, or leave nDetector out: binning and cropping are applied "
            "to the geometry afterwards."
        )
    geo.nDetector = np.array(shape)
    if not by_vectors(geo):
        names = [name for name in GRID_FIELDS if is_set(stored(geo, name))]
        pitch = grid({name: numbers(name, stored(geo, name)) for name in names}, "Detector")[1]
        geo.dDetector, geo.sDetector = np.array(pitch), np.zeros(2)
    return geo


def check(geo: Any, angles: np.ndarray | None) -> None:
    """Raise what an operator would raise. If `geo` has no volume yet, the rest is checked."""
    if not has_volume(geo):
        geo = copy.copy(geo)
        geo.nVoxel, geo.dVoxel = 1, _pixel_width(geo)
    with without_scan_warnings():
        read_scan(geo, angles)


def _pixel_width(geo: Any) -> float:
    return np.linalg.norm(geo.u, axis=-1).min() if by_vectors(geo) else geo.dDetector[1]


def selected(geo: Any, views: np.ndarray, rows: range, columns: range, bin: int) -> Any:
    """From what `with_panel` gave, the geometry of these views and pixels. Their rays stay put."""
    geo, (nv, nu) = copy.copy(geo), geo.nDetector
    up, right = (rows.start + rows.stop - nv) / 2, (columns.start + columns.stop - nu) / 2
    is_turned = by_vectors(geo) or is_set(geo.rotDetector)
    if right and is_turned and str(geo.detector).lower() == "curved":
        raise ValueError(
            "The columns of a curved panel that is rolled or given by vectors must be cropped "
            f"alike at both ends; got columns {columns.start} to {columns.stop} of {nu}."
        )
    for name, width in (dict.fromkeys(VECTORS, 3) if by_vectors(geo) else PER_VIEW).items():
        if (value := stored(geo, name)) is not None:
            value = numbers(name, value)
            is_per_view = value.ndim == 2 or (width == 1 and value.ndim == 1)
            setattr(geo, name, value[views] if is_per_view and len(value) > 1 else value)
    geo.nDetector = np.array([len(rows) // bin, len(columns) // bin])
    if by_vectors(geo):
        geo.centre = geo.centre + right * geo.u + up * geo.v
        geo.u, geo.v = bin * geo.u, bin * geo.v
        return geo
    if up or right:
        _move_panel(geo, right * geo.dDetector[1], up * geo.dDetector[0])
    geo.dDetector = bin * geo.dDetector
    return geo


def _move_panel(geo: Geometry, right: float, up: float) -> None:
    """Along its own rows and columns, which `rotDetector` has turned as in docs/conventions.md."""
    roll, pitch, yaw = _parts(geo.rotDetector, 3)
    y, z = right * np.cos(roll) - up * np.sin(roll), right * np.sin(roll) + up * np.cos(roll)
    x, z = z * np.sin(pitch), z * np.cos(pitch)
    x, y = x * np.cos(yaw) - y * np.sin(yaw), x * np.sin(yaw) + y * np.cos(yaw)
    v, u = _parts(geo.offDetector, 2)
    geo.offDetector = np.stack(np.broadcast_arrays(v + z, u + y), -1)
    if geo.DSD is not None and np.any(x):
        geo.DSD = np.squeeze(geo.DSD) - x


def _parts(field: Any, count: int) -> np.ndarray:
    """The first components of a vector that is given once or for each view."""
    return (
        np.moveaxis(numbers("offset", field), -1, 0)[:count] if is_set(field) else np.zeros(count)
    )


def with_default_volume(geo: Any) -> Any:
    """A copy whose voxels are as large as the pixels are at the axis, and fill what the panel sees.

    The volume is as wide as the panel, or for a half fan as its long side and that side's mirror
    image. Unless a `Geometry` has an `offOrigin`, its volume is raised to face the panel's middle.
    """
    geo = copy.copy(geo)
    geo.nVoxel, geo.dVoxel, geo.sVoxel = np.ones(3, np.int64), np.ones(3), np.zeros(3)
    return _around_origin(geo) if by_vectors(geo) else _facing_panel(geo)


def _facing_panel(geo: Geometry) -> Geometry:
    is_parallel = str(geo.mode).lower() == "parallel"
    shrink = 1.0 if is_parallel else float(np.mean(geo.DSO) / np.mean(geo.DSD))
    (nv, nu), (dv, du) = geo.nDetector, shrink * geo.dDetector
    up, right = (shrink * part.mean() for part in _parts(geo.offDetector, 2))
    side = _side(nu, (right + np.mean(geo.COR)) / du)
    geo.nVoxel, geo.dVoxel = np.array([nv, side, side]), np.array([dv, du, du])
    if not is_set(geo.offOrigin):
        geo.offOrigin = np.array([up, 0, 0])
    return geo


def _around_origin(geo: Any) -> Any:
    """The rotation axis is taken to be whichever of x, y and z the beam crosses most squarely."""
    flat = copy.copy(geo)
    flat.detector, flat.dVoxel = "flat", np.full(3, _pixel_width(geo))
    with without_scan_warnings():
        matrices = np.asarray(flat.to_matrices()).reshape(-1, 3, 4)
    matrices = matrices / matrices[:, 2:, 3:]
    counts, origin = geo.nDetector[::-1], matrices[:, :2, 3]  # both as (column, row)
    slopes = matrices[:, :2, :3] - origin[..., None] * matrices[:, 2:, :3]
    sizes = 1 / np.linalg.norm(slopes, axis=-1).mean(0)
    offsets = (counts - 1) / 2 - origin.mean(0)

    steps = np.stack(np.broadcast_arrays(geo.u, geo.v)).reshape(2, -1, 3)
    steps = steps / np.linalg.norm(steps, axis=-1, keepdims=True)
    facing, along = np.abs(np.cross(*steps)).mean(0), np.abs(steps).mean(1)
    axis = (facing - along[1] / 100).argmin()  # one view leaves two, and the upright one is taken
    up = along[:, axis].argmax()  # 0 for a panel that lies on its side
    is_axis, height = np.arange(3)[::-1] == axis, counts[up] + 2 * round(abs(offsets[up]))
    geo.nVoxel = np.where(is_axis, height, _side(counts[1 - up], offsets[1 - up]))
    geo.dVoxel = np.where(is_axis, sizes[up], sizes[1 - up])
    return geo


def _side(columns: int, offset: float) -> int:
    """The voxels across a slice, for an axis that is so many columns off the panel's centre."""
    offset = min(abs(offset), columns / 2)  # An axis beyond the panel leaves nothing more to see.
    return columns + (2 * math.ceil(offset) if offset > _HALF_FAN * columns else 0)
