"""A geometry that is being learned, as a `Projector` keeps it: in plain values that pickle."""

from collections.abc import Mapping
from typing import Any

import torch

from .fields import as_tensor, needs_gradient, tensors
from .reading import Reading, given_fields, read
from .record import stored
from .tigre_geometry import Geometry
from .vector_geometry import VectorGeometry


def split(geo: Any, angles: Any) -> tuple[dict[str, Any] | None, dict[str, torch.nn.Parameter]]:
    """Copies of the checked fields, and the parameters. None if nothing is being learned."""
    given = given_fields(geo, angles)
    parameters = {name: v for name, v in given.items() if isinstance(v, torch.nn.Parameter)}
    others = {name: value for name, value in given.items() if name not in parameters}
    for name, value in others.items():
        if any(isinstance(tensor, torch.nn.Parameter) for tensor in tensors(value)):
            raise ValueError(
                f"{name} is a list with an nn.Parameter in it, which a Projector cannot follow. "
                "Make the whole field one, or build the geometry at each step and call Ax."
            )
    if not (parameters or needs_gradient(list(others.values()))):
        return None, {}
    fields: dict[str, Any] = {name: as_tensor(value) for name, value in others.items()}
    fields["detector"] = stored(geo, "detector")
    if not isinstance(geo, VectorGeometry):
        fields["mode"] = stored(geo, "mode")
    return fields, parameters


def current(fields: Mapping[str, Any], views: list[int] | None) -> Reading:
    """What those fields and the parameters now describe, in some of the views or in all."""
    geo = (Geometry if "mode" in fields else VectorGeometry)()
    vars(geo).update(fields)
    scan, table = read(geo, fields.get("angles"))
    if views is None:
        return Reading(scan, table)
    return Reading(scan.with_table(scan.table[views]), None if table is None else table[views])
