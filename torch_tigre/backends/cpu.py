"""The CPU back end: lays the batch out for the compiled drivers, and calls them."""

import importlib
import math
from types import ModuleType
from typing import Any

import torch

from ..scan.core import Part, Scan
from . import tables
from .constants import Constant

_VISITS_A_THREAD = 50_000  # less work than this is not worth starting a thread for


def run(
    scan: Scan,
    model: str,
    to_volume: bool,
    source: torch.Tensor,
    target: torch.Tensor,
    part: Part | None,
) -> None:
    source, target = (t.view(-1, math.prod(t.shape[-3:])) for t in (source, target))
    poses, done = tables.of_part(tables.poses, scan, part), 0
    for lanes in (16, 4, 1):  # one walk serves this many items
        groups = (len(source) - done) // lanes
        if not groups:
            continue
        items = slice(done, done + groups * lanes)
        done = items.stop
        given, wanted = (t[items].view(groups, lanes, -1).transpose(1, 2) for t in (source, target))
        result = wanted if wanted.is_contiguous() else wanted.new_empty(wanted.shape)
        given = given.contiguous()
        job = _job(scan, part, poses, model, given, result.zero_(), groups)
        _extension().run(*job, to_volume, lanes)
        if result is not wanted:
            wanted.copy_(result)


def pose_gradient(
    scan: Scan, model: str, volumes: torch.Tensor, projections: torch.Tensor, part: Part | None
) -> torch.Tensor:
    """(shares, views, POSE), to be added up. The shares do not depend on the number of threads."""
    poses, views = tables.of_part(tables.poses, scan, part), projections.shape[-3]
    shares = -(-64 // views)
    sums = volumes.new_zeros(shares, views, tables.POSE, dtype=torch.float64)
    job = _job(scan, part, poses, model, volumes, sums, math.prod(volumes.shape[:-3]))
    _extension().pose_gradient(*job, projections.data_ptr(), shares)
    return sums


def _job(
    scan: Scan,
    part: Part | None,
    poses: Constant,
    model: str,
    source: torch.Tensor,
    target: torch.Tensor,
    groups: int,
) -> tuple[Any, ...]:
    """The arguments that both functions of the extension begin with. They point into `poses`."""
    (slices, views, rows), (_, ny, nx) = (part or scan.whole).counts, scan.volume_shape
    each = slices * ny * nx if model == "FDK" else rows * scan.panel_shape[1] * max(slices, ny, nx)
    threads = max(1, min(torch.get_num_threads(), groups * views * each // _VISITS_A_THREAD))
    grid = tables.of_part(tables.grid, scan, part).tobytes()
    job = source.data_ptr(), target.data_ptr(), poses.array.ctypes.data, grid, groups, threads
    return model, source.dtype == torch.float64, job


def _extension() -> ModuleType:
    try:
        return importlib.import_module("torch_tigre.backends._cpu")
    except ImportError as error:
        raise RuntimeError(
            "torch_tigre was installed without its CPU back end, so it serves CUDA tensors only. "
            "Install a C++17 compiler (such as g++) and Python's headers, then reinstall it."
        ) from error
