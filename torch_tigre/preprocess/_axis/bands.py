"""Overlapping bands of height, over which the panel's rows are summed."""

import math
from typing import NamedTuple

import numpy as np
import torch

_MOST_BANDS = 12  # more gave no better fits on simulated scans
_ROWS_A_BAND = 4  # binned rows at the least, so that a band's weights vary smoothly between them


class Bands(NamedTuple):
    """Each ray's weight w in each band, as a function of its height h: (offsets, rows, bands)."""

    weights: torch.Tensor
    by_height: torch.Tensor  # dw/dh
    by_scale: torch.Tensor  # d(h w)/dh: how a band's sum changes as the object is magnified
    on_panel: np.ndarray  # (offsets,): whether the panel holds all the bands there


def make_bands(
    heights: np.ndarray, object_rows: tuple[int, int], fan: float, device: torch.device
) -> Bands:
    """The bands that cover the object, given the (offsets, rows) heights of the rays in pixels.

    Their number depends on the rows alone, so that fits can be compared band by band.
    """
    offsets, rows = heights.shape
    if rows < 2 * _ROWS_A_BAND:  # so thin a panel is read as one row
        mean = torch.full((offsets, rows, 1), 1 / rows, dtype=torch.float32, device=device)
        return Bands(mean, 0 * mean, 0 * mean, np.ones(offsets, bool))
    first_row, last_row = object_rows
    count = min(_MOST_BANDS, 2 + (last_row - first_row) // _ROWS_A_BAND, rows // _ROWS_A_BAND)
    middle = heights[offsets // 2]
    spacing = (middle[-1] - middle[0]) / (rows - 1)

    # A rolled panel has other heights at its sides. Up to a quarter is given up at either end.
    low = min(heights[:, 0].max(), middle[rows // 4]) - spacing / 2
    high = max(heights[:, -1].min(), middle[-1 - rows // 4]) + spacing / 2
    on_panel = (heights[:, 0] < low + spacing) & (heights[:, -1] > high - spacing)
    least = _ROWS_A_BAND * spacing
    margin = least + (middle[last_row] - middle[first_row]) / 8  # for the outer bands to fade in
    low = max(low, min(middle[first_row] - margin, high - least))
    high = min(high, max(middle[last_row] + margin, low + least))

    # Opposite rays at height h part by up to h times the fan angle. So the bands are even up to the
    # height at which that is 16 pixels, and beyond it they grow in proportion to h.
    knee = max(16 / max(fan, 1e-6), 2 * least)
    first, last = math.asinh(low / knee), math.asinh(high / knee)
    height = torch.as_tensor(heights, device=device).float()[..., None]
    edges = torch.stack([height - spacing / 2, height, height + spacing / 2])
    place = ((edges / knee).asinh() - first) * ((count + 1) / (last - first))
    tents = (1 - (place - torch.arange(1, count + 1, device=device)).abs_()).clamp_(min=0)
    below, weights, above = tents / tents[1].sum(1, keepdim=True).clamp(min=1e-6)
    by_height = (above - below) / spacing
    return Bands(weights, by_height, (above + below) / 2 + height * by_height, on_panel)
