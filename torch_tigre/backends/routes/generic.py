"""The generic kernels: any scan, float32 or float64."""

import torch

from .. import tables
from .call import Call, tiles

GRADIENT_BLOCKS = 1 << 14  # enough to fill a GPU, and few enough to make light of their sums


def gather_rays(call: Call) -> None:
    _launch_rays(call, "gather_rays", call.columns(), call.target)


def scatter_rays(call: Call) -> None:
    if torch.are_deterministic_algorithms_enabled():
        _launch_rays(call, "scatter_rays_in_order", call.source, call.target)
    elif call.nz == 1:
        _launch_rays(call, "scatter_rays", call.source, call.target.zero_())
    else:
        columns = torch.zeros_like(call.target)
        _launch_rays(call, "scatter_rays", call.source, columns)
        blocks = call.batch * tiles((call.ny * call.nx, 32), (call.nz, 32))
        arguments = columns, call.target, call.grid
        call.launch("transpose", "from_columns", blocks, (32, 8), arguments, {"REAL": call.real})


def gather_voxels(call: Call) -> None:
    _launch_voxels(call, "gather_voxels", call.target.numel())


def scatter_voxels(call: Call) -> None:
    if torch.are_deterministic_algorithms_enabled():
        _launch_voxels(call, "scatter_voxels_in_order", call.target.numel())
    else:
        call.target.zero_()
        _launch_voxels(call, "scatter_voxels", call.source.numel())


def pose_gradient(call: Call) -> torch.Tensor:
    """Here the source is the volumes and the target the projections, and both are read."""
    if call.model == "FDK":
        volumes, work = call.source, voxel_blocks(call.nz, call.ny, call.nx)
    else:
        volumes, work = call.columns(), tiles((call.nu * call.nv, 256))
    shares = min(call.batch * work, tiles((GRADIENT_BLOCKS, call.views)))
    sums = call.source.new_empty(shares, call.views, tables.POSE, dtype=torch.float64)
    constants = _constants(call) | {"CURVED": int(call.scan.curved)}
    arguments = volumes, call.target, sums, call.poses(), call.grid, call.batch, shares
    call.launch("geometry", "pose_gradient", shares * call.views, (256,), arguments, constants)
    return sums


def voxel_blocks(nz: int, ny: int, nx: int) -> int:
    """That the voxel-driven model's `pose_gradient` can share out, for each view and item."""
    return tiles((nx, 16), (ny, 16), (nz, 64))


def _constants(call: Call) -> dict[str, str]:
    largest = max((call.nz + 4) * (call.ny + 4) * (call.nx + 4), call.nu * call.nv)
    return {
        "MODEL": call.model.upper(),
        "REAL": call.real,
        "INDEX": "int" if largest < 2**31 else "Long",
    }


def _launch_rays(call: Call, name: str, source: torch.Tensor, target: torch.Tensor) -> None:
    if name.endswith("in_order"):
        threads: tuple[int, ...] = (128,)
        blocks = tiles((call.nx, 16), (call.ny, 8), (call.nz, 8))
    else:
        rows = min(8, 1 << (call.nv - 1).bit_length())
        threads = rows, 128 // rows, min(4, call.views)
        blocks = tiles(*zip((call.nv, call.nu, call.views), threads, strict=True))
    arguments = source, target, call.poses(), call.grid
    call.launch("rays", name, call.batch * blocks, threads, arguments, _constants(call))


def _launch_voxels(call: Call, name: str, threads: int) -> None:
    arguments = call.source, call.target, call.poses(), call.grid, threads
    call.launch("voxels", name, tiles((threads, 128)), (128,), arguments, {"REAL": call.real})
