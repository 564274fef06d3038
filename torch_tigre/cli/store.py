"""Keeps a scan's line integrals between reading them by views and using them by rows."""

import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .memory import Memory, in_words


class Store:
    """A band of rows of all the views: on the device, on the host, or else in a temporary file.

    It is indexed by `[views, rows]`, with the rows of the whole panel, and gives tensors on the
    device. The file has no name, so it goes when the process does.
    """

    def __init__(self, shape: tuple[int, ...], rows: slice, memory: Memory, folder: Path) -> None:
        self.shape, self.rows, self.device, self._run = shape, rows, memory.device, memory.run
        self._band = shape[0], rows.stop - rows.start, shape[2]
        self._tensor: torch.Tensor | None = None
        self._file: Any = None
        if (home := memory.home_of(self._band)) is not None:
            self._tensor = torch.empty(self._band, dtype=torch.float32, device=home)
            return
        size, free = 4 * math.prod(self._band), shutil.disk_usage(folder).free
        if size > free:
            raise OSError(
                f"The line integrals need a temporary file of {in_words(size)} in {folder}, and "
                f"{in_words(free)} is free. Choose another folder, --bin or --slices."
            )
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def close(self) -> None:
        self._tensor = None
        if self._file is not None:
            self._file.close()

    def __getitem__(self, index: tuple[Any, slice]) -> torch.Tensor:
        views, rows = index[0], self._within_band(index[1])
        if self._tensor is not None:
            return self._tensor[views, rows].to(self.device)
        views = np.arange(self.shape[0])[views]
        shape = len(views), rows.stop - rows.start, self.shape[2]
        result = torch.empty(shape, dtype=torch.float32, device=self.device)
        step = max(1, self._run // (4 * math.prod(shape[1:])))
        for first in range(0, len(views), step):
            run = np.empty((len(views[first : first + step]), *shape[1:]), np.float32)
            for view, band in zip(views[first:], run, strict=False):
                self._seek(view, rows).readinto(band)
            result[first : first + step] = torch.from_numpy(run)
        return result

    def __setitem__(self, index: tuple[slice, slice], values: torch.Tensor) -> None:
        views, rows = index[0], self._within_band(index[1])
        if self._tensor is not None:
            self._tensor[views, rows] = values
            return
        bands = values.contiguous().numpy(force=True)
        for view, band in zip(range(self.shape[0])[views], bands, strict=True):
            self._seek(view, rows).write(band)

    def _within_band(self, rows: slice) -> slice:
        first, end, _ = rows.indices(self.shape[1])
        assert self.rows.start <= first < end <= self.rows.stop
        return slice(first - self.rows.start, end - self.rows.start)

    def _seek(self, view: int, rows: slice) -> Any:
        self._file.seek(4 * (int(view) * self._band[1] + rows.start) * self.shape[2])
        return self._file
