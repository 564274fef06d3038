"""Runs an operator over the pieces of a plan."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from .. import backends
from ..analytic.prefilter import Prefilter
from ..arrays import computed_in
from ..backends import tables
from ..scan.core import Part, Scan
from .copies import Conveyor
from .placement import Placement
from .plan import Job, Slab


def apply(
    scan: Scan,
    model: str,
    prefilter: Prefilter | None,
    to_volume: bool,
    source: torch.Tensor,
    shape: tuple[int, ...],
    where: str,
) -> torch.Tensor:
    """As `backends.run`, on the host tensor of any real type and layout, into one of `shape`."""
    placement, dtype = Placement.named(where), computed_in(source)
    device = placement.device()
    # NumPy leaves it to the system to clear each page, when a copy first reaches it.
    result = torch.from_numpy(np.zeros(shape, f"f{dtype.itemsize}"))
    data = (result, source) if to_volume else (source, result)
    with torch.cuda.device(device if device.type == "cuda" else -1):
        job = Job(scan, model, prefilter, math.prod(shape[:-3]), dtype, device)
        with _sweeping(job, placement, *data) as sweep:
            if sweep:
                (_to_volume if to_volume else _to_projections)(job, sweep)
    return result


def pose_gradient(
    scan: Scan, model: str, volumes: torch.Tensor, projections: torch.Tensor, where: str
) -> torch.Tensor:
    """As `backends.pose_gradient`, on host tensors."""
    placement, batch = Placement.named(where), math.prod(volumes.shape[:-3])
    device = placement.device()
    sums = torch.zeros(scan.views, tables.POSE, dtype=torch.float64, device="cpu")
    with torch.cuda.device(device if device.type == "cuda" else -1):
        job = Job(scan, model, None, batch, computed_in(volumes), device, for_poses=True)
        with _sweeping(job, placement, volumes, projections) as sweep:
            if sweep:
                bands = sweep.projections.arrivals()
                for slab, volume in zip(sweep.slabs, sweep.volumes.arrivals(), strict=True):
                    for part in sweep.counted(slab):
                        data = volume, next(bands)
                        sums[part.views] += backends.pose_gradient(scan, model, *data, part).cpu()
    return sums


class _Sweep(NamedTuple):
    slabs: list[Slab]
    volumes: Conveyor  # a block a slab
    projections: Conveyor  # a block a part
    bar: Any

    def counted(self, slab: Slab) -> Iterator[Part]:
        for part in slab.parts:
            yield part
            self.bar.update()


@contextlib.contextmanager
def _sweeping(
    job: Job, placement: Placement, volumes: torch.Tensor, projections: torch.Tensor
) -> Iterator[_Sweep | None]:
    """None if there is nothing to compute."""
    slabs = job.slabs(placement.max_memory)
    if not slabs:
        yield None
        return
    volumes, projections = (t.reshape(-1, *t.shape[-3:]) for t in (volumes, projections))
    bands = [projections[s.items, part.views, part.rows] for s in slabs for part in s.parts]
    with (
        tqdm(total=len(bands), unit="piece", disable=not placement.progress) as bar,
        Conveyor([volumes[s.items, s.slices] for s in slabs], job.dtype, job.device) as first,
        Conveyor(bands, job.dtype, job.device) as second,
    ):
        yield _Sweep(slabs, first, second, bar)


def _to_projections(job: Job, sweep: _Sweep) -> None:
    index = itertools.count()
    for slab, volume in zip(sweep.slabs, sweep.volumes.arrivals(), strict=True):
        for part in sweep.counted(slab):
            with sweep.projections.departure(next(index), add=True) as band:
                _compute(job, part, False, volume, band)


def _to_volume(job: Job, sweep: _Sweep) -> None:
    bands = sweep.projections.arrivals()
    for index, slab in enumerate(sweep.slabs):
        with sweep.volumes.departure(index, add=False) as total:
            for part in sweep.counted(slab):
                if part is slab.parts[0]:
                    _compute(job, part, True, next(bands), total)
                else:
                    total.add_(_compute(job, part, True, next(bands), torch.empty_like(total)))


def _compute(
    job: Job, part: Part, to_volume: bool, source: torch.Tensor, target: torch.Tensor
) -> torch.Tensor:
    if job.prefilter is None:
        backends.run(job.scan, job.model, to_volume, source, target, part)
        return target
    rows = source.new_empty(len(source), *part.counts[1:], job.scan.panel_shape[1])
    if to_volume:
        job.prefilter.run(job.given, False, source, rows, part)
        backends.run(job.scan, job.model, True, rows, target, part)
    else:
        backends.run(job.scan, job.model, False, source, rows, part)
        job.prefilter.run(job.given, True, rows, target, part)
    return target
