"""Cuts a call into pieces that fit into a number of bytes.

A piece is a slab of slices and the band of rows that see it in a run of views, for some items of
the batch. The pieces of a slab follow one another, so the volume travels once.
"""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from .. import _backends
from .._analytic.prefilter import Prefilter
from .._backends import cpu, cuda, tables
from .._backends.cuda import generic, planar
from .._backends.cuda.call import Size
from .._core.scan import Part, Scan, runs
from .._nvrtc import launch
from . import bands, placement
from .operator import Operator
from .shares import Share

_FOR_SLABS = 0.8  # of the memory. Thin slabs cost most, as neighbours share rows.
_WARP = 32  # slices that the kernels take together
_ENOUGH = 256 << 20  # bytes in a band, beyond which there would be less overlap and no gain


class Slab(NamedTuple):
    items: slice
    slices: slice
    parts: list[Part]


class Job:
    """A model on `batch` items and the current device, with or without FDK's prefilter before it.

    An operator and its transpose get the same pieces, so a backward pass fits if the forward did.
    """

    def __init__(
        self,
        scan: Scan,
        operator: Operator,
        batch: int,
        dtype: torch.dtype,
        device: torch.device,
        for_poses: bool = False,
    ) -> None:
        assert operator.model is not None
        assert operator.prefilter is None or isinstance(operator.prefilter, Prefilter)
        self.given, self.model, self.prefilter = scan, operator.model, operator.prefilter
        self.scan = self.prefilter.backprojection(scan) if self.prefilter else scan
        self.band_shape: tuple[int, ...] = self.scan.projection_shape  # of all the bands together
        self.batch, self.dtype, self.device, self.for_poses = batch, dtype, device, for_poses
        self.shared = launch.limits(device.index).shared if device.type == "cuda" else 0
        self.family: cuda.Family | None = None  # also on the CPU, and for the poses' gradient
        if device.type == "cuda" and not for_poses:
            self.family = cuda.family_of(self.scan, self.model, dtype, self.shared)

    def compute(
        self, part: Part, to_volume: bool, source: torch.Tensor, target: torch.Tensor
    ) -> None:
        if self.prefilter is None:
            return _backends.run(self.scan, self.model, to_volume, source, target, part)
        rows = source.new_empty(len(source), *part.counts[1:], self.scan.panel_shape[1])
        if to_volume:
            self.prefilter.run(self.given, False, source, rows, part)
            _backends.run(self.scan, self.model, True, rows, target, part)
        else:
            _backends.run(self.scan, self.model, False, source, rows, part)
            self.prefilter.run(self.given, True, rows, target, part)

    def memory(self, items: int, slices: int, lines: int) -> int:
        """A bound on the bytes held at once, for bands of `lines` rows over all their views."""
        (_, ny, nx), (nv, _) = self.scan.volume_shape, self.scan.panel_shape
        views = min(lines, max(self.scan.views, nv))  # so the least cap is the same for any share
        slab, band = items * slices * ny * nx, items * lines * self.given.panel_shape[1]
        # Two of each, so that one travels while the other is in use.
        held = [slab, slab, band, band, views * tables.POSE, views * tables.PENCIL]
        if self.prefilter:
            band = items * lines * self.scan.panel_shape[1]
            held += [band, *self.prefilter.workspace(self.given, items, views, lines)]
        size = Size(items, slices, ny, nx, band)
        if not self.for_poses:  # going back, there is one more slab to add from
            others = [self._workspace(False, size), [slab, *self._workspace(True, size)]]
        elif self.device.type == "cuda":
            others = [generic.gradient_workspace(self.model, views, size)]
        else:
            others = [cpu.gradient_workspace(views)]
        return max(sum(allocated(n * self.dtype.itemsize) for n in held + o) for o in others)

    def _workspace(self, to_volume: bool, size: Size) -> list[int]:
        if self.device.type != "cuda":
            return cpu.workspace(size.slab, size.band)
        return cuda.workspace(self.scan, self.model, self.dtype, self.shared, to_volume, size)

    @property
    def whole(self) -> Share:
        return Share.whole(self.batch, self.scan.volume_shape[0], self.band_shape[0])

    @property
    def least_memory(self) -> int:
        """For one slice and one view."""
        return self.memory(1, 1, self.scan.panel_shape[0])

    def slabs(
        self, max_memory: int | None, share: Share | None = None, workers: int = 1
    ) -> list[Slab]:
        """Those of a share that some ray sees. So many workers divide this device's memory."""
        limit, share = self.limit(max_memory, workers), share or self.whole
        batch, nz, views = (axis.stop - axis.start for axis in share)
        if not batch * nz * views:
            return []
        (_, ny, nx), (_, nv, nu) = self.scan.volume_shape, self.band_shape
        enough = _ENOUGH // self.dtype.itemsize
        items = _most(
            min(batch, enough // (nz * ny * nx + views * nv * nu)),
            lambda n: self.memory(n, nz, views * nv) <= limit,
        )
        thickest = _most(
            nz,
            lambda n: self.memory(items, n, nv) <= (limit if items > 1 else _FOR_SLABS * limit),
        )
        step = _WARP if _WARP <= thickest < nz else 1
        count = math.ceil(nz / (thickest // step * step))
        thickness = math.ceil(nz / (count * step)) * step
        lines = _most(
            min(views * nv, max(nv, enough // (items * nu))),
            lambda n: self.memory(items, thickness, n) <= limit,
        )
        cuts = [
            (slices, self._parts(slices, share.views, lines))
            for slices in runs(nz, thickness, share.slices.start)
        ]
        groups = runs(batch, items, share.items.start)
        return [Slab(group, *cut) for group in groups for cut in cuts if cut[1]]

    def _parts(self, slices: slice, views: slice, lines: int) -> list[Part]:
        if self.family is planar:  # its kernels take a row for each slice
            first, end = (np.full(self.scan.views, n) for n in (slices.start, slices.stop))
        else:
            first, end = bands.rows_seen(self.scan, self.model, slices)
        end[: views.start] = end[views.stop :] = 0
        return list(bands.parts(slices, first, end, lines))

    def limit(self, max_memory: int | None, workers: int) -> float:
        """The bytes that each worker may take, or an error if they are too few."""
        least = workers * self.least_memory
        need = f"{least} bytes ({least / 2**20:.3g} MiB)"
        if max_memory is not None and max_memory < least:
            raise ValueError(
                f"max_memory must be at least {need} for this scan, to compute one slice and one "
                f"view at a time; got {max_memory}. Raise it: larger pieces are much faster."
            )
        free = placement.free_memory(self.device) if self.device.type == "cuda" else math.inf
        if free < least:
            raise torch.OutOfMemoryError(
                f"One slice and one view of this scan need {need} on {self.device}, and {free} "
                "are free. Free some memory, or pass compute_on='cpu'."
            )
        return min(free, max_memory or math.inf) / workers


def allocated(size: int) -> int:
    """What torch's allocator may hand out for a request: it does not split off under 1 MiB."""
    return -(-size // 512) * 512 + (1 << 20 if size > 1 << 20 else 0)


def _most(limit: int, fits: Callable[[int], bool]) -> int:
    """The largest count up to `limit` that fits, or else 1."""
    return max(1, bisect.bisect_left(range(1, limit + 1), True, key=lambda n: not fits(n)))
