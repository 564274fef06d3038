"""Kernels for any pose that keeps the source clear of the volume."""

import math

import numpy as np

from ..._models import INTERPOLATED, RAY_MODELS, SIDDON, Model
from ..._nvrtc.sources import Constants, Source
from . import generic
from .bounds import Bounds, window
from .call import Call, Size, power_of_two, tiles


def _has_its_model(constants: Constants) -> bool:
    """Whether each switch that bears on one model is set for that one alone."""
    owners = {"PARALLEL": SIDDON, "PAIRS": INTERPOLATED}
    return all(constants["MODEL"] is model for name, model in owners.items() if constants.get(name))


_CHOICES = {"MODEL": [m for m in RAY_MODELS if "oblique" in m.tuned], "PARALLEL": (0, 1)}
_DEPTHS = (4, 16, 32)  # slices that a block of voxel_back.cu can take
FORWARD = Source("oblique/forward.cu", {**_CHOICES, "PAIRS": (0, 1)}, {"SWEEP": 4}, _has_its_model)
BACK = Source(
    "oblique/back.cu", {**_CHOICES, "GROUP": (1, 2)}, {"SLICES": 8, "PITCH": 3}, _has_its_model
)
VOXEL_FORWARD = Source("oblique/voxel_forward.cu", tiles={"ROWS": 4, "COLUMNS": 2, "SWEEP": 4})
VOXEL_BACK = Source(
    "oblique/voxel_back.cu", {"SLICES": _DEPTHS, "UPRIGHT": (0, 1), "VECTOR": (1, 4)}
)

# Siddon's tuned kernels place each crossing by its distance from the source, in float32. This many
# voxels away, that is good to a thousandth of a voxel.
_FARTHEST_SOURCE = 1e4


def serves(bounds: Bounds, model: Model, shared: int, in_parts: bool) -> bool:
    if not model.follows_rays:
        return 8 * _voxel_tile(bounds, _DEPTHS[0])[1] <= shared
    usable = source_is_near(bounds, model) and is_compact(bounds.volume_shape, in_parts)
    return usable and _ray_tile(bounds, model, 2)[1] <= shared


def source_is_near(bounds: Bounds, model: Model) -> bool:
    return model is not SIDDON or bounds.parallel or -bounds.start.min() <= _FARTHEST_SOURCE


def is_compact(shape: tuple[int, ...], in_parts: bool) -> bool:
    """Whether a copy of the volume with its margins can be indexed, and wastes little memory."""
    small = math.prod(n + 4 for n in shape) < max(2**22, 2 * math.prod(shape))
    return small and (in_parts or shape[0] <= most_slices(shape))


