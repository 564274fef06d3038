"""Runs a formula as one launch of csrc/cuda/formula/formula.cu."""

import math
import struct
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from .._compat.torch_internals import on_device
from .._core.constants import as_tensor
from .._nvrtc import launch
from .._nvrtc.sources import Source

FORMULAS: list[Hashable] = []  # each `Formula` adds itself
# Without fused multiply-adds, products that cancel on the host cancel here too.
SOURCE = Source(
    "formula/formula.cu", {"FORMULA": FORMULAS}, options=("--std=c++17", "--fmad=false")
)

_READ = (torch.float32, torch.float64)
_THREADS = 32  # a block. Rows are few and their arithmetic is long, so they are spread thinly.


class Rows:
    """A formula's arguments on a GPU, broadcast to `shape`. An array of one row goes by value."""

    def __init__(
        self,
        formula: Any,
        arguments: Sequence[Any],
        shape: tuple[int, ...],
        device: torch.device,
    ) -> None:
        self._formula, self._arguments = formula, arguments
        self._shape, self._device, self._count = shape, device, math.prod(shape)
        self._arrays: list[int] = []  # five numbers for each `Array`
        self._numbers: list[float] = []
        self._copies = []  # which must live until the launch
        for argument, width in zip(arguments, formula.widths, strict=True):
            if type(argument) is np.ndarray and argument.size == width:
                argument = argument.ravel().tolist()
            if isinstance(argument, (tuple, list)):
                self._arrays += 0, 0, 0, 0, 0
                self._numbers += argument
                continue
            rows = argument
            if isinstance(rows, np.ndarray) or rows.dtype not in _READ or rows.device != device:
                rows = as_tensor(rows, device)
            if rows.shape[:-1] != shape:
                rows = rows.expand(*shape, width)
            if len(shape) > 2:
                rows = rows.reshape(math.prod(shape[:-1]), shape[-1], width)
            self._arrays += rows.data_ptr(), *(0, *rows.stride())[-3:], rows.dtype == torch.float64
            self._numbers += (0.0,) * width
            self._copies.append(rows)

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

    def gradients(
        self,
        by_results: Sequence[torch.Tensor | None],
        count: int,
        dtype: torch.dtype = torch.float64,
    ) -> torch.Tensor:
        """(*shape, count): those of the first inputs, from those of the results."""
        given = [by if by is None else by.double().contiguous() for by in by_results]
        total = torch.empty(*self._shape, count, dtype=dtype, device=self._device)
        self._launch("derivatives", self._count * count, given, dtype, count, 0, total.data_ptr())
        return total

    def gradients_of(
        self, places: Sequence[int], by_results: Sequence[torch.Tensor | None]
    ) -> list[torch.Tensor]:
        """Those of the arguments at `places`, as a backward pass returns them.

        Autograd sums each over the axes that it was broadcast along, and converts its type.
        """
        widths, first = self._formula.widths, self._arguments[0]
        if places == [0] and first.shape[:-1] == self._shape and first.dtype in _READ:
            return [
                self.gradients(by_results, widths[0], first.dtype)
            ]  # which leaves it nothing to do
        total = self.gradients(by_results, sum(widths[: places[-1] + 1]))
        return [total.narrow(-1, sum(widths[:place]), widths[place]) for place in places]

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
        with on_device(self._device.index):
            run = launch.Launcher(self._device.index)
            run(
                SOURCE,
                name,
                -(-threads // _THREADS),
                (_THREADS,),
                arguments,
                {"FORMULA": self._formula},
            )
