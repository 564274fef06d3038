"""Reads a user's geometry as it is at this moment."""

import functools
import types
from typing import Any

import numpy as np
import torch

from .._core.layout import Layout
from .._core.scan import Scan
from ..errors import one_of, warn
from . import checks, names, shapes
from .fields import (
    accuracy,
    by_value,
    check_size,
    device_of,
    from_value,
    grid,
    is_live,
    joined,
    needs_gradient,
    numbers,
    volume_layout,
)
from .pending import PendingVectors
from .recipe import Recipe, Tensors
from .record import (
    GRID_FIELDS,
    GRIDS,
    LEARNABLE,
    PER_VIEW,
    VECTORS,
    by_vectors,
    stored,
)

VOLUME_FIELDS = ("nVoxel", "dVoxel", "sVoxel", "accuracy")
_NUMERIC = (*GRID_FIELDS, *PER_VIEW, "accuracy")
_NUMERIC_VECTOR = (*VECTORS, "nDetector", *VOLUME_FIELDS, "affine")
_READ = frozenset((*_NUMERIC, "mode", "detector", "filter"))
_READ_VECTOR = frozenset((*_NUMERIC_VECTOR, "detector", "filter"))


def read(geo: Any, angles: Any = None) -> tuple[Recipe, Tensors]:
    """What the geometry fixes, and the fields that stay tensors. It warns of doubtful values."""
    pending = pending_vectors(geo) if angles is None else None
    if pending is None:
        recipe, live = _recipe(_mode(geo), _is_curved(geo), given_fields(geo, angles))
    else:
        others = _numeric_fields(geo, without=pending.names)
        recipe, live = Recipe.of("vectors", _is_curved(geo), others, pending), pending
    for message in recipe.warnings if live else recipe.warnings_when_fixed:
        warn(message)
    return recipe, live


def pending_vectors(geo: Any) -> PendingVectors | None:
    """Those that `moved` left on a geometry, unless one has since been read or replaced."""
    own = getattr(geo, "__dict__", {})
    pending = own.get("_pending")
    return (
        pending
        if type(pending) is PendingVectors and own.keys().isdisjoint(pending.names)
        else None
    )


def _recipe(mode: str, curved: bool, given: dict[str, Any]) -> tuple[Recipe, Tensors]:
    live = {}
    for name, value in given.items():
        if isinstance(value, (torch.Tensor, list, tuple)) and name in LEARNABLE:
            check_size(name, value)
            if _stays_a_tensor(name, value):
                live[name] = joined(name, value, device_of(value))
    fixed = {name: value for name, value in given.items() if name not in live} if live else given
    return Recipe.of(mode, curved, fixed, live), live


def stored_fields(recipe: Recipe) -> dict[str, Any]:
    """What a recipe fixes, in values that default `torch.load` accepts."""
    fields: dict[str, Any] = {
        name: torch.tensor(v, device="cpu") for name, v in recipe.given.items()
    }
    fields["detector"] = "curved" if recipe.layout.curved else "flat"
    return fields if recipe.mode == "vectors" else fields | {"mode": recipe.mode}


def recipe_of(fields: dict[str, Any]) -> tuple[Recipe, Tensors]:
    """As `read`, from what `stored_fields` gave and the tensors.

    `torch.load` may have mapped those to any device, so the fixed ones are read back from there.
    """
    geo = types.SimpleNamespace(**fields)
    given = {
        name: value
        if value.requires_grad or isinstance(value, torch.nn.Parameter)
        else numbers(name, value)
        for name, value in fields.items()
        if name not in ("mode", "detector")
    }
    return _recipe(_mode(geo) if "mode" in fields else "vectors", _is_curved(geo), given)


def read_scan(geo: Any, angles: Any = None) -> Scan:
    """The fixed scan of the geometry's present values, even if that waits for a GPU."""
    recipe, live = read(geo, angles)
    return recipe.present_scan(live)


