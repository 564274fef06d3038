"""Removes the stripes in a sinogram that become rings in the slice."""

import itertools
from typing import NamedTuple

import torch

from .._core import arrays
from .._core.arrays import Array
from ..errors import flag, warn, whole_number
from . import _windows
from ._inputs import on_views

_BLOCKS = 48  # the views are averaged in so many runs, which places a stripe's ends to 2% of a scan
_FEWEST_VIEWS = 5  # over fewer, no median can tell a stripe from the object
_FEWEST_BLOCKS_FOR_PARTIAL = 24  # so that a partial stripe is judged from at least 7 blocks
# Both of these were measured on simulated sinograms. Noise bends the trend by less than the first
# times its own size. The false offset at a cylinder's edge is about 4 times the bend there, so an
# offset must be twice that to be trusted.
_BEND_OF_NOISE, _OFFSET_OF_EDGE = 1.5, 8
_WELL_CLEAR = 3  # times the typical size of some noise, which is over two deviations
# A filter for stripes of up to this many pixels takes next to nothing from an object. What a wider
# one adds must exceed its own scatter over the views by this factor, also found by simulation.
_NARROW, _STEADY = 2, 1.5
_CHUNK = 1 << 21  # values in the blocks of the rows that are treated together, so 8 MB a copy
_CHUNK_ON_CPU = 1 << 16  # so that the forty or so copies stay in the caches


class _Estimate(NamedTuple):
    """What a filter of one width finds in the means of the blocks of views."""

    full: torch.Tensor  # (rows, nu): the stripes that are in every view
    offsets: torch.Tensor  # (blocks, rows, nu): from the trend of the neighbouring columns
    bends: torch.Tensor  # (blocks, rows, nu): the curvature of that trend, which is high at edges
    noise: torch.Tensor  # (rows, 1): the typical offset


