"""Extends the rows of an object that is wider than the panel, so that the ramp meets no step."""

import math

import torch

_LOOK_BACK = 0.05  # of the field of view's radius: the stretch that gives a row's slope at its end


def extended(
    weighted: torch.Tensor, plain: torch.Tensor, radius: torch.Tensor | float, margin: int
) -> torch.Tensor:
    """The rows with `margin` columns more at either end, in which they fall smoothly to zero.

    Near its end, the square of a cylinder's row falls in a straight line. So the row's own slope
    says how much further the object goes (after Hsieh and others, Med. Phys. 31, 2004).

    Args:
        weighted, plain: (..., nu), with FDK's weights and without.
        radius: that of the field of view, in columns. No row is extended by more.
    """
    steps = torch.arange(1, margin + 1, device=plain.device, dtype=plain.dtype)
    back = min(max(1, round(_LOOK_BACK * plain.shape[-1] / 2)), plain.shape[-1] - 1)

    def beyond(end: int, inner: int) -> torch.Tensor:
        squares = plain[..., end, None].square(), plain[..., inner, None].square()
        fall = (squares[1] - squares[0]) / max(back, 1)  # for each column
        ends = fall * radius > squares[0]
        # A cosine holds less than the cylinder's own arc, so it is given a little more room.
        length = torch.where(ends, squares[0] / fall.masked_fill(~ends, 1), radius) + 0.04 * radius
        fade = torch.cos(math.pi / 2 * (steps / length).clamp(max=1)).square()
        return weighted[..., end, None] * fade

    return torch.cat([beyond(0, back).flip(-1), weighted, beyond(-1, -1 - back)], -1)
