"""The generic kernels: any model on any scan, in float32 or float64. They need no bounds."""

import struct
from typing import NamedTuple

import numpy as np
import torch

from ..._models import MODELS, RAY_MODELS, Model
from ..._nvrtc.sources import REALS, Constants, Source
from .. import tables
from .call import TRANSPOSE, Call, Size, power_of_two, tiles

_EVERY = tuple(MODELS.values())
_BY_VOXEL = tuple(model for model in _EVERY if not model.follows_rays)
_INDICES = ("int", "Long")
RAYS = Source(
    "generic/rays.cu", {"MODEL": RAY_MODELS, "REAL": REALS, "INDEX": _INDICES, "DENSE": (0, 1)}
)
VOXELS = Source("generic/voxels.cu", {"MODEL": _BY_VOXEL, "REAL": REALS})
TANGENT = Source("generic/tangent.cu", {"MODEL": _EVERY, "REAL": REALS})
GRADIENT = Source(
    "generic/gradient.cu",
    {"MODEL": _EVERY, "REAL": REALS, "INDEX": _INDICES, "CURVED": (0, 1)},
    allows=lambda constants: not constants["CURVED"] or constants["MODEL"] in _BY_VOXEL,
)

# These were tuned on an H100.
_GRADIENT_BLOCKS = 1 << 14  # enough to fill a GPU, and few enough to make light of their sums
_VISITS_FOR_COLUMNS = 4  # to each voxel, from which on a copy with z fastest repays its making
_DENSE = 16  # visits to each voxel
_THREADS_A_PROCESSOR = 2048  # that a launch should have at least: what one holds at a time
_MOST_PIECES, _SHORTEST_PIECE = 8, 64  # of a ray, the latter in voxels


class Spread(NamedTuple):
    """See csrc/cuda/generic/spread.h."""

    in_columns: bool
    pieces: int

    @property
    def argument(self) -> np.ndarray:
        return np.frombuffer(struct.pack("ii", *self), "V8")