def remove_rings(y: Array, *, width: int = 5, partial: bool = True) -> Array:
    """Remove the stripes that pixels with a wrong gain leave in each row's sinogram.

    A stripe is what a column differs by from the trend of its neighbours, in most views. Only that
    offset is subtracted, so nothing is blurred. Edges are spared, a centred cylinder's too. But a
    wire on the rotation axis, or the wall of a centred tube, is a stripe to any method, and is
    removed if it is within `width`. A stripe is partly left where the object's detail is stronger.

    Args:
        y: line integrals, (..., views, nv, nu), with all the views in the order of their angles.
            No row affects another.
        width: the widest stripe to remove, in pixels.
        partial: also remove stripes that come and go, if they last for a sixth of the views.
            Where an edge of the object lingers beside such a stripe, it is left.

    Returns:
        A new array of the input's kind and on its device. Autograd takes the stripes as constant.
    """
    width, partial = whole_number("width", width, 1), flag("partial", partial)

    def remove(y: torch.Tensor) -> torch.Tensor:
        result = y.to(arrays.computed_in(y), memory_format=torch.contiguous_format, copy=True)
        views, nv, nu = y.shape[-3:]
        if views < _FEWEST_VIEWS:
            warn(
                f"remove_rings needs at least {_FEWEST_VIEWS} views to tell stripes from the "
                f"object; got {views}, so it changes nothing. Pass all the views of a band of rows."
            )
            return result
        blocks = min(views, _BLOCKS)
        ends = [views * k // blocks for k in range(blocks + 1)]
        rows = max(1, (_CHUNK_ON_CPU if y.is_cpu else _CHUNK) // (blocks * nu))
        for scan in result.detach().view(-1, views, nv, nu):
            for band in scan.split(rows, 1):
                runs = [band[first:end] for first, end in itertools.pairwise(ends)]
                means = torch.stack([run.mean(0) for run in runs])
                stripes = _stripes(means, min(width, nu - 1), partial).nan_to_num(0, 0, 0)
                for run, offsets in zip(runs, stripes, strict=True):
                    run -= offsets
        return result

    return on_views("y", remove, y)


def _stripes(means: torch.Tensor, width: int, partial: bool) -> torch.Tensor:
    """The offset of each pixel in each block of views, from their means as (blocks, rows, nu)."""
    wide = _estimate(means, width)
    full = wide.full
    if width > _NARROW:
        # A wall or a pore that stays near one radius has a lasting offset too, but unsteady.
        narrow = _estimate(means, _NARROW)
        size = _average((wide.full - narrow.full).square_(), _NARROW).sqrt_()
        scatter = _average(_half_range(wide.offsets - narrow.offsets), _NARROW)
        full = narrow.full.lerp(wide.full, _well_above(size, _STEADY * scatter))
    if not partial or len(means) < _FEWEST_BLOCKS_FOR_PARTIAL:
        return full.expand_as(means)
    return full + _partial_stripes(wide, width)


def _estimate(means: torch.Tensor, width: int) -> _Estimate:
    # A plain median across the columns keeps edges, but sees no stripe that is lost in a slope.
    median = _windows.median(_windows.shifts(means, width, -1))
    # So it is taken again about a smooth curve that has that slope. This trend rounds edges off.
    trend = median
    for _ in range(2):
        curve = _average(trend, width)
        curve += _average(trend - curve, width)  # which restores a parabola
        trend = curve + _windows.median(_windows.shifts(means - curve, width, -1))
    smooth = _average(trend, width)
    plain_offsets, offsets, bends = means - median, means - trend, smooth - _average(smooth, width)
    noise = _typical(plain_offsets)

    # The object's detail crosses a column in a few of the blocks, and a full stripe is in all.
    full = _middle(offsets)
    # Beside an edge that stays put, the plain median serves. It is bounded, as it clips a cusp.
    bound = _WELL_CLEAR * _typical(full[None])
    weight = _is_no_edge(full, _middle(bends), noise, width)
    full = _middle(plain_offsets).clamp(-bound, bound).lerp(full, weight)
    return _Estimate(full, offsets, bends, noise)


def _partial_stripes(estimate: _Estimate, width: int) -> torch.Tensor:
    """The stripes that are in some of the blocks only, as (blocks, rows, nu)."""
    rest = estimate.offsets - _middle(estimate.offsets)
    # A running median over a quarter of the scan keeps what lasts for over half of that.
    reach = len(rest) // 8
    windows = _windows.shifts(rest, reach, 0)
    lasting = _windows.median(windows)
    # Detail that lingers at the turn of its sinusoid lasts too, but it is seldom steady.
    wander = _windows.median([(window - lasting).abs() for window in windows])
    is_steady = _well_above(lasting.abs(), _WELL_CLEAR * (wander + _typical(rest)))
    is_steady = _windows.maximum(is_steady, 1, (0,))  # for the blocks where a stripe starts or ends
    # And at other times it is in the columns nearby, which a stripe never is.
    passing = rest.abs().sort(0).values[-(len(rest) // 12)]
    passing = _windows.median(_windows.shifts(passing, width, -1))
    is_alone = _well_above(lasting.abs(), _WELL_CLEAR * passing)
    bends = _windows.median(_windows.shifts(estimate.bends, reach, 0))
    return lasting * is_steady * is_alone * _is_no_edge(lasting, bends, estimate.noise, width)


def _is_no_edge(
    offset: torch.Tensor, bend: torch.Tensor, noise: torch.Tensor, width: int
) -> torch.Tensor:
    """A weight that is 0 where an edge within `width` columns could have caused the offset."""
    nearby = _windows.maximum(bend.abs(), width, (-1,))
    return _well_above(_BEND_OF_NOISE * noise + offset.abs() / _OFFSET_OF_EDGE, nearby)


def _average(image: torch.Tensor, reach: int) -> torch.Tensor:
    """The moving average along the rows."""
    first, *others = _windows.shifts(image, reach, -1)
    return sum(others, first) / (2 * reach + 1)


def _middle(blocks: torch.Tensor) -> torch.Tensor:
    """The mean of the middle quarter of the blocks' values, which is steadier than their median."""
    outer = len(blocks) * 3 // 8
    return blocks.sort(0).values[outer : len(blocks) - outer].mean(0)


def _half_range(blocks: torch.Tensor) -> torch.Tensor:
    """Half the distance between the quartiles of the blocks' values."""
    ordered, outer = blocks.sort(0).values, len(blocks) // 4
    return (ordered[-1 - outer] - ordered[outer]) / 2


def _typical(offsets: torch.Tensor) -> torch.Tensor:
    """A size for each row that edges do not raise, as (rows, 1): the median over the columns."""
    return offsets.abs().nanmean(0).nanmedian(-1, keepdim=True).values


def _well_above(value: torch.Tensor, threshold: torch.Tensor) -> torch.Tensor:
    """A weight that rises from 0 to 1 about the threshold. A step would make rings of its own."""
    return (1 + (threshold / value).square_().square_()).reciprocal_().nan_to_num_(0)
