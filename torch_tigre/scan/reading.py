"""Turns a geometry, as it is at this moment, into a `Scan`."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import one_of, warn
from .core import Scan
from .fields import (
    Fields,
    accuracy,
    as_tensor,
    grid,
    needs_gradient,
    numbers,
    per_view,
)
from .recipes import Recipe, check_arc, from_angles, from_vectors, require_distances
from .record import GRID_FIELDS, GRIDS, is_set, stored
from .tigre_geometry import PER_VIEW
from .vector_geometry import VECTORS, VectorGeometry

_NUMERIC = (*GRID_FIELDS, *PER_VIEW, "accuracy")
_NUMERIC_VECTOR = (*VECTORS, "nDetector", "nVoxel", "dVoxel", "sVoxel", "accuracy")
_BY_LOWER_CASE = {name.lower(): name for name in (*_NUMERIC, *_NUMERIC_VECTOR)}


class Reading(NamedTuple):
    scan: Scan
    table: torch.Tensor | None  # the scan's own, with its graph, if the geometry needs a gradient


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
    require_distances(fields)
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
    if isinstance(geo, torch.nn.Module) and hasattr(geo, "range_shape"):
        raise TypeError(
            f"geo must be a geometry; got a {type(geo).__name__}. Call A(x), A.T(y) or A.fdk(y), "
            "or pass the geometry and the angles that it was built from."
        )
    if not fields:
        raise TypeError(
            "geo must be a Geometry, or an object with TIGRE's attributes (nVoxel, DSO, ...); "
            f"got {type(geo).__name__}. The geometry comes before the angles."
        )
    for name in getattr(geo, "__dict__", {}).keys() - names:
        meant = _BY_LOWER_CASE.get(name.lower())
        if meant in names and not is_set(fields.get(meant)):
            warn(f"geo.{name} is no field, and is ignored. Did you mean geo.{meant}?")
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
) -> tuple[Scan, Recipe]:
    fields = {name: np.frombuffer(data).reshape(shape) for name, shape, data in by_value}
    parallel = mode == "parallel" or "direction" in fields
    if curved and parallel:
        raise ValueError(
            'A curved detector is centred on a source; got a parallel beam. Use "flat".'
        )
    recipe = from_vectors(fields) if mode == "vectors" else from_angles(fields, parallel, curved)
    table = recipe.vectors(**recipe.arguments)
    if curved:
        check_arc(table, recipe.panel_shape[1])
    grids = *grid(fields, "Voxel"), recipe.panel_shape
    return Scan.create(parallel, *grids, accuracy(fields), table, curved), recipe
