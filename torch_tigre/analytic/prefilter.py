"""The linear map from projections to what FDK backprojects, and its transpose."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch

from ..backends.constants import Constant
from ..scan.core import Scan
from . import filters
from .weights import Weights, fdk_weights

_CHUNK_FLOOR = 8 << 20  # bytes of padded rows that a chunk may always take
_SWITCHES = {"None": None, "True": True, "False": False}


class Prefilter(NamedTuple):
    """Weights, then the ramp. Without a window it weights only, for a caller with its own."""

    window: str | None
    cutoff: float
    parker: bool | None
    wang: bool | None

    @property
    def name(self) -> str:
        """Its name as an operator. Exported graphs store it."""
        return ":".join(map(str, ("prefilter", *self)))

    @staticmethod
    @functools.lru_cache(maxsize=64)
    def named(name: str) -> "Prefilter":
        _, window, cutoff, parker, wang = name.split(":")
        return Prefilter(
            None if window == "None" else window, float(cutoff), _SWITCHES[parker], _SWITCHES[wang]
        )

    def weights(self, scan: Scan) -> Weights:
        return scan.derived(fdk_weights, self.parker, self.wang)

    def backprojection(self, scan: Scan) -> Scan:
        """The scan that filtered rows belong to."""
        return scan.derived(_backprojection, self.parker, self.wang) or scan

    def output_shape(self, scan: Scan) -> tuple[int, ...]:
        width = self.weights(scan).width if self.window else scan.panel_shape[1]
        return (*scan.projection_shape[:2], width)

    def run(self, scan: Scan, transposed: bool, source: torch.Tensor, target: torch.Tensor) -> None:
        """Fill `target`, a chunk of views at a time. Both are (batch, views, nv, width)."""
        weights = self.weights(scan)
        factors = [constant.like(source) for constant in weights[:4]]
        length = filters.padded_length(weights.width)
        if self.window:
            spectrum = _spectrum(self.window, self.cutoff, length).like(source)
        for views in chunks(source, length):
            by_column, by_row, *squares = (f[views] if len(f) > 1 else f for f in factors)
            weight = (squares[0] + squares[1]).rsqrt_() * by_row * by_column
            rows, result = source[:, views], target[:, views]
            if not self.window:
                torch.mul(rows, weight, out=result)
            elif transposed:
                rows = filters.convolve(rows, spectrum, -weights.before, result.shape[-1])
                torch.mul(rows, weight, out=result)
            else:
                result.copy_(
                    filters.convolve(rows * weight, spectrum, weights.before, weights.width)
                )


def chunks(projections: torch.Tensor, length: int) -> Iterator[slice]:
    """Slices of views whose FFT, at several buffers of padded rows, fits in a fifth of the data."""
    views, nu = projections.shape[-3], projections.shape[-1]
    size = projections.numel() * projections.element_size()
    step = max(1, max(_CHUNK_FLOOR, size // 25) // max(1, size // (views * nu) * length))
    return (slice(first, first + step) for first in range(0, views, step))


@functools.lru_cache(maxsize=32)
def _spectrum(window: str, cutoff: float, length: int) -> Constant:
    return Constant(filters.response(window, cutoff, length, torch.device("cpu")).numpy())


def _backprojection(scan: Scan, parker: bool | None, wang: bool | None) -> Scan | None:
    """None stands for the scan itself, which must not hold a reference to itself."""
    weights = scan.derived(fdk_weights, parker, wang)
    extended = scan.with_table(weights.table, (scan.panel_shape[0], weights.width))
    return None if extended is scan else extended
