"""Extends the rows of an object that is wider than the panel, so that the ramp meets no step."""

import math

import torch

from .._core.algebra import Number

_LOOK_BACK = 0.05  # of the field of view's radius: the stretch that gives a row's slope at its end


def extended(
    weighted: torch.Tensor, plain: torch.Tensor, first: Number, end: Number, margin: int
) -> torch.Tensor:
    """The rows with `margin` columns more at either end, in which they fall smoothly to zero.

    Near its end, the square of a cylinder's row falls in a straight line. So the row's own slope
    says how much further the object goes (after Hsieh and others, Med. Phys. 31, 2004).

    Args:
        weighted, plain: (..., nu), with FDK's weights and without.
        first, end: the columns that span the field of view, whose radius is the most that a row
            is extended by. On a half fan's short side they lie beyond the panel, and other views
            have measured what is there.
    """
    radius = (end - first) / 2
    radius = radius.to(plain.dtype) if torch.is_tensor(radius) else radius
    steps = torch.arange(1, margin + 1, device=plain.device, dtype=plain.dtype)
    back = min(max(1, round(_LOOK_BACK * plain.shape[-1] / 2)), plain.shape[-1] - 1)

    def beyond(edge: int, inner: int, is_open: Number) -> torch.Tensor:
        squares = plain[..., edge, None].square(), plain[..., inner, None].square()
        fall = (squares[1] - squares[0]) / max(back, 1)  # for each column
        ends = fall * radius > squares[0]
        # A cosine holds less than the cylinder's own arc, so it is given a little more room.
        length = torch.where(ends, squares[0] / fall.masked_fill(~ends, 1), radius) + 0.04 * radius
        fade = torch.cos(math.pi / 2 * (steps / length).clamp(max=1)).square()
        return weighted[..., edge, None] * is_open * fade

    sides = beyond(0, back, first >= 0), beyond(-1, -1 - back, end <= plain.shape[-1])
    return torch.cat([sides[0].flip(-1), weighted, sides[1]], -1)
