"""`fdk` a slab at a time, for a caller that can hold neither all the views nor the whole volume."""

from collections.abc import Callable, Iterator

import torch

from .. import _backends
from .._analytic.prefilter import Prefilter
from .._analytic.rows import filter_rows
from .._core.scan import Part, Scan
from .._execution import Operator
from .._execution.plan import Job, Slab
from .._models import FDK
from ..errors import warn
from . import helical
from .filtering import Filtering

_FOR_PADDING = 4  # A padded row is up to 2.2 times as long, and its FFT is padded in turn.


class SlabwiseFdk:
    """The pieces of one fixed scan's FDK, with a named filter. Together they are `fdk`'s result.

    The device must be current.

    Attributes:
        least_memory: the bytes that one slice and one view take.
        rows: after `plan`, the band of the panel that the volume needs.
        pieces: after `plan`, how many times `slabs` calls `read`.
    """

    def __init__(self, scan: Scan, how: Filtering, device: torch.device) -> None:
        if helical.has_helix(scan):
            raise ValueError(
                "A scan that is reconstructed a slab at a time must be a circle; got a helix. Use "
                "an iterative method, or torch_tigre.fdk in Python."
            )
        assert isinstance(how.window, str)
        self._scan, self._how, self._device = scan, how, device
        self._prefilter = Prefilter(how.window, how.cutoff, *how.switches)
        self._job = Job(scan, Operator.of(FDK, self._prefilter), 1, torch.float32, device)
        self._share = _FOR_PADDING if how.pad else 1
        self.least_memory = self._share * self._job.memory(1, 1, scan.panel_shape[0])
        self._slabs: list[Slab] = []

    def plan(self, max_memory: int) -> None:
        """Cut the work into pieces that take up to so many bytes, at least `least_memory`."""
        self._slabs = self._job.slabs(max_memory // self._share)
        bands = [part.rows for slab in self._slabs for part in slab.parts] or [slice(0, 1)]
        self.rows = slice(min(rows.start for rows in bands), max(rows.stop for rows in bands))
        self.pieces = sum(len(slab.parts) for slab in self._slabs)

    def slabs(self, read: Callable[[slice, slice], torch.Tensor]) -> Iterator[torch.Tensor]:
        """The volume in order of z, as new tensors on the device.

        `read(views, rows)` gives those line integrals, on that device.
        """
        for message in self._prefilter.weights(self._scan).warnings:
            warn(message)
        (nz, ny, nx), done = self._scan.volume_shape, 0
        unseen = torch.zeros((), dtype=torch.float32, device=self._device).expand(nz, ny, nx)
        for slab in self._slabs:
            if done < slab.slices.start:
                yield unseen[done : slab.slices.start]
            yield self._slab(slab, read)
            done = slab.slices.stop
        if done < nz:
            yield unseen[done:]

    def _slab(self, slab: Slab, read: Callable[[slice, slice], torch.Tensor]) -> torch.Tensor:
        shape = 1, slab.slices.stop - slab.slices.start, *self._scan.volume_shape[1:]
        total = torch.zeros(shape, dtype=torch.float32, device=self._device)
        more = torch.empty_like(total)
        for part in slab.parts:
            self._backproject(part, read(part.views, part.rows)[None].contiguous(), more)
            total.add_(more)
        return total[0]

    def _backproject(self, part: Part, band: torch.Tensor, target: torch.Tensor) -> None:
        if not self._how.pad:
            return self._job.compute(part, True, band, target)
        weighted, weights = torch.empty_like(band), self._prefilter.weights(self._scan)
        self._prefilter._replace(window=None).run(self._scan, False, band, weighted, part)
        rows = filter_rows(self._scan, weighted, weights, self._how.window, self._how.cutoff, band)
        _backends.run(self._job.scan, FDK, True, rows.contiguous(), target, part)
