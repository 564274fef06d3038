"""The CPU back end: lays the batch out for the compiled drivers, and calls them."""

import math

import torch

from ..scan.core import Scan
from . import tables

_VISITS_A_THREAD = 50_000  # less work than this is not worth starting a thread for


def run(
    scan: Scan, model: str, to_volume: bool, source: torch.Tensor, target: torch.Tensor
) -> None:
    source, target = (t.view(-1, math.prod(t.shape[-3:])) for t in (source, target))
    done = 0
    for lanes in (16, 4, 1):  # one walk serves this many items
        groups = (len(source) - done) // lanes
        if not groups:
            continue
        items = slice(done, done + groups * lanes)
        done = items.stop
        given, wanted = (t[items].view(groups, lanes, -1).transpose(1, 2) for t in (source, target))
        result = wanted if wanted.is_contiguous() else wanted.new_empty(wanted.shape)
        _call(scan, model, to_volume, given.contiguous(), result.zero_())
        if result is not wanted:
            wanted.copy_(result)


def _call(
    scan: Scan, model: str, to_volume: bool, source: torch.Tensor, target: torch.Tensor
) -> None:
    """`source` and `target` are (groups, elements, lanes)."""
    try:
        from ._cpu import run as drivers
    except ImportError as error:
        raise RuntimeError(
            "torch_tigre was installed without its CPU back end, so it serves CUDA tensors only. "
            "Install a C++17 compiler (such as g++) and Python's headers, then reinstall it."
        ) from error
    groups, _, lanes = source.shape
    rays = math.prod(scan.projection_shape) * max(scan.volume_shape)
    visits = groups * (math.prod(scan.volume_shape) * scan.views if model == "FDK" else rays)
    drivers(
        model,
        to_volume,
        source.dtype == torch.float64,
        lanes,
        source.data_ptr(),
        target.data_ptr(),
        scan.derived(tables.poses).array.ctypes.data,
        scan.derived(tables.grid).tobytes(),
        groups,
        max(1, min(torch.get_num_threads(), visits // _VISITS_A_THREAD)),
    )
