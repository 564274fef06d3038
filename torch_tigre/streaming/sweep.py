"""Runs an operator over the pieces of a plan."""

import itertools
from collections.abc import Callable, Iterator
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
    # NumPy leaves it to the system to clear each page, when a copy first reaches it.
    result = torch.from_numpy(np.zeros(shape, f"f{computed_in(source).itemsize}"))
    if to_volume:
        _sweep(_to_volume, scan, model, prefilter, result, source, where)
    else:
        _sweep(_to_projections, scan, model, prefilter, source, result, where)
    return result


def pose_gradient(
    scan: Scan, model: str, volumes: torch.Tensor, projections: torch.Tensor, where: str
) -> torch.Tensor:
    """As `backends.pose_gradient`, on host tensors."""
    sums = torch.zeros(scan.views, tables.POSE, dtype=torch.float64, device="cpu")

    def add_up(_: Job, sweep: _Sweep) -> None:
        bands = sweep.projections.arrivals()
        for slab, volume in zip(sweep.slabs, sweep.volumes.arrivals(), strict=True):
            for part in sweep.counted(slab):
                data = volume, next(bands)
                sums[part.views] += backends.pose_gradient(scan, model, *data, part).cpu()

    _sweep(add_up, scan, model, None, volumes, projections, where, for_poses=True)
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


def _sweep(
    loop: Callable[[Job, _Sweep], None],
    scan: Scan,
    model: str,
    prefilter: Prefilter | None,
    volumes: torch.Tensor,
    projections: torch.Tensor,
    where: str,
    for_poses: bool = False,
) -> None:
    """Plan the pieces, and run `loop` on their device."""
    placement, dtype = Placement.named(where), computed_in(volumes)
    device = placement.device()
    volumes, projections = (t.reshape(-1, *t.shape[-3:]) for t in (volumes, projections))
    with torch.cuda.device(device if device.type == "cuda" else -1):
        job = Job(scan, model, prefilter, len(volumes), dtype, device, for_poses)
        slabs = job.slabs(placement.max_memory)
        if not slabs:
            return
        bands = [projections[s.items, part.views, part.rows] for s in slabs for part in s.parts]
        with (
            tqdm(total=len(bands), unit="piece", disable=not placement.progress) as bar,
            Conveyor([volumes[s.items, s.slices] for s in slabs], dtype, device) as first,
            Conveyor(bands, dtype, device) as second,
        ):
            loop(job, _Sweep(slabs, first, second, bar))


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
