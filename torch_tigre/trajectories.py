"""Scans that are no circle, from a `Geometry` that describes the scanner. See docs/geometry.md.

`angles` is (views,), in radians. Any argument may be a tensor that requires a gradient.
"""

import math
from typing import Any

import torch

from .scan.operands import answer, operand
from .scan.vector_geometry import VectorGeometry

__all__ = ["helix", "laminography", "tomosynthesis"]


def helix(geo: Any, angles: Any, feed: Any) -> VectorGeometry:
    """Source and panel rise along z by the length `feed` in each turn.

    They are level with their place in `geo` midway between the least and the greatest angle.
    """
    turned = _angles(geo, angles)
    rise = _number("feed", feed) * (turned - (turned.min() + turned.max()) / 2) / (2 * math.pi)
    lowered = answer(torch.nn.functional.pad(-rise[:, None], (2, 0)), angles, feed)
    return VectorGeometry.from_geometry(geo, angles).moved(translation=lowered)


def laminography(geo: Any, angles: Any, tilt: Any) -> VectorGeometry:
    """Source and panel circle z, with the source raised `tilt` radians out of the xy plane.

    The panel keeps facing the source. A tilt of 0 is an ordinary circular scan.
    """
    turned, raised = _angles(geo, angles), _number("tilt", tilt)
    if abs(raised) > math.pi / 2 + 1e-6:
        raise ValueError(f"tilt must be in radians, from -π/2 to π/2; got {raised.item():g}.")
    euler = torch.stack([turned, -raised.expand_as(turned), torch.zeros_like(turned)], 1)
    return VectorGeometry.from_geometry(geo, answer(euler, angles, tilt))


def tomosynthesis(geo: Any, angles: Any) -> VectorGeometry:
    """The source swings about z, while the panel stays where it is at angle 0."""
    turned = _angles(geo, angles)
    if turned.abs().max() >= math.pi / 2:
        raise ValueError(
            "angles must be in radians and within π/2 of 0, as the panel stays there; got "
            f"{turned.min().item():g} to {turned.max().item():g}."
        )
    result = VectorGeometry.from_geometry(geo, angles)
    if result.detector == "curved":
        raise ValueError('A curved detector follows its source, so it cannot stay. Use "flat".')
    still = VectorGeometry.from_geometry(geo, answer(torch.zeros_like(turned), angles))
    result.centre, result.u, result.v = still.centre, still.u, still.v
    return result


def _angles(geo: Any, angles: Any) -> torch.Tensor:
    if isinstance(geo, VectorGeometry):
        raise TypeError("geo must be a Geometry; got a VectorGeometry, whose views are placed.")
    turned = operand("angles", angles)
    if turned.ndim != 1 or not len(turned):
        raise ValueError(f"angles must have shape (views,); got {tuple(turned.shape)}.")
    return turned


def _number(name: str, value: Any) -> torch.Tensor:
    number = operand(name, value)
    if number.numel() != 1:
        raise ValueError(f"{name} must be one number; got shape {tuple(number.shape)}.")
    return number.reshape(())
