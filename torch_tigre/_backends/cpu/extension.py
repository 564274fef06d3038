"""The compiled extension, csrc/cpu/module.cpp, and the arguments that its functions share."""

import importlib
import math
import threading
from types import ModuleType
from typing import Any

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
    source: torch.Tensor,
    target: torch.Tensor,
    groups: int,
) -> tuple[Any, ...]:
    """The first argument of every driver. It points into the arrays, so they must outlive it."""
    (slices, count, rows), (_, ny, nx) = (part or scan.whole).counts, scan.volume_shape
    rays = rows * scan.panel_shape[1]
    each = rays * max(slices, ny, nx) if model.follows_rays else slices * ny * nx
    sizes = grid(scan, model, part, groups // math.prod(scan.batch_shape)).tobytes()
    addresses = source.data_ptr(), target.data_ptr(), views.ctypes.data
    is_double = source.dtype == torch.float64
    return model.name, is_double, *addresses, sizes, groups, *threads(groups * count * each)


def threads(steps: int) -> tuple[int, bool]:
    """How many threads suit so many steps, and whether the calling one is that which gets Ctrl-C."""
    count = max(1, min(torch.get_num_threads(), steps // _STEPS_A_THREAD))
    return count, threading.current_thread() is threading.main_thread()


def apply(
    scan: Scan,
    part: Part,
    poses: np.ndarray,
    model: Model,
    to_volume: bool,
    volumes: torch.Tensor,  # (groups, z, y, x, lanes), with y from `first_y` on
    projections: torch.Tensor,  # (groups, views, v, u, lanes)
    first_y: int = 0,
    upright: bool = False,
) -> None:
    """Add to one of the tensors what the model or its transpose makes of the other.

    Their lanes are adjacent in memory. So are their columns for the upright drivers, and their rows
    for the generic ones.
    """
    groups, _, ny, _, lanes = volumes.shape
    ends = (projections, volumes) if to_volume else (volumes, projections)
    module().run(
        job(scan, part, poses, model, *ends, groups),
        to_volume,
        upright,
        may_use_avx2(),
        (lanes, first_y, first_y + ny),
        *([stride // lanes for stride in t.stride()[:4]] for t in (volumes, projections)),
    )


def may_use_avx2() -> bool:
    """It follows torch, whose vector instructions `ATEN_CPU_CAPABILITY=default` switches off."""
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")
