"""Fills dead pixels from the sound ones around them."""

from typing import Any

import torch

from .._core import arrays
from .._core.arrays import Array
from ._inputs import on_views, pixel_mask

REACH = 2  # the most rows that may lie from a dead pixel to one that it is filled from

# A side that has no sound pixel counts as being this many pixels away. Interpolation between two
# near pixels then outweighs a copy of one, but interpolation across half a panel does not.
_FAR = 10_000


def mend(y: Array, dead: Any) -> Array:
    """Fill dead pixels by linear interpolation along their row and their column.

    The direction whose sound pixels are nearer counts for more. They may be at any distance along
    the row, but no more than `REACH` rows away, which is 2. So a band of rows with that margin
    gives what whole views give. A pixel becomes zero if all the rows in reach are wholly dead.

    Args:
        y: (..., views, nv, nu). Its values at the dead pixels may be anything, NaN too.
        dead: booleans of (nv, nu), as from `find_dead_pixels`.

    Returns:
        A new array of the input's kind and on its device.
    """

    def fill(y: torch.Tensor) -> torch.Tensor:
        mask = pixel_mask("dead", dead, y).to(y.device)
        return filled(arrays.as_computed(y), mask)

    return on_views("y", fill, y)


def filled(y: torch.Tensor, dead: torch.Tensor) -> torch.Tensor:
    """As `mend`, on checked tensors. The host waits once for a GPU, to list the dead pixels."""
    nu, flat_mask, values = dead.shape[1], dead.flatten(), y.flatten(-2)
    pixels = flat_mask.nonzero()[:, 0]
    in_live_row = ~dead.all(1)

    def between(
        values: torch.Tensor, before: torch.Tensor, after: torch.Tensor, stride: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Interpolate between the pixels so many strides away, of which a missing one is at 0.

        The second result is a weight: the inverse of the distances' product, as the error of a
        linear interpolation grows with that product.
        """
        first = pixels - stride * before.where(before > 0, -after)
        second = pixels + stride * after.where(after > 0, -before)
        found = before + after > 0
        before, after = (d.where(d > 0, _FAR).to(y.dtype) for d in (before, after))
        ends = values.index_select(-1, first), values.index_select(-1, second)
        return ends[0].lerp_(ends[1], before / (before + after)), found / (before * after)

    # The rows come first, so that a wholly dead row can be filled where a dead column crosses it.
    across, row_weight = between(values, *_along_rows(pixels, nu), 1)
    across = across.where(row_weight > 0, 0)
    values = values.index_copy(-1, pixels, across)

    above, below = (_along_columns(flat_mask, in_live_row, pixels, side) for side in (-1, 1))
    down, column_weight = between(values, above, below, nu)
    blend = across.lerp(down, (column_weight / (row_weight + column_weight)).nan_to_num(0))
    values[..., pixels] = blend
    return values.reshape(y.shape)


def _along_rows(pixels: torch.Tensor, nu: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The distances to the nearest sound pixel on the left and on the right, or 0 for none.

    `pixels` are the dead ones, as rising indices into the flattened panel.
    """
    places, columns = torch.arange(len(pixels), device=pixels.device), pixels % nu
    # This label is the same along a run of dead pixels, and rises at a gap and at a new row.
    runs = pixels - places + pixels // nu
    left = places + 1 - torch.searchsorted(runs, runs)
    right = torch.searchsorted(runs, runs, right=True) - places
    return left * (left <= columns), right * (columns + right < nu)


def _along_columns(
    dead: torch.Tensor, is_live: torch.Tensor, pixels: torch.Tensor, side: int
) -> torch.Tensor:
    """The distances to the nearest sound pixel in reach on one side, or 0 for none.

    `dead` is flattened, and `is_live` says which rows have any sound pixel. For a pixel whose own
    row has none, every pixel of a live row counts as sound.
    """
    nv, nu = len(is_live), len(dead) // len(is_live)
    rows, distance = pixels // nu, torch.zeros_like(pixels)
    has_live_row = is_live[rows]
    for step in range(REACH, 0, -1):
        others = (rows + side * step).clamp(0, nv - 1)
        sound = torch.where(has_live_row, ~dead[pixels + (others - rows) * nu], is_live[others])
        distance = torch.where(sound, (others - rows).abs(), distance)
    return distance
