"""Turns a geometry, as it is at this moment, into a `Scan`."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import one_of, warn
from . import algebra, free_orbit, orbit
from .core import Scan
from .fields import (
    MAX_VIEWS,
    Fields,
    accuracy,
    as_tensor,
    counts,
    euler_angles,
    grid,
    needs_gradient,
    numbers,
    per_view,
    require,
)
from .record import GRID_FIELDS, GRIDS, stored
from .tigre_geometry import PER_VIEW
from .vector_geometry import VECTORS, VectorGeometry

WIDEST_ARC = 80  # degrees from the middle of a curved panel to its end
WIDEST_COLUMN = 5

_NUMERIC = (*GRID_FIELDS, *PER_VIEW, "accuracy")
_NUMERIC_VECTOR = (*VECTORS, "nDetector", "nVoxel", "dVoxel", "sVoxel", "accuracy")


class Reading(NamedTuple):
    scan: Scan
    table: torch.Tensor | None  # the scan's own, with its graph, if the geometry needs a gradient


class _Recipe(NamedTuple):
    panel_shape: tuple[int, ...]
    vectors: Callable[..., algebra.Numbers]
    arguments: Fields  # its keywords, each with a row a view
    doubts: list[str]


def read_scan(geo: Any, angles: Any = None) -> Scan:
    """The scan that `geo` describes. Equal values give the same object."""
    return read(geo, angles, graph=False).scan


def read(geo: Any, angles: Any, graph: bool = True) -> Reading:
    given = given_fields(geo, angles)
    fields = ((name, numbers(name, value)) for name, value in given.items())
    by_value = tuple((name, value.shape, value.tobytes()) for name, value in fields)
    scan, recipe = _build(_mode(geo), _is_curved(geo), by_value)
    for doubt in recipe.doubts:
        warn(doubt)
    learned = [name for name in recipe.arguments if needs_gradient(given.get(name))]
    if not (graph and learned and torch.is_grad_enabled()):
        return Reading(scan, None)
    arguments = {name: as_tensor(value) for name, value in recipe.arguments.items()}
    for name in learned:
        arguments[name] = _spread(name, as_tensor(given[name]), arguments[name].shape)
    return Reading(scan, recipe.vectors(**arguments))


def given_fields(geo: Any, angles: Any) -> dict[str, Any]:
    """The numeric fields that are set, as the user left them, and the angles."""
    fields, by_vectors = _numeric_fields(geo), isinstance(geo, VectorGeometry)
    if by_vectors and angles is not None:
        raise TypeError(
            "angles must be None with a VectorGeometry, which places every view itself; got "
            f"{type(angles).__name__}. Pass later arguments by name."
        )
    if angles is None and not by_vectors:
        raise TypeError("angles must be given, in radians, as (views,) or (views, 3); got None.")
    return fields if by_vectors else fields | {"angles": angles}


def volume_grid(geo: Any) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The count and the size of the voxels, as (z, y, x)."""
    return grid(_arrays(geo), "Voxel")


def tigre_fields(geo: Any) -> dict[str, Any]:
    """Every field, in the types and shapes that a real TIGRE insists on."""
    if isinstance(geo, VectorGeometry) or _is_curved(geo):
        raise ValueError(
            "check_geo and to_tigre write out TIGRE's geometry, which has no form for a "
            "VectorGeometry or a curved detector. The operators need neither: to check a geometry, "
            "build a Projector."
        )
    fields = _arrays(geo)
    result: dict[str, Any] = {"mode": _mode(geo), "filter": stored(geo, "filter")}
    for name in GRIDS:
        count, step = map(np.array, grid(fields, name))
        result |= {"n" + name: count, "d" + name: step, "s" + name: count * step}
    if result["mode"] == "parallel":  # TIGRE's rays start at DSO and end at DSD
        reach = np.linalg.norm(result["sVoxel"]) + np.abs(fields.get("offOrigin", 0)).max()
        fields |= {"DSO": np.array(2 * reach), "DSD": np.array(4 * reach)}
    _require_distances(fields)
    for name, width in PER_VIEW.items():
        value = fields.get(name, np.zeros(width))
        rows = len(value) if value.ndim == 2 or (width == 1 and value.ndim == 1) else 1
        value = per_view(name, value, rows).copy()
        result[name] = value if rows > 1 else value[0] if width > 1 else float(value[0])
    return result | {"accuracy": accuracy(fields)}


