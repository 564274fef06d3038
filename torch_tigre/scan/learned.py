"""A geometry that is being learned, as a `Projector` keeps it: in plain values that pickle."""

from collections.abc import Mapping
from typing import Any

import torch

from .fields import as_tensor, needs_gradient, numbers, tensors
from .reading import Reading, given_fields, read
from .record import stored
from .tigre_geometry import Geometry
from .vector_geometry import VectorGeometry


def split(geo: Any, angles: Any) -> tuple[dict[str, Any] | None, dict[str, torch.nn.Parameter]]:
    """The checked fields that are no parameters, and those that are. None if nothing is learned.

    A field that requires a gradient is kept as it is, beside a record of its value.
    """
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
    live = {name: value for name, value in others.items() if needs_gradient(value)}
    fields: dict[str, Any] = {name: as_tensor(value) for name, value in others.items()} | live
    fields["as built"] = {name: numbers(name, value).tolist() for name, value in live.items()}
    fields["detector"] = stored(geo, "detector")
    if not isinstance(geo, VectorGeometry):
        fields["mode"] = stored(geo, "mode")
    return fields, parameters


def current(fields: Mapping[str, Any]) -> Reading:
    """What those fields and the parameters now describe."""
    for name, value in fields.get("as built", {}).items():
        if numbers(name, fields[name]).tolist() != value:
            raise RuntimeError(
                f"{name} has changed since this Projector was built, and it follows nn.Parameters "
                f"alone. Make {name} one, or build a Projector at each step."
            )
    geo = (Geometry if "mode" in fields else VectorGeometry)()
    vars(geo).update(fields)
    return read(geo, fields.get("angles"))
