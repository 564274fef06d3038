"""Host data that is no tensor, but slices like an array: an h5py dataset or a zarr array."""

import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from .._core import arrays
from .._core.scan import runs

# The bytes that are read or written at once. In less, a compressed chunk would be unpacked oftener.
_RUN = 128 << 20

Index = tuple[slice, slice, slice]  # items; slices or views; rows
Keep = Callable[[slice], torch.Tensor]


class Stored:
    """Some items of such an array, as (items, slices or views, rows, columns).

    Args:
        array: what the user gave.
        index: its first batch axes. If one more is left, that holds the items.
        lock: held for each access, since two workers may write to one chunk, or to one file.
        order: which of its views each of these is, if they are in another order.
        keep: gives booleans for some slices. What is written outside them is zero.
    """

    def __init__(
        self,
        array: Any,
        index: tuple[int, ...],
        lock: threading.Lock,
        order: np.ndarray | None = None,
        keep: Keep | None = None,
    ) -> None:
        self._array, self._index, self._lock = array, index, lock
        self._order, self._keep = order, keep
        self._has_items = len(array.shape) - len(index) == 4
        self.shape = (1, *array.shape[len(index) :])[-4:]
        self._written = np.zeros(self.shape[:3], bool)
        self.peak = 0.0  # the greatest magnitude that has been read. A NaN counts as infinite.

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: tuple[slice, ...]) -> "Region":
        return Region(self, (*index, slice(0, self.shape[2]))[:3])  # type: ignore[arg-type]

    def read(self, index: Index) -> torch.Tensor:
        if self._order is None:
            values = self._read(index)
        else:
            views = (slice(view, view + 1) for view in self._order[index[1]].tolist())
            values = torch.cat([self._read((index[0], one, index[2])) for one in views], 1)
        if values.is_floating_point():
            peak = float(torch.stack(values.aminmax()).abs().max().nan_to_num(math.inf, math.inf))
            with self._lock:
                self.peak = max(self.peak, peak)
        return values

    def views_of_first(self, views: np.ndarray) -> torch.Tensor:
        """Some whole views of the first item, in the array's own order."""
        first, rows = slice(0, 1), slice(0, self.shape[2])
        return torch.cat([self._read((first, slice(v, v + 1), rows))[0] for v in views.tolist()])

    def so_far(self, index: Index, dtype: torch.dtype) -> torch.Tensor:
        """A new tensor with what this call has written there, and zeros elsewhere."""
        written = torch.from_numpy(self._written[index])[..., None]
        if written.any():
            return self._read(index).to(dtype).masked_fill(~written, 0)
        return torch.zeros((*written.shape[:3], self.shape[3]), dtype=dtype, device="cpu")

    def write(self, index: Index, values: torch.Tensor) -> None:
        if self._keep is not None:
            values = values.masked_fill(~self._keep(index[1]), 0)
        values = values if self._has_items else values[0]
        with self._lock:
            self._array[self._place(index)] = arrays.like(self._array, values)
        self._written[index] = True

    def finish(self, dtype: torch.dtype) -> None:
        """Write zeros wherever no piece has been."""
        whole = tuple(slice(0, count) for count in self.shape[:3])
        for index, _ in self[whole].runs(dtype):
            if not self._written[index].all():
                self.write(index, self.so_far(index, dtype))

    def _read(self, index: Index) -> torch.Tensor:
        with self._lock:
            values = arrays.as_host_tensor(self._array[self._place(index)])
        return values if self._has_items else values[None]

    def _place(self, index: Index) -> tuple[int | slice, ...]:
        return (*self._index, *index[not self._has_items :], slice(None))


class Region(NamedTuple):
    """A block of a `Stored`, which has not been read."""

    data: Stored
    place: Index

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(axis.stop - axis.start for axis in self.place), self.data.shape[3])

    def runs(self, dtype: torch.dtype) -> Iterator[tuple[Index, tuple[slice, slice]]]:
        """Runs of its items, or of one item's images: each one's place in the data, and in this."""
        (items, images, rows), (count, length, *image) = self.place, self.shape
        step = max(1, _RUN // (dtype.itemsize * math.prod(image)))
        for some in runs(count, max(1, step // length)):
            for run in runs(length, step):
                yield (_moved(some, items.start), _moved(run, images.start), rows), (some, run)


def _moved(run: slice, by: int) -> slice:
    return slice(run.start + by, run.stop + by)
