"""Scans that are no circle, from a `Geometry` that describes the scanner. See docs/geometry.md.

`angles` is (views,), in radians, or (..., views, 1) for a batch of scans. Any argument may be a
tensor on any device, and has a gradient. Values on a GPU are not checked.
"""

import math
from typing import Any

import torch

from ._compat.torch_internals import untraced
from ._core.algebra import known
from ._geometry import degrees
from ._geometry.fields import device_of
from ._geometry.operands import answer, tensor_operand
from ._geometry.vector_geometry import VectorGeometry
from .errors import warn

__all__ = ["helix", "laminography", "tomosynthesis"]


@untraced
def helix(geo: Any, angles: Any, feed: Any) -> VectorGeometry:
    """Source and panel rise along z by the length `feed` in each turn.

    They are level with their place in `geo` midway between the least and the greatest angle.
    """
    device = device_of([angles, feed])
    turned = _angles(geo, angles, device)
    midway = (turned.amin(-2, keepdim=True) + turned.amax(-2, keepdim=True)) / 2
    rise = _number("feed", feed, device) * (turned - midway) / (2 * math.pi)
    lowered = answer(torch.nn.functional.pad(-rise, (2, 0)), angles, feed)
    if (values := known(turned)) is not None:  # a helix may turn more often than a circle would
        for message in degrees.warnings_for(values, travels=True):
            warn(message)
    circle = VectorGeometry.from_geometry(geo, answer(turned % (2 * math.pi), angles))
    return circle.moved(translation=lowered)


@untraced
def laminography(geo: Any, angles: Any, tilt: Any) -> VectorGeometry:
    """Source and panel circle z, with the source raised `tilt` radians out of the xy plane.

    The panel keeps facing the source. A tilt of 0 is an ordinary circular scan.
    """
    device = device_of([angles, tilt])
    turned, raised = _angles(geo, angles, device), _number("tilt", tilt, device)
    if (value := known(raised)) is not None and abs(value) > math.pi / 2 + 1e-6:
        raise ValueError(f"tilt must be in radians, from -π/2 to π/2; got {value:g}.")
    euler = torch.cat([turned, -raised.expand_as(turned), torch.zeros_like(turned)], -1)
    return VectorGeometry.from_geometry(geo, answer(euler, angles, tilt))


@untraced
def tomosynthesis(geo: Any, angles: Any) -> VectorGeometry:
    """The source swings about z, while the panel stays where it is at angle 0."""
    turned = _angles(geo, angles, device_of(angles))
    if (values := known(turned)) is not None and abs(values).max() >= math.pi / 2:
        raise ValueError(
            "angles must be in radians and within π/2 of 0, as the panel stays there; got "
            f"{values.min():g} to {values.max():g}."
        )
    result = VectorGeometry.from_geometry(geo, angles)
    if result.detector == "curved":
        raise ValueError('A curved detector follows its source, so it cannot stay. Use "flat".')
    still = VectorGeometry.from_geometry(geo, answer(torch.zeros_like(turned), angles))
    result.centre, result.u, result.v = still.centre, still.u, still.v
    return result


def _angles(geo: Any, angles: Any, device: torch.device) -> torch.Tensor:
    """(..., views, 1)."""
    if isinstance(geo, VectorGeometry):
        raise TypeError("geo must be a Geometry; got a VectorGeometry, whose views are placed.")
    given = tensor_operand("angles", angles, device)
    turned = given[:, None] if given.ndim == 1 else given
    if turned.shape[-1:] != (1,) or not turned.numel():
        raise ValueError(
            "angles must have shape (views,), or (..., views, 1) for a batch; got "
            f"{tuple(given.shape)}."
        )
    return turned


def _number(name: str, value: Any, device: torch.device) -> torch.Tensor:
    number = tensor_operand(name, value, device)
    if number.numel() != 1:
        raise ValueError(f"{name} must be one number; got shape {tuple(number.shape)}.")
    return number.reshape(())
