"""Runs an operator over the pieces of a plan."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from .. import _backends
from .._backends import tables
from .._core.arrays import computed_in
from .._core.scan import Part, Scan
from .._models import WEDGE
from .copies import Transfers
from .helical import HelicalJob
from .operator import Operator
from .plan import Job, Slab


def apply(
    scan: Scan, operator: Operator, to_volume: bool, source: torch.Tensor, shape: tuple[int, ...]
) -> torch.Tensor:
    """As `_backends.run`, on the host tensor of any real type and layout, into one of `shape`."""
    # NumPy leaves it to the system to clear each page, when a copy first reaches it.
    result = torch.from_numpy(np.zeros(shape, f"f{computed_in(source).itemsize}"))
    for item, one in _scans(scan):
        if to_volume:
            _sweep(_to_volume, one, operator, result[item], source[item])
        else:
            _sweep(_to_projections, one, operator, source[item], result[item])
    return result


def pose_gradient(
    scan: Scan, operator: Operator, volumes: torch.Tensor, projections: torch.Tensor
) -> torch.Tensor:
    """As `_backends.pose_gradient`, on host tensors."""
    total = torch.zeros(
        *scan.batch_shape, scan.views, tables.POSE, dtype=torch.float64, device="cpu"
    )

    def add_up(sums: torch.Tensor, job: Job, sweep: _Sweep) -> None:
        bands = sweep.projections.uploads()
        for slab, volume in zip(sweep.slabs, sweep.volumes.uploads(), strict=True):
            for part in sweep.counted(slab):
                data = volume, next(bands)
                sums[part.views] += _backends.pose_gradient(job.scan, job.model, *data, part).cpu()

    for item, one in _scans(scan):
        loop = functools.partial(add_up, total[item])
        _sweep(loop, one, operator, volumes[item], projections[item], for_poses=True)
    return total


def _scans(scan: Scan) -> Iterator[tuple[tuple[int, ...], Scan]]:
    """Each fixed scan of a batch, with its index. Each has its own pieces."""
    for item in np.ndindex(scan.batch_shape):
        yield item, scan.with_vectors(scan.vectors[item]) if item else scan


class _Sweep(NamedTuple):
    slabs: list[Slab]
    volumes: Transfers  # a block a slab
    projections: Transfers  # a block a part
    bar: Any

    def counted(self, slab: Slab) -> Iterator[Part]:
        for part in slab.parts:
            yield part
            self.bar.update()


def _sweep(
    loop: Callable[[Job, _Sweep], None],
    scan: Scan,
    operator: Operator,
    volumes: torch.Tensor,
    projections: torch.Tensor,
    for_poses: bool = False,
) -> None:
    """Plan the pieces, and run `loop` on their device."""
    placement, dtype = operator.placement, computed_in(volumes)
    assert placement is not None
    device = placement.device()
    volumes, projections = (t.reshape(-1, *t.shape[-3:]) for t in (volumes, projections))
    with torch.cuda.device(device if device.type == "cuda" else -1):
        task = scan, operator, len(volumes), dtype, device
        job = HelicalJob(*task) if operator.model is WEDGE else Job(*task, for_poses)
        slabs = job.slabs(placement.max_memory)
        if not slabs:
            return
        bands = [projections[s.items, part.views, part.rows] for s in slabs for part in s.parts]
        with (
            tqdm(total=len(bands), unit="piece", disable=not placement.progress) as bar,
            Transfers([volumes[s.items, s.slices] for s in slabs], dtype, device) as first,
            Transfers(bands, dtype, device) as second,
        ):
            loop(job, _Sweep(slabs, first, second, bar))


def _to_projections(job: Job, sweep: _Sweep) -> None:
    index = itertools.count()
    for slab, volume in zip(sweep.slabs, sweep.volumes.uploads(), strict=True):
        for part in sweep.counted(slab):
            with sweep.projections.download(next(index), add=True) as band:
                job.compute(part, False, volume, band)


def _to_volume(job: Job, sweep: _Sweep) -> None:
    bands = sweep.projections.uploads()
    for index, slab in enumerate(sweep.slabs):
        with sweep.volumes.download(index, add=False) as total:
            for part in sweep.counted(slab):
                if part is slab.parts[0]:
                    job.compute(part, True, next(bands), total)
                else:
                    more = torch.empty_like(total)
                    job.compute(part, True, next(bands), more)
                    total.add_(more)
                    del more
