"""The kernels for a list of rays. They read the rays and the volumes as the caller has them."""

import functools

import numpy as np
import torch

from ..._core.layout import Layout
from ..._models import RAY_MODELS
from ..._nvrtc.sources import REALS, Source
from .call import Call, tiles

SOURCE = Source("generic/ray_list.cu", {"MODEL": RAY_MODELS, "REAL": REALS, "GIVEN": REALS})
_THREADS = 64


def to_integrals(call: Call) -> None:
    count = call.target.numel()
    _launch(call, "gather_lines", tiles((count, _THREADS)), (call.source, call.target), count)


def to_volume(call: Call) -> None:
    data, count = (call.source, call.target.zero_()), call.source.numel()
    if torch.are_deterministic_algorithms_enabled():
        blocks = call.batch * tiles((call.nx, 32), (call.ny, 32), (call.nz, 32))
        _launch(call, "scatter_lines_in_order", blocks, data)
    else:
        _launch(call, "scatter_lines", tiles((count, _THREADS)), data, count)


def gradient(call: Call) -> torch.Tensor:
    """Here the source is the volumes and the target the integrals, and both are read."""
    result, count = call.scan.vectors.new_empty(call.scan.vectors.shape), call.scans * call.views
    data = call.source, call.target, result
    _launch(call, "line_gradients", tiles((count, _THREADS)), data, count, call.items)
    return result


def _launch(call: Call, name: str, blocks: int, data: tuple[torch.Tensor, ...], *more: int) -> None:
    rays = call.scan.vectors.contiguous()
    given = "double" if rays.dtype == torch.float64 else "float"
    arguments = *data, rays, call.grid, _frame(call.scan.layout), *more
    constants = {"MODEL": call.model, "REAL": call.real, "GIVEN": given}
    call.launch(SOURCE, name, blocks, (_THREADS,), arguments, constants)


@functools.lru_cache(maxsize=64)
def _frame(layout: Layout) -> np.ndarray:
    """The `Frame` of csrc/half_line.h."""
    numbers = np.array([*layout.frame, *layout.centre])
    return numbers.view(f"V{numbers.nbytes}")
