"""Runs a formula in NumPy.

Derivatives come from a complex step (Squire and Trapp, SIAM Review 40, 1998): an input is given a
tiny imaginary part, and each output's imaginary part is then its derivative, times that. Nothing is
subtracted, so this is exact to rounding.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from .._core.algebra import Number
from .symbols import Function

_STEP = 1e-60  # its square is lost beside any length, and its product with one does not underflow
ROWS = 1 << 13  # at a time, so that a formula's temporaries stay in the processor's cache


class Rows:
    """A formula's arguments, broadcast to `shape`, with a row for each view of each scan."""

    def __init__(
        self, function: Function, arguments: Sequence[np.ndarray], shape: tuple[int, ...]
    ) -> None:
        self._function, self.shape, self._count = function, shape, math.prod(shape)
        self._arguments = [
            a.reshape(-1)
            if a.size == a.shape[-1]
            else np.broadcast_to(a, (*shape, a.shape[-1])).reshape(self._count, a.shape[-1])
            for a in arguments
        ]

    def runs(self) -> Iterator[slice]:
        return (slice(first, first + ROWS) for first in range(0, self._count, ROWS))

    def arguments(self, rows: slice) -> list[np.ndarray]:
        """Each is (rows, width), or (width,) if all the rows share it."""
        return [a if a.ndim == 1 else a[rows] for a in self._arguments]

    def _outputs(self, rows: slice, rates: Sequence[Number] = ()) -> list[Number]:
        """Every output for some rows, with the first inputs moving at `rates`."""
        inputs = [list(argument.T) for argument in self.arguments(rows)]
        places = ((argument, i) for argument in inputs for i in range(len(argument)))
        for (argument, i), rate in zip(places, rates, strict=False):
            argument[i] = argument[i] + 1j * _STEP * rate
        with np.errstate(all="ignore"):
            return list(itertools.chain(*self._function(*inputs)))

    def values(self, widths: Sequence[int], rates: np.ndarray | None = None) -> list[np.ndarray]:
        """The results, of these widths. With `rates` for the first inputs, the results' rates."""
        results = [np.empty((self._count, width)) for width in widths]
        columns = [column for result in results for column in result.T]
        for rows in self.runs():
            moving = () if rates is None else rates.reshape(self._count, -1)[rows].T
            for column, output in zip(columns, self._outputs(rows, list(moving)), strict=True):
                column[rows] = output if rates is None else output.imag / _STEP
        return [result.reshape(*self.shape, result.shape[-1]) for result in results]

    def gradients(self, by_outputs: Sequence[np.ndarray | None], count: int) -> np.ndarray:
        """(*shape, count): those of the first inputs, from one of `shape` for each output."""
        total = np.zeros((count, self._count))
        factors = [None if by is None else by.reshape(-1) for by in by_outputs]
        outputs = self._outputs(slice(None), list(np.eye(count)[:, :, None]))
        for by, output in zip(factors, outputs, strict=True):
            if by is not None and np.iscomplexobj(output):
                total += by * output.imag
        return np.ascontiguousarray(total.T / _STEP).reshape(*self.shape, count)
