"""Kernels for any pose that keeps the source clear of the volume."""

from typing import Any

import numpy as np

from ...scan.core import Scan
from .. import tables
from ..choice import most_slices
from ..kernels import TILES, VARIANTS
from ..windows import ray_tile, voxel_tile
from . import generic
from .call import Call, tiles


def forward(call: Call) -> None:
    file = "oblique_forward"
    sweep, rows = TILES[file]["SWEEP"], min(16, 1 << (call.nv - 1).bit_length())
    blocks = tiles((call.nv, rows), (call.nu, 128 // rows), (call.views, 2 * sweep))
    # Pairs are faster, and take twice the memory.
    padded = call.batch * (call.nz + 4) * (call.ny + 4) * (call.nx + 4)
    pairs = call.model == "interpolated" and 2 * padded < 1.25 * (
        call.source.numel() + call.target.numel()
    )
    constants = _constants(call) | {"PAIRS": int(pairs)}
    if pairs:
        volumes = call.source.new_empty(2 * padded)
        squares = call.batch * tiles(((call.ny + 4) * (call.nx + 4), 32), (call.nz + 4, 32))
        call.launch(
            file, "make_pairs", squares, (32, 8), (call.source, volumes, call.grid), constants
        )
    else:
        volumes = call.columns(2, 2, call.nz + 4)
    arguments = volumes, call.target, call.poses(), call.grid
    call.launch(
        file, file, call.batch * sweep * blocks, (rows, 128 // rows, 2), arguments, constants
    )


def adjoint(call: Call) -> None:
    file = "oblique_back"
    group = VARIANTS[file]["GROUP"][
        -1 if call.model != "Siddon" or call.scan.derived(_slanted) else 0
    ]
    records, shared = call.scan.derived(ray_tile, call.model, group)
    blocks = call.batch * tiles((call.nx, 16), (call.ny, 16), (call.nz, TILES[file]["SLICES"]))
    arguments = call.source, call.target, call.poses(), call.grid, np.int32(records)
    call.launch(file, file, blocks, (256,), arguments, _constants(call) | {"GROUP": group}, shared)


def voxel_forward(call: Call) -> None:
    if call.nz > most_slices(call.scan):  # this model has no grazing rays to settle alike
        return generic.scatter_voxels(call)
    file = "voxel_oblique"
    rows, columns, sweep = TILES[file].values()
    lanes = min(16, 1 << (tiles((call.nv, rows)) - 1).bit_length())
    blocks = tiles(
        (call.nv, rows * lanes), (call.nu, columns * 128 // lanes), (call.views, 2 * sweep)
    )
    arguments = call.columns(), call.target, call.poses(), call.grid
    call.launch(file, file, call.batch * sweep * blocks, (lanes, 128 // lanes, 2), arguments, {})


def voxel_back(call: Call) -> None:
    file, columns = "voxel_back", call.batch * tiles((call.nx, 16), (call.ny, 16))
    slices, pitch, size = call.scan.derived(_quickest_tile, columns, call.nz, *call.launch.limits)
    constants = {
        "SLICES": slices,
        "UPRIGHT": int(call.choice.family == "upright"),
        "VECTOR": 1 if call.nu % 4 or call.source.data_ptr() % 16 else 4,
    }
    arguments = call.source, call.target, call.poses(), call.grid, np.int32(pitch), np.int32(size)
    call.launch(
        file, file, columns * tiles((call.nz, slices)), (256,), arguments, constants, 8 * size
    )


def _constants(call: Call) -> dict[str, Any]:
    return {
        "MODEL": call.model.upper(),
        "PARALLEL": int(call.model == "Siddon" and call.scan.parallel),
    }


def _slanted(scan: Scan) -> bool:
    """Whether the cells of a slice land on many rows, so that their loads collide in the banks."""
    r = scan.derived(tables.rays)
    middle = r.row - (scan.panel_shape[0] - 1) / 2 * r.scale
    return bool(np.mean(np.hypot(middle[:, 0], middle[:, 1]) / r.scale[:, 3]) > 0.25)


def _quickest_tile(
    scan: Scan, columns: int, nz: int, processors: int, shared: int
) -> tuple[int, ...]:
    """The slices a block that finish soonest, and the pitch and size of their tile."""

    def duration(slices: int, pitch: int, size: int) -> float:
        blocks = max(columns * tiles((nz, slices)), 3 * processors)
        crowding = max(1, 2.2 * 8 * size / shared)  # large tiles leave room for few blocks
        return blocks * (slices + 6) * crowding

    options = [(n, *voxel_tile(scan, n)) for n in VARIANTS["voxel_back"]["SLICES"]]
    return min((o for o in options if 8 * o[2] <= shared), key=lambda o: duration(*o))
