"""`project_rays` on tensors."""

import dataclasses
import functools
from typing import Any

import numpy as np
import torch

from .._core.algebra import known
from .._core.layout import Layout
from .._core.scan import Scan
from .._execution import Operator
from .._geometry.fields import MAX_ROWS, joined, require, volume_layout
from .._geometry.recipe import refuse_to_capture
from .._geometry.shapes import common_batch
from .._models import MODELS
from . import broadcasting, library
from .operators import checked_volumes

MAX_RAYS = 128 * MAX_ROWS - 1  # the kernels count them in 32 bits
_FLATTEN = "If every volume takes all the rays, reshape origins and directions to (-1, 3)."


def integrate(
    x: torch.Tensor, origins: Any, directions: Any, layout: Layout, model: str
) -> torch.Tensor:
    x = checked_volumes(x, layout.volume_shape)
    rays = _joined(origins, directions, x, layout)
    if rays.ndim > 2:
        common_batch(
            {"the volumes": tuple(x.shape[:-3]), "the rays": tuple(rays.shape[:-2])}, _FLATTEN
        )
    return broadcasting.apply(x, Scan(layout, rays), Operator.of(MODELS[model]), False).flatten(-3)


def _joined(origins: Any, directions: Any, x: torch.Tensor, layout: Layout) -> torch.Tensor:
    """(..., n, 6), on the data's device. Those that were on the host have been checked."""
    parts = []
    for name, given in ("origins", origins), ("directions", directions):
        part = joined(name, given, given.device if torch.is_tensor(given) else torch.device("cpu"))
        if part.shape[-1:] != (3,):
            raise ValueError(
                f"{name} must be (x, y, z), with shape (..., n, 3), or (3,) for all the rays; got "
                f"shape {tuple(part.shape)}."
            )
        if (values := known(part)) is not None:
            require(name, "be finite", values, np.isfinite(values).all(-1))
            _check_range(name, values, layout)
        if x.is_cuda and part.is_cpu:
            refuse_to_capture([part])
        parts.append(joined(name, part, x.device))
    first, second = parts
    if first.shape != second.shape or first.ndim < 2:
        shape = common_batch(
            {
                "origins": (1, *first.shape)[-max(2, first.ndim) : -1],
                "directions": tuple(second.shape[:-1]),
            },
            "Give each ray an origin and a direction, or give one of them once, as (3,).",
        )
        first, second = first.expand(*shape, 3), second.expand(*shape, 3)
    if first.numel() > 3 * MAX_RAYS:
        raise ValueError(
            f"project_rays takes at most {MAX_RAYS} rays; got shape {tuple(first.shape)}. "
            "Split them among several calls."
        )
    if not (first.dtype == second.dtype == torch.float32):
        first, second = first.double(), second.double()
    return torch.cat([first, second], -1)


def _check_range(name: str, values: np.ndarray, layout: Layout) -> None:
    """Keep within the bounds beyond which `HalfLine` of csrc/half_line.h gives NaN."""
    voxel = min(layout.voxel_size)
    if name == "directions":
        sizes = np.abs(values).max(-1)
        rule = "not be zero, nor under 1e-50 or over 1e50 voxels long"
        require(name, rule, values, (sizes > 1e-50 * voxel) & (sizes < 1e50 * voxel))
    else:  # float64 has few digits left for a ray's place by then
        distances = np.abs(values - layout.centre).max(-1)
        require(name, "lie within 1e11 voxels of the volume", values, distances < 1e11 * voxel)


def integrate_on_traced_grid(
    x: torch.Tensor,
    origins: Any,
    directions: Any,
    grid: dict[str, torch.Tensor],
    accuracy: Any,
    model: str,
) -> torch.Tensor:
    """For a compiled graph, to which a geometry's arrays are inputs, and not constants.

    The graph reads the grid at each call, brings the rays to a grid of unit voxels, and scales each
    integral back. So it follows a geometry that changes.
    """
    shape = tuple(map(int, x.shape[-3:]))
    unit = volume_layout(
        {"nVoxel": np.array(shape), "dVoxel": np.ones(1), "accuracy": np.array(float(accuracy))}
    )
    frame = torch.ops.torch_tigre.read_grid(list(grid.values()), " ".join(grid), shape)
    frame = frame.to(x.device, non_blocking=True)
    starts, steps = _joined(origins, directions, x, unit).double().split(3, -1)
    starts, new_steps = ((frame[:3] * w[..., None, :]).sum(-1) for w in (starts - frame[3], steps))
    integrals = integrate(x, starts, new_steps, unit, model)
    return integrals * (steps.norm(dim=-1) / new_steps.norm(dim=-1)).to(integrals.dtype)


def _read_grid(fields: list[torch.Tensor], names: str, shape: list[int]) -> torch.Tensor:
    """(4, 3): the matrix that takes a step to voxels, and then the volume's centre."""
    arrays = (field.double().numpy(force=True) for field in fields)
    layout = volume_layout(dict(zip(names.split(), arrays, strict=True)))
    checked_volumes(torch.empty(shape, device="meta"), layout.volume_shape)
    return torch.from_numpy(np.vstack([np.linalg.inv(layout.steps), layout.centre]))


@functools.lru_cache(maxsize=32)
def volume_of(layout: Layout) -> Layout:
    """A scan's volume, as the layout for a list of rays."""
    return dataclasses.replace(layout, beam="rays", panel_shape=(1, 1), curved=False, circle=None)


library.define(
    "read_grid(Tensor[] fields, str names, int[] shape)",
    _read_grid,
    lambda *_: torch.empty(4, 3, dtype=torch.float64, device="cpu"),
)