def _stays_a_tensor(name: str, value: Any) -> bool:
    if isinstance(value, torch.nn.Parameter):
        return True
    if isinstance(value, torch.Tensor) and value.numel() == 1 and shapes.width_of(name) > 1:
        return needs_gradient(value)  # a lone zero stands for a vector, which its value must show
    return is_live(value)


def given_fields(geo: Any, angles: Any) -> dict[str, Any]:
    """The numeric fields that are set, as the user left them, and the angles."""
    fields = _numeric_fields(geo)
    if by_vectors(geo) and angles is not None:
        raise TypeError(
            "angles must be None with a VectorGeometry, which places every view itself; got "
            f"{type(angles).__name__}. Pass later arguments by name."
        )
    if angles is None and not by_vectors(geo):
        raise TypeError("angles must be given, in radians, as (views,) or (views, 3); got None.")
    return fields if by_vectors(geo) else fields | {"angles": angles}


def read_volume(geo: Any) -> Layout:
    """The volume's grid alone."""
    wanted = (*VOLUME_FIELDS, "affine") if by_vectors(geo) else VOLUME_FIELDS
    fields = {name: value for name in wanted if (value := stored(geo, name)) is not None}
    return _volume(by_value(fields or _numeric_fields(geo)))


@functools.lru_cache(maxsize=32)
def _volume(fields: tuple[Any, ...]) -> Layout:
    return volume_layout(from_value(fields))


def tigre_fields(geo: Any) -> dict[str, Any]:
    """Every field, in the types and shapes that a real TIGRE insists on."""
    if by_vectors(geo) or _is_curved(geo):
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
    checks.require_distances(fields)
    for name, width in PER_VIEW.items():
        value = fields.get(name, np.zeros(width))
        views = len(value) if value.ndim == 2 or (width == 1 and value.ndim == 1) else 1
        value = shapes.as_rows(name, value, shapes.row_shape(name, value.shape, views)).copy()
        if value.ndim > 2:
            raise ValueError(f"TIGRE's geometry has no batch; got {name} of shape {value.shape}.")
        checks.check_values({name: value})
        value = value if width > 1 else value[:, 0]
        result[name] = value if len(value) > 1 else value[0] if width > 1 else float(value[0])
    return result | {"accuracy": accuracy(fields)}


def _mode(geo: Any) -> str:
    if by_vectors(geo):
        return "vectors"
    mode = stored(geo, "mode")
    mode = "cone" if mode is None else one_of("geo.mode", mode, ("cone", "parallel", "fan"))
    return "parallel" if mode == "parallel" else "cone"


def _is_curved(geo: Any) -> bool:
    detector = stored(geo, "detector")
    return detector is not None and one_of("geo.detector", detector, ("flat", "curved")) == "curved"


def _numeric_fields(geo: Any, without: tuple[str, ...] = ()) -> dict[str, Any]:
    own, fields = getattr(geo, "__dict__", {}), {}
    for name in _NUMERIC_VECTOR if by_vectors(geo) else _NUMERIC:
        if (
            name not in without
            and (value := own[name] if name in own else stored(geo, name)) is not None
        ):
            fields[name] = value
    if isinstance(geo, torch.nn.Module) and hasattr(geo, "range_shape"):
        raise TypeError(
            f"geo must be a geometry; got a {type(geo).__name__}. Call A(x) or A.T(y), "
            "or pass A.geometry()."
        )
    if not fields:
        raise TypeError(
            "geo must be a Geometry, or an object with TIGRE's attributes (nVoxel, DSO, ...); "
            f"got {type(geo).__name__}. The geometry comes before the angles."
        )
    names.check_geometry(geo, _READ_VECTOR if by_vectors(geo) else _READ)
    return fields


def _arrays(geo: Any) -> dict[str, np.ndarray]:
    return {name: numbers(name, value) for name, value in _numeric_fields(geo).items()}
