"""Reads the chosen views in pieces, bins them, and mends their dead pixels."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from ..._core.arrays import as_computed, numpy_view
from .scanner import Scanner

_PIECE_BYTES = 2**27  # of the data, at one time
_READ_PIXELS = 2**27  # in all, unless that would be too few views
_BINNED_PIXELS = 2**23  # in all: every step of the fit passes over them
_ROWS, _COLUMNS = 64, 1024  # at most, after binning


class Sample(NamedTuple):
    """Binned views, with the views last so that resampling the panel moves whole runs of memory."""

    values: torch.Tensor  # (rows, columns, views), in float32
    rows: np.ndarray  # the centres of the bins, in the panel's pixels
    columns: np.ndarray
    width: int  # of a bin, in the panel's columns

    def narrowed(self, most: int) -> "Sample":
        """The same views, binned further to at most so many columns."""
        factor = math.ceil(len(self.columns) / most)
        if factor == 1:
            return self
        end = len(self.columns) // factor * factor
        values = self.values[:, :end].unflatten(1, (-1, factor)).mean(2)
        return Sample(values, self.rows, _centres(self.columns, factor), self.width * factor)

    def object_rows(self) -> tuple[int, int]:
        """The first and the last binned row that hold a twentieth of the strongest contrast."""
        values = self.narrowed(64).values
        values = values - values.mean(1, keepdim=True)
        # Noise is independent between neighbouring columns, so it drops out of their product.
        power = (values[:, 1:] * values[:, :-1]).mean((1, 2)).cpu().numpy()
        rows = np.flatnonzero(power >= power.max() / 20**2)
        return (int(rows[0]), int(rows[-1])) if len(rows) else (0, len(power) - 1)


def affordable_views(nv: int, nu: int) -> int:
    """How many views to read. With fewer than 64, the gaps across a wide fan would be too wide."""
    binned = min(nv, _ROWS) * min(nu, _COLUMNS)
    return max(64, min(_READ_PIXELS // (nv * nu), _BINNED_PIXELS // binned, 1024))


def read_sample(y: Any, views: np.ndarray, scanner: Scanner) -> Sample:
    """These views of `y` in this order, each moved back by the drift of its panel."""
    count, nv, nu = scanner.shape
    # Dead pixels are sought in nine views from all round the scan, between which the object moves.
    spread = np.argsort(scanner.angles)[(np.arange(9) * 2 + 1) * count // 18]
    height, width = math.ceil(nv / _ROWS), math.ceil(nu / _COLUMNS)
    pixels = _PIECE_BYTES // max(4, getattr(getattr(y, "dtype", None), "itemsize", 4))
    end = nv // height * height
    rows_at_once = min(end, max(1, pixels // (nu * height)) * height)
    views_at_once = max(1, pixels // (rows_at_once * nu))
    rising, pieces = np.union1d(views, spread), []
    for first in range(0, len(rising), views_at_once):
        some = rising[first : first + views_at_once]
        bands = [slice(row, min(row + rows_at_once, end)) for row in range(0, end, rows_at_once)]
        pieces.append(torch.cat([_binned(_read(y, some, b), height, width) for b in bands], 1))
    values = torch.cat(pieces)
    if (missing := ~values.isfinite()).any():
        values = _interpolated(values, missing)
    wanted, others = (
        values[torch.as_tensor(np.searchsorted(rising, some), device=values.device)]
        for some in (views, spread)
    )
    values = _interpolated(wanted, _dead_pixels(others))
    if scanner.drift.any():
        values = _shifted(values, scanner.drift[views] / (height, width))
    # Any unit of attenuation then keeps sums of squares well within the range of float32.
    values = values - values.mean((1, 2), keepdim=True)
    values /= values.abs().max().clamp(min=1e-30)
    rows, columns = _centres(np.arange(nv), height), _centres(np.arange(nu), width)
    return Sample(values.permute(1, 2, 0).contiguous(), rows, columns, width)


def _centres(positions: np.ndarray, factor: int) -> np.ndarray:
    return positions[: len(positions) // factor * factor].reshape(-1, factor).mean(1)


def _read(y: Any, views: np.ndarray, rows: slice) -> torch.Tensor:
    is_run = views[-1] - views[0] == len(views) - 1  # which an array can give without a copy
    piece = y[slice(int(views[0]), int(views[-1]) + 1) if is_run else views, rows]
    if isinstance(piece, np.ndarray):
        piece = numpy_view(piece)
    elif not isinstance(piece, torch.Tensor):
        piece = torch.from_dlpack(piece)
    if piece.is_complex():
        raise TypeError(f"y must be real line integrals; got {piece.dtype}. Pass its real part.")
    return as_computed(piece.detach())


def _binned(piece: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """The mean of the finite values in each bin, or NaN if it has none."""

    def means(values: torch.Tensor) -> torch.Tensor:
        values = values.unflatten(1, (-1, height)).mean(2)
        return values[..., : values.shape[2] // width * width].unflatten(2, (-1, width)).mean(3)

    result = means(piece)
    if not result.isfinite().all():
        result = means(piece.nan_to_num(0, 0, 0)) / means(piece.isfinite().to(piece.dtype))
    return result.float()


def _dead_pixels(values: torch.Tensor) -> torch.Tensor:
    """(1, rows, columns): the bins that are wrong in most of these views, by 1% of the contrast."""
    ranked = F.pad(values, (3, 3), mode="reflect").unfold(2, 7, 1).sort(3).values
    median, spread = ranked[..., 3], ranked[..., 4] - ranked[..., 2]
    # The tip of a sharp cusp in the object stands out from the median of seven by twice the spread
    # of the middle three. A dead pixel does by more, and unlike noise and details it stays there.
    excess = ((values - median).abs() - 2.5 * spread).sort(0).values[len(values) // 2]
    contrast = (median.amax((1, 2)) - median.amin((1, 2))).mean()
    return (excess > contrast / 100)[None]


def _interpolated(values: torch.Tensor, bad: torch.Tensor) -> torch.Tensor:
    """Bad values are replaced from the nearest good ones in their row, or by 0 if it has none."""
    count = values.shape[2]
    column = torch.arange(count, device=values.device)
    left = torch.where(bad, -1, column).cummax(2).values
    right = torch.where(bad, count, column).flip(2).cummin(2).values.flip(2)
    left, right = torch.where(left < 0, right, left), torch.where(right == count, left, right)
    share = (column - left) / (right - left).clamp(min=1)
    ends = [values.gather(2, end.clamp(0, count - 1).expand_as(values)) for end in (left, right)]
    return torch.lerp(ends[0], ends[1], share).nan_to_num(0, 0, 0)


def _shifted(values: torch.Tensor, drift: np.ndarray) -> torch.Tensor:
    """What a panel that kept its mean place would have seen, continued by its edges."""
    for axis in 1, 2:
        count, shape = values.shape[axis], [len(values), 1, 1]
        shape[axis] = count
        wanted = np.clip(np.arange(count) - drift[:, axis - 1, None], 0, count - 1).reshape(shape)
        place = torch.as_tensor(wanted, device=values.device)
        ends = [values.gather(axis, p.long().expand_as(values)) for p in (place, place.ceil())]
        values = torch.lerp(ends[0], ends[1], place.frac().float())
    return values
