"""The CPU back end: chooses how a call's walks are shared, and calls the compiled drivers."""

import math
from typing import Any

import numpy as np
import torch

from ..._core.scan import Part, Scan
from ..._models import Model
from .. import tables
from . import extension, sharing, staging
from .extension import Operands
from .sharing import Plan

_TASKS = 64  # at least, in a gradient: enough for the threads of most machines


def run(
    scan: Scan,
    model: Model,
    to_volume: bool,
    source: torch.Tensor,
    target: torch.Tensor,
    part: Part | None,
) -> None:
    target.zero_()
    if scan.layout.beam == "rays":
        return _run_rays(scan, model, to_volume, source, target, None)
    scans = math.prod(scan.batch_shape)
    items = math.prod(source.shape[:-3]) // scans
    volumes, projections = (target, source) if to_volume else (source, target)
    counts, poses = part.counts if part else None, _poses(scan, part)
    for plan in scan.derived(sharing.plans, model, source.dtype, items, counts):
        if plan.thickness:
            staging.run(scan, part, poses, model, plan, to_volume, volumes, projections)
        else:
            operands = _in_place(plan, scans, volumes, projections)
            extension.apply(scan, part, poses, model, to_volume, operands)


def _in_place(plan: Plan, scans: int, volumes: torch.Tensor, projections: torch.Tensor) -> Operands:
    """The caller's own arrays as operands, for a plan that shares no walks.

    If there are several scans, the plan has either all of their items or one item of each.
    """
    arrays: list[Any] = []
    for data in volumes, projections:
        planes, lines, places = data.shape[-3:]
        size = planes * lines * places
        apart = data.numel() // scans if plan.groups == 1 else size
        arrays.append(data.data_ptr() + plan.first * size * data.element_size())
        arrays.append((apart, lines * places, places, 1))
    return Operands(
        volumes.dtype, scans * plan.groups, 1, False, slice(0, volumes.shape[-2]), *arrays
    )


def workspace(slab: int, band: int) -> list[int]:
    """Bounds on the elements of the two tensors in which `run` stages a part, taken together."""
    return [slab, band]


def pose_gradient(
    scan: Scan, model: Model, volumes: torch.Tensor, projections: torch.Tensor, part: Part | None
) -> torch.Tensor:
    """(shares, ..., views, POSE), to be added up. The number of threads does not change them."""
    poses, scans = _poses(scan, part), math.prod(scan.batch_shape)
    shares = -(-_TASKS // (scans * projections.shape[-3]))
    sums = volumes.new_zeros(shares, *poses.shape, dtype=torch.float64)
    job = _job(scan, part, poses, model, volumes, sums, math.prod(volumes.shape[:-3]))
    extension.module().pose_gradient(job, projections.data_ptr(), scans, shares)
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
    extension.module().pose_tangent(job, moving.data_ptr(), to_volume)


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
    extension.module().run_rays(
        job, frame.ctypes.data, to_volume, address, math.prod(scan.batch_shape)
    )


def _poses(scan: Scan, part: Part | None) -> np.ndarray:
    return (tables.poses(scan, part) if part else scan.derived(tables.poses)).array


def _job(
    scan: Scan,
    part: Part | None,
    views: np.ndarray,
    model: Model,
    source: torch.Tensor,
    target: torch.Tensor,
    items: int,
) -> tuple[Any, ...]:
    addresses = source.data_ptr(), target.data_ptr()
    return extension.job(scan, part, views, model, source.dtype, *addresses, items)