def _spread(call: Call) -> Spread:
    longest, rays = max(call.nz, call.ny, call.nx), call.views * call.nv * call.nu
    visits = rays * longest / (call.nz * call.ny * call.nx)  # to each voxel, roughly
    pieces = _THREADS_A_PROCESSOR * call.launch.limits.processors // (call.batch * rays)
    # Sparse rays share few cache lines, unless those that run together keep to a short stretch.
    pieces = max(pieces, 4 if visits < _DENSE else 1)
    pieces = 1 if call.part else max(1, min(pieces, _MOST_PIECES, longest // _SHORTEST_PIECE))
    return Spread(visits >= _VISITS_FOR_COLUMNS or call.nz == 1, power_of_two(pieces + 1) // 2)


def to_projections(call: Call) -> None:
    if call.model.follows_rays:
        spread = _spread(call)
        volumes = call.columns() if spread.in_columns else call.source
        _launch_rays(call, "gather_rays", volumes, call.target, spread)
    elif torch.are_deterministic_algorithms_enabled():
        _launch_voxels(call, "scatter_voxels_in_order", call.target.numel())
    else:
        call.target.zero_()
        _launch_voxels(call, "scatter_voxels", call.source.numel())


def to_volume(call: Call) -> None:
    if not call.model.follows_rays:
        return _launch_voxels(call, "gather_voxels", call.target.numel())
    if torch.are_deterministic_algorithms_enabled():
        blocks = call.batch * tiles((call.nx, 16), (call.ny, 8), (call.nz, 8))
        arguments = call.source, call.target, call.poses(), call.grid
        constants = {**_constants(call), "DENSE": 1}
        return call.launch(RAYS, "scatter_rays_in_order", blocks, (128,), arguments, constants)
    spread = _spread(call)
    copies = spread.in_columns and call.nz > 1  # one slice is in columns as it is
    sums = torch.zeros_like(call.target) if copies else call.target.zero_()
    _launch_rays(call, "scatter_rays", call.source, sums, spread)
    if copies:
        blocks = call.batch * tiles((call.ny * call.nx, 32), (call.nz, 32))
        copy = sums, call.target, call.grid
        call.launch(TRANSPOSE, "from_columns", blocks, (32, 8), copy, {"REAL": call.real})


def workspace(model: Model, to_volume: bool, size: Size) -> list[int]:
    return [size.slab]


def pose_gradient(call: Call) -> torch.Tensor:
    """Here the source is the volumes and the target the projections, and both are read."""
    volumes, work = call.source, _voxel_blocks(call.nz, call.ny, call.nx)
    more: tuple[np.ndarray | np.int32, ...] = ()
    if call.model.follows_rays:
        spread = _spread(call)
        volumes = call.columns() if spread.in_columns else volumes
        work = tiles((call.nu * call.nv, 256)) * spread.pieces
        along, beside = (call.nv, call.nu) if spread.in_columns else (call.nu, call.nv)
        more = spread.argument, np.int32(_lanes(along, beside, 16, 256))
    views = call.scans * call.views
    shares = min(call.items * work, tiles((_GRADIENT_BLOCKS, views)))
    shape = shares, *call.scan.batch_shape, call.views, tables.POSE
    sums = call.source.new_empty(shape, dtype=torch.float64)
    curved = call.scan.layout.curved and not call.model.follows_rays
    arguments = volumes, call.target, sums, call.poses(), call.grid, call.scans, call.items, shares
    constants = {**_constants(call), "CURVED": int(curved)}
    call.launch(GRADIENT, "pose_gradient", shares * views, (256,), arguments + more, constants)
    return sums


def gradient_workspace(model: Model, views: int, size: Size) -> list[int]:
    """As `workspace`, in float32 elements: a copy, each block's sum, torch's own, and the total."""
    sums = 2 * tables.POSE
    work = size.band // (256 * size.items) + views
    if not model.follows_rays:
        work = views * _voxel_blocks(size.nz, size.ny, size.nx)
    blocks = min(size.items * work, _GRADIENT_BLOCKS + views)
    return [size.slab, sums * blocks, sums * blocks, sums * views]


def pose_tangent(call: Call, to_volume: bool, rates: torch.Tensor) -> None:
    source, count = call.source, call.target.numel()
    moving = tables.pose_rates(call.scan, rates, source.dtype)
    moving = moving.to(source.dtype).to(source.device, non_blocking=True)
    arguments = source, call.target, call.poses(), moving, call.grid, count
    name = "voxel_tangents" if to_volume else "pixel_tangents"
    constants = {"MODEL": call.model, "REAL": call.real}
    call.launch(TANGENT, name, tiles((count, 128)), (128,), arguments, constants)


def _voxel_blocks(nz: int, ny: int, nx: int) -> int:
    """The blocks of voxels that a voxel-driven model's gradient shares out for one view."""
    return tiles((nx, 16), (ny, 16), (nz, 64))


def _lanes(along: int, beside: int, usual: int, pixels: int) -> int:
    """The width of a tile of `pixels`: the usual one, unless the panel is too thin for that."""
    return min(max(usual, pixels // power_of_two(beside)), power_of_two(along))


def _constants(call: Call) -> Constants:
    largest = max((call.nz + 4) * (call.ny + 4) * (call.nx + 4), call.nu * call.nv)
    return {"MODEL": call.model, "REAL": call.real, "INDEX": "int" if largest < 2**31 else "Long"}


def _launch_rays(
    call: Call, name: str, source: torch.Tensor, target: torch.Tensor, spread: Spread
) -> None:
    along, beside = (call.nv, call.nu) if spread.in_columns else (call.nu, call.nv)
    pixels, views = min(128, 256 // spread.pieces), min(4, call.views) if spread.pieces == 1 else 1
    lanes = _lanes(along, beside, 16 if spread.in_columns and spread.pieces > 1 else 8, pixels)
    blocks = call.batch * tiles((along, lanes), (beside, pixels // lanes), (call.views, views))
    arguments = source, target, call.poses(), call.grid, spread.argument
    threads = lanes, pixels // lanes, views * spread.pieces
    constants = {**_constants(call), "DENSE": int(spread == (True, 1))}
    call.launch(RAYS, name, blocks, threads, arguments, constants)


def _launch_voxels(call: Call, name: str, threads: int) -> None:
    arguments = call.source, call.target, call.poses(), call.grid, threads
    constants = {"MODEL": call.model, "REAL": call.real}
    call.launch(VOXELS, name, tiles((threads, 128)), (128,), arguments, constants)
