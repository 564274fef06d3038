"""The CPU back end: lays the batch out for the compiled drivers, and calls them."""

import importlib
import math
import threading
from types import ModuleType
from typing import Any

import numpy as np
import torch

from .._core.scan import Part, Scan
from .._models import Model
from . import tables
from .grid import grid

_VISITS_A_THREAD = 50_000  # less work than this is not worth starting a thread for
_TASKS = 64  # at least, in a gradient: enough for the threads of most machines


def run(
    scan: Scan,
    model: Model,
    to_volume: bool,
    source: torch.Tensor,
    target: torch.Tensor,
    part: Part | None,
) -> None:
    if scan.layout.beam == "rays":
        return _run_rays(scan, model, to_volume, source, target.zero_(), None)
    scans = math.prod(scan.batch_shape)
    source, target = (t.view(scans, -1, math.prod(t.shape[-3:])) for t in (source, target))
    poses, done = _poses(scan, part), 0
    for lanes in (16, 4, 1):  # one walk serves this many of a scan's items
        groups = (source.shape[1] - done) // lanes
        if not groups:
            continue
        items = slice(done, done + groups * lanes)
        done = items.stop
        given, wanted = (t[:, items].unflatten(1, (groups, lanes)).mT for t in (source, target))
        result = wanted if wanted.is_contiguous() else wanted.new_empty(wanted.shape)
        given = given.contiguous()
        job = _job(scan, part, poses, model, given, result.zero_(), scans * groups)
        _extension().run(job, to_volume, lanes)
        if result is not wanted:
            wanted.copy_(result)


def workspace(items: int, slab: int, band: int) -> list[int]:
    """Bounds on the elements of the tensors that `run` makes, to interleave four items or more."""
    return [slab, band] if items >= 4 else []


def pose_gradient(
    scan: Scan, model: Model, volumes: torch.Tensor, projections: torch.Tensor, part: Part | None
) -> torch.Tensor:
    """(shares, ..., views, POSE), to be added up. The number of threads does not change them."""
    poses, scans = _poses(scan, part), math.prod(scan.batch_shape)
    shares = -(-_TASKS // (scans * projections.shape[-3]))
    sums = volumes.new_zeros(shares, *poses.shape, dtype=torch.float64)
    job = _job(scan, part, poses, model, volumes, sums, math.prod(volumes.shape[:-3]))
    _extension().pose_gradient(job, projections.data_ptr(), scans, shares)
    return sums


def gradient_workspace(views: int) -> list[int]:
    """As `workspace`, in float32 elements, for the shares of `pose_gradient` and for their sum."""
    return [2 * tables.POSE * (_TASKS + views), 2 * tables.POSE * views]


def pose_tangent(
    scan: Scan,
    model: Model,
    to_volume: bool,
    source: torch.Tensor,
    rates: torch.Tensor,
    target: torch.Tensor,
) -> None:
    moving = tables.pose_rates(scan, rates, torch.float64)
    job = _job(scan, None, _poses(scan, None), model, source, target, math.prod(source.shape[:-3]))
    _extension().pose_tangent(job, moving.data_ptr(), to_volume)


def ray_gradient(
    scan: Scan, model: Model, volumes: torch.Tensor, integrals: torch.Tensor
) -> torch.Tensor:
    gradient = volumes.new_zeros(scan.vectors.shape, dtype=torch.float64)
    _run_rays(scan, model, False, volumes, gradient, integrals)
    return gradient.to(scan.vectors.dtype)


def _run_rays(
    scan: Scan,
    model: Model,
    to_volume: bool,
    source: torch.Tensor,
    target: torch.Tensor,
    integrals: torch.Tensor | None,
) -> None:
    rays = scan.vectors.double().contiguous().numpy(force=True)
    frame = np.array([*scan.layout.frame, *scan.layout.centre])
    job = _job(scan, None, rays, model, source, target, math.prod(source.shape[:-3]))
    address = 0 if integrals is None else integrals.data_ptr()
    _extension().run_rays(job, frame.ctypes.data, to_volume, address, math.prod(scan.batch_shape))


def _poses(scan: Scan, part: Part | None) -> np.ndarray:
    return (tables.poses(scan, part) if part else scan.derived(tables.poses)).array


def _job(
    scan: Scan,
    part: Part | None,
    views: np.ndarray,
    model: Model,
    source: torch.Tensor,
    target: torch.Tensor,
    groups: int,
) -> tuple[Any, ...]:
    """What every function of the extension takes first. It points into the arrays."""
    (slices, count, rows), (_, ny, nx) = (part or scan.whole).counts, scan.volume_shape
    rays = rows * scan.panel_shape[1]
    each = rays * max(slices, ny, nx) if model.follows_rays else slices * ny * nx
    threads = max(1, min(torch.get_num_threads(), groups * count * each // _VISITS_A_THREAD))
    sizes = grid(scan, model, part, groups // math.prod(scan.batch_shape)).tobytes()
    addresses = source.data_ptr(), target.data_ptr(), views.ctypes.data
    is_double = source.dtype == torch.float64
    is_main_thread = threading.current_thread() is threading.main_thread()
    return model.name, is_double, *addresses, sizes, groups, threads, is_main_thread


def _extension() -> ModuleType:
    try:
        return importlib.import_module("torch_tigre._backends._cpu")
    except ImportError as error:
        raise RuntimeError(
            "torch_tigre was installed without its CPU back end, so it serves CUDA tensors only. "
            "Install a C++17 compiler (such as g++) and Python's headers, then reinstall it."
        ) from error