def _mode(geo: Any) -> str:
    if isinstance(geo, VectorGeometry):
        return "vectors"
    mode = stored(geo, "mode")
    mode = "cone" if mode is None else one_of("geo.mode", mode, ("cone", "parallel", "fan"))
    return "parallel" if mode == "parallel" else "cone"


def _is_curved(geo: Any) -> bool:
    detector = stored(geo, "detector")
    return detector is not None and one_of("geo.detector", detector, ("flat", "curved")) == "curved"


def _numeric_fields(geo: Any) -> dict[str, Any]:
    names = _NUMERIC_VECTOR if isinstance(geo, VectorGeometry) else _NUMERIC
    fields = {name: value for name in names if (value := stored(geo, name)) is not None}
    if not fields:
        raise TypeError(
            "geo must be a Geometry, or an object with TIGRE's attributes (nVoxel, DSO, ...); "
            f"got {type(geo).__name__}. The geometry comes before the angles."
        )
    return fields


def _arrays(geo: Any) -> Fields:
    return {name: numbers(name, value) for name, value in _numeric_fields(geo).items()}


def _spread(name: str, field: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """A checked field in the shape that `euler_angles` or `per_view` gives it."""
    if name == "angles":
        field = field.reshape(shape[0], -1)
        return torch.nn.functional.pad(field, (0, 3 - field.shape[1]))
    if len(shape) == 1:
        return field.reshape(-1).expand(shape)
    if field.numel() == 1:  # a lone zero, which would be no valid value once it had moved
        raise ValueError(f"{name} requires a gradient, so it needs all {shape[1]} parts; got one.")
    return field[..., : shape[1]].expand(shape)


@functools.lru_cache(maxsize=32)
def _build(
    mode: str, curved: bool, by_value: tuple[tuple[str, tuple[int, ...], bytes], ...]
) -> tuple[Scan, _Recipe]:
    fields = {name: np.frombuffer(data).reshape(shape) for name, shape, data in by_value}
    parallel = mode == "parallel" or "direction" in fields
    if curved and parallel:
        raise ValueError(
            'A curved detector is centred on a source; got a parallel beam. Use "flat".'
        )
    recipe = _from_vectors(fields) if mode == "vectors" else _from_angles(fields, parallel, curved)
    table = recipe.vectors(**recipe.arguments)
    if curved:
        _check_arc(table, recipe.panel_shape[1])
    grids = *grid(fields, "Voxel"), recipe.panel_shape
    return Scan.create(parallel, *grids, accuracy(fields), table, curved), recipe


def _from_angles(fields: Fields, parallel: bool, curved: bool) -> _Recipe:
    angles = euler_angles(fields["angles"])
    if parallel:
        fields = fields | {"DSO": np.zeros(()), "DSD": np.zeros(())}
    else:
        _require_distances(fields)
    rows = {name: per_view(name, fields.get(name, np.zeros(())), len(angles)) for name in PER_VIEW}
    panel_shape, pixel_size = grid(fields, "Detector")
    rule = "leave the panel facing the source (it is in radians)"
    require("rotDetector", rule, rows["rotDetector"], _facing(rows["rotDetector"]))
    doubts = []
    if _look_like_degrees(angles[:, 0]):
        doubts.append(
            f"angles run from {angles[:, 0].min():g} to {angles[:, 0].max():g}, which looks like "
            "degrees. They are read as radians: convert them with numpy.deg2rad."
        )
    if (rows["DSD"] < rows["DSO"]).any():
        doubts.append(
            f"DSD ({rows['DSD'].min():g}) is less than DSO ({rows['DSO'].max():g}), which "
            "puts the panel before the axis. DSD is measured from the source: are they swapped?"
        )
    vectors = functools.partial(orbit.view_vectors, parallel, curved, pixel_size)
    return _Recipe(panel_shape, vectors, rows | {"angles": angles}, doubts)


def _from_vectors(fields: Fields) -> _Recipe:
    names = [name for name in VECTORS if name in fields]
    has_counts = bool(np.any(fields.get("nDetector", 0)))
    if names[1:] != ["centre", "u", "v"] or not has_counts:
        raise ValueError(
            "A VectorGeometry needs either source or direction, and centre, u, v and nDetector; "
            f"got {', '.join(names + ['nDetector'] * has_counts) or 'none'}."
        )
    lengths = [len(fields[name]) for name in names if fields[name].shape[1:] == (3,)]
    views = max(lengths, default=1)
    if not 0 < views <= MAX_VIEWS:
        raise ValueError(f"A VectorGeometry must have 1 to {MAX_VIEWS} views; got {views}.")
    rows = {name: per_view(name, fields[name], views) for name in names}
    ray, centre, u, v = rows.values()
    across = algebra.cross(algebra.unit(u), algebra.unit(v))
    require(
        "u",
        "span a panel with v: neither zero, nor along the other",
        u,
        algebra.length(across) > 1e-6,
    )
    ahead = algebra.unit(ray if names[0] == "direction" else centre - ray)
    require(
        names[0],
        "point out of the panel's plane"
        if names[0] == "direction"
        else "lie off the panel's plane",
        ray,
        np.abs(algebra.dot(across, ahead)) > 1e-6,
    )

    def vectors(**given: algebra.Numbers) -> algebra.Numbers:
        return free_orbit.view_vectors(names[0] == "direction", *(given[name] for name in names))

    return _Recipe(counts("nDetector", fields["nDetector"]), vectors, rows, [])


def _check_arc(table: np.ndarray, columns: int) -> None:
    source, centre, u, v = table.swapaxes(0, 1)[:4]
    lean = np.hstack([algebra.dot(algebra.unit(u), algebra.unit(w)) for w in (centre - source, v)])
    rule = "be square to v and to the ray to centre, on a curved detector (move it with `moved`)"
    require("u", rule, u, np.abs(lean).max(1) < 1e-3)
    column = np.degrees(algebra.bend_and_lift(centre - source, u, v)[0].max())
    if column > WIDEST_COLUMN or column * columns > 2 * WIDEST_ARC:
        raise ValueError(
            f"A curved detector may span {2 * WIDEST_ARC}°, in columns of up to {WIDEST_COLUMN}°; "
            f"got {columns} of {column:.3g}°. The column's width is a length of arc."
        )


def _require_distances(fields: Fields) -> None:
    for name in ("DSO", "DSD"):
        if name not in fields:
            raise ValueError(f"A cone beam needs {name}, which is unset. Set it, or geo.mode.")
        require(name, "be positive in a cone beam", fields[name], fields[name] > 0)


def _facing(rotation: np.ndarray) -> np.ndarray:
    return np.abs(np.cos(rotation[:, 1]) * np.cos(rotation[:, 2])) > 1e-6


def _look_like_degrees(angles: np.ndarray) -> bool:
    """Long scans in radians exist, but their angles are not round, nor their steps ragged."""
    span = np.ptp(angles)
    if span < 4.1 * math.pi:
        return False
    steps = np.diff(np.sort(angles))
    step = np.median(steps)

    def whole(x: Any) -> bool:
        return bool(np.all(np.abs(x - np.rint(x)) < 2e-3))

    if whole(20 * angles):
        return True
    if whole(span / math.pi) or whole((span + step) / math.pi):
        return False
    measured = 150 < span <= 361 and step > 0.09 and np.ptp(steps) > 1e-3 * step
    return whole(span / 5) or whole((span + step) / 5) or bool(measured)