def most_slices(shape: tuple[int, ...]) -> int:
    """The most slices that these kernels can index with 32 bits, with a margin of 2 all round."""
    return max(1, (2**31 - 1) // ((shape[1] + 4) * (shape[2] + 4)) - 4)


def _ray_tile(bounds: Bounds, model: Model, group: int) -> tuple[int, int]:
    """The rays in a tile of oblique/back.cu, and its bytes."""
    slices, pitch = BACK.tiles.values()
    rows, columns = window(bounds, slices, model.reach, model.reach + (group - 1) / 2)
    rays = rows * ((columns + 7 - pitch) // 8 * 8 + pitch)
    return rays, rays * (16 if model is SIDDON else 32)  # one `Record` a ray, or two


def _voxel_tile(bounds: Bounds, slices: int) -> tuple[int, int]:
    """The pitch and the size, in floats, of each of the two tiles of oblique/voxel_back.cu."""
    rows, columns = window(bounds, slices, 0, 0)
    pitch = (columns + 6 + 15) // 32 * 32 + 16  # copies of 16 bytes overhang by up to 3 each way
    return pitch, pitch * (rows + 1)  # a pair of slices reads three rows, even if it needs two


def to_projections(call: Call) -> None:
    (_project_rays if call.model.follows_rays else _project_voxels)(call)


def to_volume(call: Call) -> None:
    _backproject_rays(call) if call.model.follows_rays else backproject_voxels(call, upright=False)


def workspace(model: Model, to_volume: bool, size: Size) -> list[int]:
    padded = size.items * (size.nz + 4) * (size.ny + 4) * (size.nx + 4)
    return [] if to_volume else [2 * padded if model is INTERPOLATED else padded]


def _project_rays(call: Call) -> None:
    sweep, rows = FORWARD.tiles["SWEEP"], min(16, power_of_two(call.nv))
    # Pairs are faster and take twice the memory, which must stay within 1.25 times the data's.
    padded = call.batch * (call.nz + 4) * (call.ny + 4) * (call.nx + 4)
    room = 1.25 * (call.source.numel() + call.target.numel())
    pairs = call.model is INTERPOLATED and 2 * padded < room
    constants = {**_constants(call), "PAIRS": int(pairs)}
    if pairs:
        volumes = call.source.new_empty(2 * padded)
        squares = call.batch * tiles(((call.ny + 4) * (call.nx + 4), 32), (call.nz + 4, 32))
        copy = call.source, volumes, call.grid
        call.launch(FORWARD, "make_pairs", squares, (32, 8), copy, constants)
    else:
        volumes = call.columns(2, 2, call.nz + 4)
    arguments = volumes, call.target, call.poses(), call.grid
    blocks = sweep * tiles((call.nv, rows), (call.nu, 128 // rows), (call.views, 2 * sweep))
    threads = rows, 128 // rows, 2
    call.launch(FORWARD, "oblique_forward", call.batch * blocks, threads, arguments, constants)


def _backproject_rays(call: Call) -> None:
    bounds = call.bounds
    group = 2 if call.model is not SIDDON or bounds.derived(_is_slanted) else 1
    records, shared = bounds.derived(_ray_tile, call.model, group)
    blocks = call.batch * tiles((call.nx, 16), (call.ny, 16), (call.nz, BACK.tiles["SLICES"]))
    arguments = call.source, call.target, call.poses(), call.grid, np.int32(records)
    constants = {**_constants(call), "GROUP": group}
    call.launch(BACK, "oblique_back", blocks, (256,), arguments, constants, shared)


def _project_voxels(call: Call) -> None:
    if call.nz > most_slices(call.scan.volume_shape):  # it has no grazing rays to settle alike
        return generic.to_projections(call)
    rows, columns, sweep = VOXEL_FORWARD.tiles.values()
    lanes = min(16, power_of_two(tiles((call.nv, rows))))
    patches = (call.nv, rows * lanes), (call.nu, columns * 128 // lanes), (call.views, 2 * sweep)
    arguments = call.columns(), call.target, call.poses(), call.grid
    blocks, threads = call.batch * sweep * tiles(*patches), (lanes, 128 // lanes, 2)
    call.launch(VOXEL_FORWARD, "voxel_oblique", blocks, threads, arguments, {})


def backproject_voxels(call: Call, upright: bool) -> None:
    columns = call.batch * tiles((call.nx, 16), (call.ny, 16))
    slices, pitch, size = call.bounds.derived(_quickest_tile, columns, call.nz, *call.launch.limits)
    vector = 1 if call.nu % 4 or call.source.data_ptr() % 16 else 4
    constants = {"SLICES": slices, "UPRIGHT": int(upright), "VECTOR": vector}
    arguments = call.source, call.target, call.poses(), call.grid, np.int32(pitch), np.int32(size)
    blocks = columns * tiles((call.nz, slices))
    call.launch(VOXEL_BACK, "voxel_back", blocks, (256,), arguments, constants, 8 * size)


def _constants(call: Call) -> Constants:
    return {
        "MODEL": call.model,
        "PARALLEL": int(call.model is SIDDON and call.scan.layout.parallel),
    }


def _is_slanted(b: Bounds) -> bool:
    """Whether the cells of a slice land on many rows, so that their loads collide in the banks.

    The measure is rows a cell, in the middle of the panel. Its threshold was found on an H100.
    """
    middle = b.row - (b.panel_shape[0] - 1) / 2 * b.scale
    return bool(np.mean(np.hypot(middle[:, 0], middle[:, 1]) / b.scale[:, 3]) > 0.25)


def _quickest_tile(
    bounds: Bounds, columns: int, nz: int, processors: int, shared: int
) -> tuple[int, ...]:
    """The slices a block that finish soonest, and the pitch and size of their tile."""

    def duration(slices: int, pitch: int, size: int) -> float:
        """A fit to times on an H100, in which a block's set-up costs as much as six slices."""
        blocks = max(columns * tiles((nz, slices)), 3 * processors)
        crowding = max(1, 2.2 * 8 * size / shared)  # large tiles leave room for few blocks
        return blocks * (slices + 6) * crowding

    options = [(slices, *bounds.derived(_voxel_tile, slices)) for slices in _DEPTHS]
    return min((o for o in options if 8 * o[2] <= shared), key=lambda o: duration(*o))
