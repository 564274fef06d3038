"""Sets the air in each view to zero."""

import math
from typing import Any

import numpy as np
import torch

from .._core import arrays
from .._core.arrays import Array
from ._inputs import on_views, pixel_mask

# Air is looked for in patches at the panel's sides. There are four strips on each side, and each is
# a 48th of the panel wide, so an object that leaves 2% of one side free leaves a strip free.
_STRIPS, _STRIPS_A_PANEL, _NARROWEST = 4, 48, 3
_BANDS, _LOWEST = 16, 8  # a patch is a 16th of the panel high, or 8 rows so that noise averages out
# Air differs from place to place by up to this line integral, as the beam drifts after the flats.
# A faint object is told from air all the same, since that share of its contrast is a limit too.
_UNEVEN, _UNEVEN_SHARE = 0.05, 0.03


def subtract_air(y: Array, air: Any = True) -> Array:
    """Subtract from each view the level that it reads in air.

    A beam that is brighter or dimmer than in the flats adds a constant to a view's line integrals,
    so this corrects the flux as well. No view affects another.

    Args:
        y: line integrals, (..., views, nv, nu).
        air: a slice of columns, or booleans of (nv, nu), whose mean is the air level. With True,
            air is taken to be the clearest part of the outer twelfths of the columns, on either
            side and in any rows. So the object must leave some air there in every view.

    Returns:
        A new array of the input's kind and on its device.
    """

    def subtract(y: torch.Tensor) -> torch.Tensor:
        y = arrays.as_computed(y)
        return y - _level(y, air)[..., None, None]

    return on_views("y", subtract, y)


def _level(y: torch.Tensor, air: Any) -> torch.Tensor:
    """The air level of each view, as (..., views)."""
    if air is True or air is np.True_:
        return _found_level(y) if y.numel() else y.sum((-2, -1))
    if isinstance(air, slice):
        if not (columns := range(y.shape[-1])[air]):
            raise ValueError(
                f"air must pick at least one of the {y.shape[-1]} columns; got {air}. Name columns "
                "that the object never covers, such as slice(0, 10)."
            )
        columns = columns if columns.step > 0 else columns[::-1]
        return y[..., columns.start : columns.stop : columns.step].nanmean((-2, -1))
    if not (isinstance(air, list) or getattr(air, "ndim", 0) > 0):
        raise ValueError(
            f"air must be True, a slice of columns or a mask of (nv, nu); got {air!r}. For the "
            "first ten columns, pass slice(0, 10)."
        )
    mask = pixel_mask("air", air, y)
    if mask.is_cpu and not mask.any():
        raise ValueError(
            "air must be True for at least one pixel; got a mask that is all False. Mark pixels "
            "that the object never covers."
        )
    return y.where(mask.to(y.device), math.nan).nanmean((-2, -1)).nan_to_num(0)


def _found_level(y: torch.Tensor) -> torch.Tensor:
    """The mean of all the patches that are as clear as the clearest, to within their noise.

    The clearest patch alone would read too low, since noise is what made it the clearest.
    """
    patches = _patches(y)  # (..., views, patches, rows, columns)
    pixels = patches.flatten(-2)
    with torch.no_grad():
        levels = pixels.nanmedian(-1).values.nan_to_num(math.inf, math.inf, math.inf)
        # Second differences ignore a slope. For white noise their mean size is 1.95 deviations.
        bends = patches.diff(n=2).abs().nanmean((-2, -1)) / 1.95
        noise = bends.nanmedian(-1, keepdim=True).values.nan_to_num(0, 0)
        scatter = noise * (1.25 / math.sqrt(pixels.shape[-1]))  # the deviation of a patch's median

        lowest = levels.amin(-1, keepdim=True)
        coarse = y[..., :: max(1, y.shape[-2] // 64), :: max(1, y.shape[-1] // 64)]
        contrast = coarse.nan_to_num(0, 0, 0).amax((-2, -1))[..., None] - lowest
        uneven = (_UNEVEN_SHARE * contrast).clamp(0, _UNEVEN)
        # The lowest of 128 patches of air is about 2.6 deviations under their middle.
        highest = lowest + 6 * scatter + uneven
        near = levels.where(levels <= highest, math.nan)
        middle = near.nanmedian(-1, keepdim=True).values
        # The median distance from the middle is 0.67 deviations, so this window spans 4 of them.
        spread = (near - middle).abs().nanmedian(-1, keepdim=True).values
        window = torch.maximum(4 * scatter, 6 * spread)
        # In uneven air a patch fades out of the mean, or the level would jump between views.
        fade = ((highest - levels) / uneven).nan_to_num(1).clamp(0, 1)
        weights = fade.where((levels - middle).abs() <= window, 0)
        # This keeps out a hot pixel, and a corner of the object that reaches into a patch.
        usual = window.minimum(4 * scatter + uneven) + 4 * noise
        weights = weights[..., None] * ((pixels - middle[..., None]).abs() <= usual[..., None])
    total = (pixels.where(weights > 0, 0) * weights).sum((-2, -1))
    return total / weights.sum((-2, -1)).clamp(min=1e-6)


def _patches(y: torch.Tensor) -> torch.Tensor:
    """Cut the sides of each view into (..., views, patches, rows, columns)."""
    nv, nu = y.shape[-2:]
    wide = min(max(_NARROWEST, nu // _STRIPS_A_PANEL), nu)
    side = wide * min(_STRIPS, max(1, nu // (8 * wide)))
    high = max(min(nv, _LOWEST), nv // _BANDS)
    spare = nv % high
    rows = y[..., spare // 2 : nv - (spare + 1) // 2, :]
    sides = torch.cat([rows[..., :side], rows[..., nu - side :]], -1)
    return (
        sides.unflatten(-1, (-1, wide)).unflatten(-3, (-1, high)).transpose(-3, -2).flatten(-4, -3)
    )
