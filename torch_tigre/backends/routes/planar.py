"""Kernels for scans whose slices are separate 2D problems: "images"."""

import numpy as np

from ...scan.core import Scan
from ..kernels import TILES, VARIANTS
from ..windows import planar_tile
from .call import Call, cheapest, tiles

WORKSPACE_FLOOR = 32 << 20  # bytes that the interleaved copy may take, however small the data


def forward(call: Call) -> None:
    file = "planar_forward"
    views = TILES[file]["VIEWS"]
    width = cheapest(VARIANTS[file]["WIDTH"], call.batch * call.nz, 1, 6)
    constants = {"WIDTH": width, "MODEL": call.model.upper()}
    lanes, cells = tiles((width, 4)), (call.ny + 4) * (call.nx + 4)
    table = call.pencils() if call.model == "Siddon" else call.poses()
    chunks = _chunks(call, width, 2 * cells, call.source.nbytes)
    packs = call.source.new_empty(chunks[0][0] * width * 2 * cells)
    for groups, *images in chunks:
        arguments = call.source, packs, call.grid, *images
        blocks = groups * tiles((cells * lanes, 256))
        call.launch(file, "interleave_images", blocks, (256,), arguments, constants)
        arguments = packs, call.target, table, call.grid, *images
        blocks = groups * tiles((call.nu, 32 // lanes), (call.views, views))
        call.launch(file, file, blocks, (lanes, 32 // lanes, views), arguments, constants)


def back(call: Call) -> None:
    file, widths = "planar_back", call.scan.derived(_fitting, call.model, call.launch.limits.shared)
    width = cheapest(widths, call.batch * call.nz, 1, 6)
    size, shared = call.scan.derived(planar_tile, call.model, width)
    constants = {"WIDTH": width, "MODEL": call.model.upper()}
    poses = call.poses()
    views = call.pencils() if call.model == "Siddon" else poses
    # Half the source, as in `fdk` that is itself a temporary.
    chunks = _chunks(call, width, call.views * call.nu, call.source.nbytes // 2)
    rays = call.source.new_empty(chunks[0][0] * width * call.views * call.nu)
    for groups, *images in chunks:
        arguments = call.source, rays, poses, call.grid, *images
        blocks = groups * call.views * tiles((call.nu, 128))
        call.launch(file, "interleave_rays", blocks, (128,), arguments, constants)
        arguments = rays, call.target, poses, views, call.grid, *images, np.int32(size)
        blocks = groups * tiles((call.nx, 16), (call.ny, 16))
        call.launch(file, file, blocks, (256,), arguments, constants, shared)


def _fitting(scan: Scan, model: str, shared: int) -> tuple[int, ...]:
    widths = VARIANTS["planar_back"]["WIDTH"]
    return tuple(w for w in widths if scan.derived(planar_tile, model, w)[1] <= shared)


def _chunks(call: Call, width: int, floats: int, room: int) -> list[tuple[int, int, int]]:
    """(groups, first, end) for runs of images whose copies, `floats` each, fit in `room` bytes."""
    images = call.batch * call.nz
    step = width * max(1, max(WORKSPACE_FLOOR, room) // (4 * floats * width))
    runs = ((first, min(first + step, images)) for first in range(0, images, step))
    return [(tiles((end - first, width)), first, end) for first, end in runs]
