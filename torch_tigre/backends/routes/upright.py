"""Kernels for a panel whose columns run along z, in which lanes run along z too."""

from typing import Any

import numpy as np
import torch

from ..kernels import TILES, VARIANTS
from .call import Call, cheapest, tiles


def forward(call: Call) -> None:
    pitch = 4 * tiles((call.nz + 4, 4))
    arguments = call.columns(before=2, pitch=pitch), call.target, call.pencils(), call.grid
    _launch_by_rows(call, "upright_forward", (*arguments, np.int32(pitch)))


def adjoint(call: Call) -> None:
    file = "upright_adjoint"
    tile_x, tile_y, patch = TILES[file].values()
    slices = cheapest(VARIANTS[file]["SLICES"], call.nz, 32, 1)
    pencils, columns = call.pencils(), torch.empty_like(call.source)
    constants = {"MODEL": call.model.upper(), "SLICES": slices}
    blocks = call.batch * call.views * tiles((call.nu, 32), (call.nv, 32))
    arguments = call.source, columns, pencils, call.grid
    call.launch(file, "weigh_columns", blocks, (32, 8), arguments, constants)
    blocks = tiles((call.nx, patch * tile_x), (call.ny, patch * tile_y), (call.nz, 32 * slices))
    gather = columns, call.target, pencils, call.grid, np.int32(call.choice.reach)
    call.launch(file, file, blocks * call.batch * patch**2, (32, tile_x, tile_y), gather, constants)


def voxel_forward(call: Call) -> None:
    _launch_by_rows(call, "voxel_forward", (call.columns(), call.target, call.poses(), call.grid))


def _launch_by_rows(call: Call, file: str, arguments: tuple[Any, ...]) -> None:
    columns, views, sweep, *_ = TILES[file].values()
    span = TILES[file].get("SPAN", 1)
    rays = cheapest(VARIANTS[file]["RAYS"], call.nv, 32, 1)
    blocks = sweep * tiles(
        (call.nu, span * columns), (call.views, sweep * views), (call.nv, 32 * rays)
    )
    call.launch(file, file, call.batch * blocks, (32, columns, views), arguments, {"RAYS": rays})
