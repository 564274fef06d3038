"""The linear map from one fixed scan's projections to what FDK backprojects, and its transpose."""

import functools
import itertools
import math
import sys
from typing import Any, NamedTuple

import numpy as np
import torch

from .._core.constants import Constant
from .._core.scan import Part, Scan
from . import filters
from .panel import product
from .weights import Weights, fdk_weights

CHUNK_FLOOR = 32 << 20  # bytes that a chunk may take, however small the data
_SMALL = 1 << 16  # this many weights are sooner sent to a GPU than computed there


class Prefilter(NamedTuple):
    """Weights, then the ramp. Without a window it weights only, for a caller with its own.

    With `views`, a first and an end, it takes those alone, and weights them as the whole scan does.
    """

    window: str | None
    cutoff: float
    parker: bool | None
    wang: bool | None
    views: tuple[int, ...] = ()

    def weights(self, scan: Scan) -> Weights:
        return scan.derived(_weights, self.parker, self.wang, self.views)

    def backprojection(self, scan: Scan) -> Scan:
        """The scan that filtered rows belong to."""
        return scan.derived(_backprojection, self.parker, self.wang, self.views) or scan

    def output_shape(self, scan: Scan) -> tuple[int, ...]:
        width = self.weights(scan).width if self.window else scan.panel_shape[1]
        return (*input_shape(scan, self.views)[:2], width)

    def workspace(self, scan: Scan, items: int, views: int, lines: int) -> list[int]:
        """Bounds on the tensors that `run` holds at once for a part with `lines` rows in all."""
        (nv, nu), width = scan.panel_shape, self.weights(scan).width
        length = filters.padded_length(width)
        copy = items * max(lines * nu // 2, 2 * nv * length)  # a chunk, padded
        tables = 2 * (views * nu + lines) + 2 * length + width
        return [*[copy] * 3, *[copy // (2 * items)] * 3, tables]  # the third copy is cuFFT's

    def run(
        self,
        scan: Scan,
        transposed: bool,
        source: torch.Tensor,
        target: torch.Tensor,
        part: Part | None = None,
    ) -> None:
        """Fill `target`, a chunk of views at a time. Both are (..., views, rows, width)."""
        weights = self.weights(scan)
        if part:
            factors = Constant(*_of_part(weights.factors, part)).parts_like(source)
            budget = (target if transposed else source).nbytes
        else:
            whole_factors = scan.derived(factors_of, self.parker, self.wang, self.views)
            factors = whole_factors.parts_like(source)
            budget = budget_for(scan, source, 1 if transposed else 2)
        bend = None if weights.bend is None else weights.bend.item()
        panel = slice(weights.before, weights.before + scan.panel_shape[1])
        ramp = Ramp(self.window, self.cutoff, weights.width, panel, bend)
        ramp.run(transposed, source, target, factors, budget)


class Ramp(NamedTuple):
    """Weights for the columns `panel` of a row that is `width` long, and then any window's ramp."""

    window: str | None
    cutoff: float
    width: int
    panel: slice
    bend: float | None

    def run(
        self,
        transposed: bool,
        source: torch.Tensor,
        target: torch.Tensor,
        factors: list[torch.Tensor],
        budget: int = sys.maxsize,
    ) -> None:
        """Fill `target`, in chunks of views whose FFTs take up to `budget` bytes."""
        same = product(*factors) if all(f.shape[0] == 1 for f in factors) else None
        if self.window:
            shaping = _shaping(self.window, self.cutoff, self.width, self.bend)
            spectrum, *gain = shaping.parts_like(source)
            spectrum = torch.view_as_complex(spectrum)
        length, panel, whole = filters.padded_length(self.width), self.panel, slice(self.width)

        for views in chunks_of(source, length, budget):
            pairs = 2 - (views.stop - views.start) % 2, -1
            rows, result = _paired(source, views, pairs[0]), _paired(target, views, pairs[0])
            weight = same
            if weight is None:
                weight = product(
                    *(f[views].unflatten(0, pairs) if len(f) > 1 else f for f in factors)
                )
            if not self.window:
                torch.mul(rows, weight, out=result)
                continue
            # The filter is real, so one complex FFT serves two views.
            line = rows.new_zeros(*rows.shape[:-4], *rows.shape[-3:-1], length, 2)
            if transposed:
                _scaled(rows, gain, _unpaired(line, whole, pairs[0]))
            else:
                torch.mul(rows, weight, out=_unpaired(line, panel, pairs[0]))
            line = torch.fft.fft(torch.view_as_complex(line)).mul_(spectrum)
            line = torch.view_as_real(torch.fft.ifft(line, norm="forward"))
            if transposed:
                torch.mul(_unpaired(line, panel, pairs[0]), weight, out=result)
            else:
                _scaled(_unpaired(line, whole, pairs[0]), gain, result)
            del line


def input_shape(scan: Scan, views: tuple[int, ...]) -> tuple[int, ...]:
    return (views[1] - views[0], *scan.panel_shape) if views else scan.projection_shape


def budget_for(scan: Scan, projections: torch.Tensor, volumes: int) -> int:
    """Bytes for FFTs: a fifth of the projections' plus `volumes` times the volumes'.

    Going forward, the room for the result is free as well.
    """
    item = projections.numel() // math.prod(projections.shape[-3:]) * projections.element_size()
    rays = int(projections.shape[-3]) * math.prod(scan.panel_shape)
    return max(CHUNK_FLOOR, item * (rays // 5 + volumes * math.prod(scan.volume_shape)))


def chunks_of(projections: torch.Tensor, length: int, budget: int) -> list[slice]:
    """Slices of views, all even but for a last single view. Two padded copies of one fit."""
    views, _, width = map(int, projections.shape[-3:])
    padded = projections.numel() // (views * width) * length * projections.element_size()
    count = -(-(views // 2) // max(1, budget // (4 * padded)))
    ends = [2 * (views // 2 * i // count) for i in range(1, count + 1)] + [views] * (views % 2)
    return [slice(*pair) for pair in itertools.pairwise([0, *ends])]


def _paired(projections: torch.Tensor, views: slice, parts: int) -> torch.Tensor:
    """Some views of (..., views, nv, nu), as (..., parts, views, nv, nu)."""
    *batch, count, nv, nu = projections.shape
    some = projections if views == slice(0, count) else projections[..., views, :, :]
    return some.view(*batch, parts, -1, nv, nu)


def _unpaired(line: torch.Tensor, columns: slice, parts: int) -> torch.Tensor:
    """(..., views, nv, length, 2) as (..., parts, views, nv, columns)."""
    return line[..., columns, :parts].movedim(-1, -4)


def _scaled(source: torch.Tensor, gain: list[torch.Tensor], target: torch.Tensor) -> torch.Tensor:
    return torch.mul(source, gain[0], out=target) if gain else target.copy_(source)


def _weights(scan: Scan, parker: bool | None, wang: bool | None, views: tuple[int, ...]) -> Weights:
    weights = scan.derived(fdk_weights, parker, wang)
    if not views:
        return weights
    part = scan.whole._replace(views=slice(*views))
    return weights._replace(
        factors=_of_part(weights.factors, part), vectors=weights.vectors[part.views]
    )


def _of_part(factors: list[np.ndarray], part: Part) -> list[np.ndarray]:
    factors = [f[part.views] if len(f) > 1 else f for f in factors]
    return [f[:, part.rows] if f.shape[1] > 1 else f for f in factors]


def factors_of(scan: Scan, *settings: Any) -> Constant:
    """Those of a fixed scan's weights, for a `Prefilter`'s last three fields."""
    factors = scan.derived(_weights, *settings).factors
    return Constant(*([product(*factors)] if np.broadcast(*factors).size <= _SMALL else factors))


@functools.lru_cache(maxsize=32)  # each is as long as a few rows
def _shaping(window: str, cutoff: float, width: int, bend: float | None) -> Constant:
    """The spectrum as (length, 2): complex, over all frequencies, and with the inverse transform's
    scale. For a curved panel, the gain of each column follows it.
    """
    length, gain = filters.padded_length(width), []
    response = filters.response(window, cutoff, length, torch.device("cpu"))
    if bend is not None:
        step = response.new_tensor(bend)
        response, gain = (
            filters.for_arc(response, step, width),
            [filters.arc_gain(step, width, (width - 1) / 2).numpy()],
        )
    half = response.numpy() / length
    return Constant(np.outer(np.r_[half, half[-2:0:-1]], [1, 0]), *gain)


def _backprojection(scan: Scan, *settings: Any) -> Scan | None:
    """None stands for the scan itself, which must not hold a reference to itself."""
    weights = scan.derived(_weights, *settings)
    if weights.vectors is scan.vectors and weights.layout == scan.layout:
        return None
    extended = Scan.fixed(weights.layout, weights.vectors)
    return None if extended is scan else extended
