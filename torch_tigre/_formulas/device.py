"""Runs a formula as one launch of csrc/cuda/formula/formula.cu."""

import math
import struct
from collections.abc import Hashable, Sequence

import numpy as np
import torch

from .._core.constants import as_tensor
from .._nvrtc import launch
from .._nvrtc.sources import Source

FORMULAS: list[Hashable] = []  # each `Formula` adds itself
# Without fused multiply-adds, products that cancel on the host cancel here too.
SOURCE = Source(
    "formula/formula.cu", {"FORMULA": FORMULAS}, options=("--std=c++17", "--fmad=false")
)

_THREADS = 32  # a block. Rows are few and their arithmetic is long, so they are spread thinly.


class Rows:
    """A formula's arguments on a GPU, broadcast to `shape`. An array of one row goes by value."""

    def __init__(
        self,
        formula: Hashable,
        arguments: Sequence[np.ndarray | torch.Tensor],
        shape: tuple[int, ...],
        device: torch.device,
    ) -> None:
        self._constants, self._shape, self._device = {"FORMULA": formula}, shape, device
        self._count = math.prod(shape)
        self._arrays: list[int] = []  # five numbers for each `Array`
        self._numbers: list[float] = []
        self._read = []  # keeps any copies alive until the launch
        for argument in arguments:
            width = argument.shape[-1]
            if isinstance(argument, np.ndarray) and argument.size == width:
                self._arrays += 0, 0, 0, 0, 0
                self._numbers += argument.ravel().tolist()
                continue
            if isinstance(argument, np.ndarray) or argument.dtype != torch.float32:
                argument = as_tensor(argument, device)
            rows = argument.resolve_neg().expand(*shape, width)
            rows = rows.reshape(-1, shape[-1], width) if len(shape) > 2 else rows
            strides = (0, *rows.stride())[-3:]
            self._arrays += rows.data_ptr(), *strides, rows.dtype == torch.float64
            self._numbers += [0.0] * width
            self._read.append(rows)

    def values(
        self, widths: Sequence[int], dtype: torch.dtype, rates: torch.Tensor | None = None
    ) -> list[torch.Tensor]:
        """The results, of these widths. With `rates` for the first inputs, the results' rates."""
        results = [torch.empty(*self._shape, w, dtype=dtype, device=self._device) for w in widths]
        if rates is None:
            self._launch("values", self._count, results, dtype)
        else:
            moving = rates.shape[-1], rates.double().contiguous(), 0
            self._launch("derivatives", self._count, results, dtype, *moving)
        return results

    def gradients(self, by_results: Sequence[torch.Tensor | None], count: int) -> torch.Tensor:
        """(*shape, count): those of the first inputs, from those of the results."""
        given = [by if by is None else by.double().contiguous() for by in by_results]
        total = torch.empty(*self._shape, count, dtype=torch.float64, device=self._device)
        self._launch("derivatives", self._count * count, given, torch.float64, count, 0, total)
        return total

    def _launch(
        self,
        name: str,
        threads: int,
        results: Sequence[torch.Tensor | None],
        dtype: torch.dtype,
        *more: int | torch.Tensor,
    ) -> None:
        if not threads:
            return
        addresses = [0 if result is None else result.data_ptr() for result in results]
        tail = *addresses, self._count, self._shape[-1], dtype == torch.float64
        form = f"{len(self._arrays)}q{len(self._numbers)}d{len(tail)}q"
        call = struct.pack(form, *self._arrays, *self._numbers, *tail)
        arguments = np.frombuffer(call, f"V{len(call)}"), *more
        with torch.cuda.device(self._device.index):
            run = launch.Launcher(self._device.index)
            run(SOURCE, name, -(-threads // _THREADS), (_THREADS,), arguments, self._constants)
