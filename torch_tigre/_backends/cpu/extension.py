"""The compiled extension, csrc/cpu/module.cpp, and the arguments that its functions share."""

import functools
import importlib
import math
import threading
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._core.scan import Part, Scan
from ..._models import Model
from ..grid import grid

_STEPS_A_THREAD = 50_000  # less work than this is not worth starting a thread for


def module() -> ModuleType:
    try:
        return importlib.import_module("torch_tigre._backends._cpu")
    except ImportError as error:
        raise RuntimeError(
            "torch_tigre was installed without its CPU back end, so it serves CUDA tensors only. "
            "Install a C++17 compiler (such as g++) and Python's headers, then reinstall it."
        ) from error


def job(
    scan: Scan,
    part: Part | None,
    views: np.ndarray,
    model: Model,
    dtype: torch.dtype,
    source: int,
    target: int,
    groups: int,
) -> tuple[Any, ...]:
    """The first argument of every driver. It holds addresses, so their arrays must outlive it."""
    (slices, count, rows), (_, ny, nx) = (part or scan.whole).counts, scan.volume_shape
    rays = rows * scan.panel_shape[1]
    each = rays * max(slices, ny, nx) if model.follows_rays else slices * ny * nx
    sizes = grid(scan, model, part, groups // math.prod(scan.batch_shape)).tobytes()
    data = dtype == torch.float64, source, target, views.ctypes.data
    return model.name, *data, sizes, groups, *threads(groups * count * each)


def threads(steps: int) -> tuple[int, bool]:
    """How many threads suit so many steps, and whether the calling one is told of Ctrl-C."""
    count = max(1, min(torch.get_num_threads(), steps // _STEPS_A_THREAD))
    return count, threading.current_thread() is threading.main_thread()


class Operands(NamedTuple):
    """The arrays that a driver reads and adds to: see `Arrangement` in csrc/cpu/job.h.

    Strides count elements, each of which is `lanes` adjacent numbers. The elements of a column are
    adjacent for the upright drivers, and those of a row for the generic ones.
    """

    dtype: torch.dtype
    groups: int
    lanes: int
    upright: bool
    along_y: slice  # the part of the volumes that is in hand
    volumes: int  # the address of their first element
    volume_strides: Sequence[int]  # group, z, y and x
    projections: int
    panel_strides: Sequence[int]  # group, view, v and u


def apply(
    scan: Scan, part: Part | None, poses: np.ndarray, model: Model, to_volume: bool, data: Operands
) -> None:
    """Add to the volumes or the projections what the model makes of the other."""
    ends = (data.projections, data.volumes) if to_volume else (data.volumes, data.projections)
    module().run(
        job(scan, part, poses, model, data.dtype, *ends, data.groups),
        to_volume,
        data.upright,
        may_use_avx2(),
        (data.lanes, data.along_y.start, data.along_y.stop),
        data.volume_strides,
        data.panel_strides,
    )


@functools.cache
def may_use_avx2() -> bool:
    """It follows torch, whose vector instructions `ATEN_CPU_CAPABILITY=default` switches off."""
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")
