"""The CUDA back end: a route for each family of kernels, with its layouts and launch shapes."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch

from ..scan.core import Scan
from . import tables
from .choice import Choice, choose, shadow_tile
from .kernels import TILES, VARIANTS
from .launch import Launcher


def run(
    scan: Scan, model: str, to_volume: bool, source: torch.Tensor, target: torch.Tensor
) -> None:
    choice = scan.derived(choose, model) if source.dtype == torch.float32 else Choice("generic")
    call = _Call(scan, model, choice, source, target)
    _route(model, choice.family, to_volume)(call)


class _Call:
    """One application of an operator."""

    def __init__(
        self, scan: Scan, model: str, choice: Choice, source: torch.Tensor, target: torch.Tensor
    ) -> None:
        self.launch = Launcher(source.get_device())
        self.scan, self.model, self.choice = scan, model, choice
        self.source, self.target, self.batch = source, target, math.prod(source.shape[:-3])
        self.grid = scan.derived(tables.grid)
        self.real = "double" if source.dtype == torch.float64 else "float"
        self.nz, self.ny, self.nx = scan.volume_shape
        self.views, self.nv, self.nu = scan.projection_shape

    def poses(self) -> torch.Tensor:
        return self.scan.derived(tables.poses).like(self.source)

    def pencils(self) -> torch.Tensor:
        return self.scan.derived(tables.pencils).like(self.source)

    def transpose(
        self, source: torch.Tensor, target: torch.Tensor, rows: int, before: int = 0
    ) -> torch.Tensor:
        """(batch, rows, columns) to (batch, columns, padded), with `before` zeros leading."""
        columns = source.numel() // (self.batch * rows)
        padded = target.numel() // (self.batch * columns)
        blocks = self.batch * _tiles((columns, 32), (padded, 32))
        arguments = source, target, rows, columns, before, padded
        self.launch("transpose", "transpose_padded", blocks, (32, 8), *arguments, REAL=self.real)
        return target


def _route(model: str, family: str, to_volume: bool) -> Callable[[_Call], None]:
    if family == "planar" and to_volume:
        return _planar_back
    if model == "FDK" and to_volume:
        return _gather_voxels if family == "generic" else _voxel_back
    if model == "FDK":
        return _scatter_voxels
    if family == "planar":
        return _planar_forward
    if family == "upright":
        return _upright_adjoint if to_volume else _upright_forward
    return _scatter_rays if to_volume else _gather_rays


def _tiles(*axes: tuple[int, int]) -> int:
    """How many tiles cover the axes, each given as (length, the tile's length)."""
    count = 1
    for length, tile in axes:
        count *= -(-length // tile)
    return count


def _fitting(file: str, constant: str, length: int, lanes: int, overhead: float) -> int:
    """The variant that covers `length` most cheaply, if a thread's set-up costs `overhead`."""
    return _cheapest(VARIANTS[file][constant], length, lanes, overhead)


@functools.lru_cache(maxsize=1024)
def _cheapest(variants: tuple[int, ...], length: int, lanes: int, overhead: float) -> int:
    sizes = variants
    return min(sizes, key=lambda size: _tiles((length, lanes * size)) * (size + overhead))


def _launch_rays(
    call: _Call, name: str, source: torch.Tensor, target: torch.Tensor, in_order: bool = False
) -> None:
    if in_order:
        threads: tuple[int, ...] = (128,)
        blocks = _tiles((call.nx, 16), (call.ny, 8), (call.nz, 8))
    else:
        rows = min(8, 1 << (call.nv - 1).bit_length())
        threads = rows, 128 // rows, min(4, call.views)
        blocks = _tiles(*zip((call.nv, call.nu, call.views), threads, strict=True))
    large = math.prod(n + 4 for n in call.scan.volume_shape) >= 2**31
    constants = {
        "MODEL": call.model.capitalize(),
        "REAL": call.real,
        "INDEX": "Long" if large else "int",
    }
    arguments = source, target, call.poses(), call.grid
    call.launch("rays", name, call.batch * blocks, threads, *arguments, **constants)


def _gather_rays(call: _Call) -> None:
    volumes = call.source
    if call.nz > 1:
        volumes = call.transpose(volumes, torch.empty_like(volumes), call.nz)
    _launch_rays(call, "gather_rays", volumes, call.target)


def _scatter_rays(call: _Call) -> None:
    if torch.are_deterministic_algorithms_enabled():
        _launch_rays(call, "scatter_rays_in_order", call.source, call.target, in_order=True)
    elif call.nz == 1:
        _launch_rays(call, "scatter_rays", call.source, call.target.zero_())
    else:
        volumes = torch.zeros_like(call.target)
        _launch_rays(call, "scatter_rays", call.source, volumes)
        call.transpose(volumes, call.target, call.ny * call.nx)


def _launch_voxels(call: _Call, name: str, threads: int) -> None:
    arguments = call.source, call.target, call.poses(), call.grid, threads
    call.launch("voxels", name, _tiles((threads, 128)), (128,), *arguments, REAL=call.real)


def _gather_voxels(call: _Call) -> None:
    _launch_voxels(call, "gather_voxels", call.target.numel())


def _scatter_voxels(call: _Call) -> None:
    if torch.are_deterministic_algorithms_enabled():
        _launch_voxels(call, "scatter_voxels_in_order", call.target.numel())
    else:
        call.target.zero_()
        _launch_voxels(call, "scatter_voxels", call.source.numel())


def _upright_forward(call: _Call) -> None:
    file = "upright_forward"
    columns, views, sweep, *_ = TILES[file].values()
    pitch = 4 * _tiles((call.nz + 4, 4))
    volumes = call.source.new_empty(call.batch, call.ny, call.nx, pitch)
    call.transpose(call.source, volumes, call.nz, before=2)
    rays = _fitting(file, "RAYS", call.nv, 32, overhead=1)
    blocks = sweep * _tiles((call.nu, columns), (call.views, sweep * views), (call.nv, 32 * rays))
    arguments = volumes, call.target, call.pencils(), call.grid, np.int32(pitch)
    call.launch(file, file, call.batch * blocks, (32, columns, views), *arguments, RAYS=rays)


def _upright_adjoint(call: _Call) -> None:
    file = "upright_adjoint"
    tile_x, tile_y, patch, *_ = TILES[file].values()
    slices = _fitting(file, "SLICES", call.nz, 32, overhead=1)
    pencils, columns = call.pencils(), torch.empty_like(call.source)
    blocks = call.batch * call.views * _tiles((call.nu, 32), (call.nv, 32))
    arguments = call.source, columns, pencils, call.grid
    call.launch(file, "weigh_columns", blocks, (32, 8), *arguments, SLICES=slices)
    blocks = _tiles((call.nx, patch * tile_x), (call.ny, patch * tile_y), (call.nz, 32 * slices))
    blocks *= call.batch * patch * patch
    arguments = columns, call.target, pencils, call.grid
    reach = np.int32(call.choice.reach)
    call.launch(file, file, blocks, (32, tile_x, tile_y), *arguments, reach, SLICES=slices)


def _image_groups(call: _Call, file: str) -> tuple[int, int, int]:
    """The number of images, of images in a group, and of groups."""
    images = call.batch * call.nz
    width = _fitting(file, "WIDTH", images, 1, overhead=6)
    return images, width, _tiles((images, width))


def _planar_forward(call: _Call) -> None:
    file = "planar_forward"
    columns, views = TILES[file].values()
    images, width, groups = _image_groups(call, file)
    lanes, cells = _tiles((width, 4)), (call.ny + 4) * (call.nx + 4 | 1)
    packs = call.source.new_empty(groups, cells, width)
    blocks = groups * _tiles((cells * lanes, 256))
    call.launch(
        file,
        "interleave_images",
        blocks,
        (256,),
        call.source,
        packs,
        call.grid,
        images,
        WIDTH=width,
    )
    blocks = groups * _tiles((call.nu, columns), (call.views, views))
    arguments = packs, call.target, call.pencils(), call.grid, images
    call.launch(file, file, blocks, (lanes, columns, views), *arguments, WIDTH=width)


def _planar_back(call: _Call) -> None:
    file = "planar_back"
    images, width, groups = _image_groups(call, file)
    constants = {"WIDTH": width, "SIDDON": int(call.model == "Siddon")}
    shared = call.pencils() if call.model == "Siddon" else call.poses(), call.grid, images
    rays = call.source.new_empty(groups, call.views, _tiles((call.nu, 8)), width, 8)
    blocks = groups * call.views * _tiles((call.nu, 128))
    call.launch(file, "interleave_rays", blocks, (128,), call.source, rays, *shared, **constants)
    blocks = groups * _tiles((call.nx, 16), (call.ny, 8))
    call.launch(file, file, blocks, (128,), rays, call.target, *shared, **constants)


def _voxel_back(call: _Call) -> None:
    file, columns = "voxel_back", call.batch * _tiles((call.nx, 16), (call.ny, 16))
    slices, pitch, size = call.scan.derived(_back_tile, columns, call.launch.processors)
    constants = {
        "SLICES": slices,
        "UPRIGHT": int(call.choice.family == "upright"),
        "VECTOR": 1 if call.nu % 4 or call.source.data_ptr() % 16 else 4,
    }
    arguments = call.source, call.target, call.poses(), call.grid, np.int32(pitch), np.int32(size)
    blocks = columns * _tiles((call.nz, slices))
    call.launch(file, file, blocks, (256,), *arguments, shared=8 * size, **constants)


def _back_tile(scan: Scan, columns: int, processors: int) -> tuple[int, int, int]:
    """The slices a block that finish soonest, and the pitch and size of their tile."""
    tiles = {n: shadow_tile(scan, n) for n in VARIANTS["voxel_back"]["SLICES"]}

    def duration(slices: int) -> int:
        return max(columns * _tiles((scan.volume_shape[0], slices)), 3 * processors) * (slices + 6)

    slices = min((n for n, tile in tiles.items() if tile), key=duration)
    return slices, *tiles[slices]
