"""Finds attributes that look like settings of a scan, and that nothing would read."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from ..errors import warn
from .record import GRID_FIELDS, LEARNABLE, Record, stored

_FIELDS = (*GRID_FIELDS, *LEARNABLE, "mode", "detector", "accuracy", "affine", "filter")
_KNOWN = frozenset(_FIELDS)


def _bare(name: str) -> str:
    """Without what people vary: letter case, inner underscores, and the American "center"."""
    return name[:1].lower() + name[1:].lower().replace("_", "").replace("center", "centre")


_BY_BARE_NAME = {_bare(name): name for name in _FIELDS}
_SETTINGS = {_bare(name): name for name in ("filter", "projection_type")}  # these may be assigned
_AS_BUILT = {
    *_BY_BARE_NAME.keys() - {"u", "v"},  # which are too short to be sure of
    *map(_bare, ("geo", "geometry", "gpuids", "compute_on", "max_memory", "progress")),
    *map(_bare, ("vectors", "backprojection_type", "parker", "dowang", "cutoff")),
}


def check_geometry(geo: Any, read: frozenset[str]) -> None:
    """Warn of attributes that resemble a field, but are not among those that are `read`."""
    for name in getattr(geo, "__dict__", {}).keys() - read:
        meant = _BY_BARE_NAME.get(_bare(name))
        if meant in read and not _are_the_same(getattr(geo, name), stored(geo, meant)):
            warn(f"geo.{name} is no field, and is ignored. Did you mean geo.{meant}?")
        elif name in _KNOWN and name != "angles" and isinstance(geo, Record):
            kinds = ["Geometry", "VectorGeometry"][:: -1 if geo._BY_VECTORS else 1]
            warn(f"A {kinds[0]} has no {name}, so that is ignored. Set it on a {kinds[1]}.")


def _are_the_same(first: Any, second: Any) -> bool:
    """Someone's own class may well keep a field under two names."""
    if first is second or isinstance(first, torch.Tensor) or isinstance(second, torch.Tensor):
        return first is second
    return np.array_equal(np.asarray(first, object), np.asarray(second, object))


def check_assignment(kind: str, name: str, read: Iterable[str]) -> None:
    """Warn of an assignment to a module of this `kind`, unless the name is one that is `read`."""
    bare = _bare(name)
    if name in read or not (bare in _AS_BUILT or bare in _SETTINGS):
        return
    meant = next((other for other in read if _bare(other) == bare), None)
    if meant:
        remedy = f"Did you mean {meant}?"
    elif bare in _SETTINGS:
        remedy = f"Set {_SETTINGS[bare]} on its projector."
    else:
        remedy = (
            "A scan stays as it was built: build another, or make the field an nn.Parameter and "
            "change that. A method's keywords go in each call. For an attribute of your own, "
            "choose another name."
        )
    warn(f"Assigning {name} has no effect on a {kind}. {remedy}")
