"""Kernels for scans whose slices are separate 2D problems, which are called images here."""

import struct

import numpy as np

from ..._models import MODELS, SIDDON, Model
from ..._nvrtc.sources import Source
from .bounds import Bounds, is_upright, window
from .call import Call, Size, cheapest, tiles

_WIDTHS = (1, 4, 8, 16)  # images that share one walk
_CHOICES = {"WIDTH": _WIDTHS, "MODEL": [m for m in MODELS.values() if "planar" in m.tuned]}
FORWARD = Source("planar/forward.cu", _CHOICES, tiles={"VIEWS": 2})
BACK = Source("planar/back.cu", _CHOICES)

_WORKSPACE_FLOOR = 32 << 20  # bytes that the interleaved copy may take, however small the data
_WALK = 6  # a walk costs about as much as this many images' loads


def serves(bounds: Bounds, model: Model, shared: int, in_parts: bool) -> bool:
    fits = is_upright(bounds, model) and _rows_keep_to_their_slices(bounds, model)
    return fits and _tile(bounds, model, 1)[1] <= shared


def _rows_keep_to_their_slices(b: Bounds, model: Model) -> bool:
    """Whether, on an upright panel, each row sees the slice of its number alone."""
    nz, nv = b.volume_shape[0], b.panel_shape[0]
    if nz != nv or b.direction[:, 0, 2].any() or (nv > 1 and not b.parallel):
        return False
    # The height of each view's first and last ray above the bottom of its slice.
    heights = b.origin[:, 0, 2:] + (b.origin[:, 2, 2:] - 1) * [(1 - nv) / 2, (nv - 1) / 2]
    heights += nz // 2 - (nv - 1) / 2
    if model is SIDDON:
        return bool(heights.min() >= 0 and heights.max() < 1)
    return bool(np.abs(heights - 0.5).max() < 1e-7)  # or a neighbouring slice would have a share


def _tile(bounds: Bounds, model: Model, width: int) -> tuple[int, int]:
    """The rays in a tile of planar/back.cu, and the bytes of its 16 tiles for `width` images."""
    rays = bounds.derived(window, 1, model.reach + 0.5, 0)[1]  # cells are taken in pairs
    return rays, 16 * rays * 4 * (width + 4 if width > 4 else width)  # see PITCH


def to_projections(call: Call) -> None:
    views = FORWARD.tiles["VIEWS"]
    width = cheapest(_WIDTHS, call.items * call.nz, 1, _WALK)
    constants = {"WIDTH": width, "MODEL": call.model}
    lanes, cells = tiles((width, 4)), (call.ny + 4) * (call.nx + 4)
    table = call.pencils() if call.model is SIDDON else call.poses()
    chunks = _chunks(call, width, 2 * cells, call.source.nbytes)
    packs = call.source.new_empty(chunks[0][0] * width * 2 * cells)
    for count, groups in chunks:
        blocks = count * tiles((cells * lanes, 256))
        copy = call.source, packs, call.grid, groups
        call.launch(FORWARD, "interleave_images", blocks, (256,), copy, constants)
        arguments = packs, call.target, table, call.grid, groups
        blocks = count * tiles((call.nu, 32 // lanes), (call.views, views))
        threads = lanes, 32 // lanes, views
        call.launch(FORWARD, "planar_forward", blocks, threads, arguments, constants)


def to_volume(call: Call) -> None:
    bounds = call.bounds
    widths = bounds.derived(_widths_that_fit, call.model, call.launch.limits.shared)
    width = cheapest(widths, call.items * call.nz, 1, _WALK)
    size, shared = bounds.derived(_tile, call.model, width)
    constants = {"WIDTH": width, "MODEL": call.model}
    poses = call.poses()
    views = call.pencils() if call.model is SIDDON else poses
    # Half the source, as in `fdk` that is itself a temporary.
    chunks = _chunks(call, width, call.views * call.nu, call.source.nbytes // 2)
    rays = call.source.new_empty(chunks[0][0] * width * call.views * call.nu)
    for count, groups in chunks:
        blocks = count * call.views * tiles((call.nu, 128))
        copy = call.source, rays, poses, call.grid, groups
        call.launch(BACK, "interleave_rays", blocks, (128,), copy, constants)
        arguments = rays, call.target, poses, views, call.grid, groups, np.int32(size)
        blocks = count * tiles((call.nx, 16), (call.ny, 16))
        call.launch(BACK, "planar_back", blocks, (256,), arguments, constants, shared)


def workspace(model: Model, to_volume: bool, size: Size) -> list[int]:
    """One interleaved copy, or two going forward. `cheapest` at most doubles the images in it."""
    if to_volume:
        return [2 * size.band]
    cells = (size.ny + 4) * (size.nx + 4)
    one_chunk = max(_WORKSPACE_FLOOR // 4, size.slab, 2 * max(_WIDTHS) * cells)
    return [min(4 * size.items * size.nz * cells, one_chunk)]


def _widths_that_fit(bounds: Bounds, model: Model, shared: int) -> tuple[int, ...]:
    return tuple(width for width in _WIDTHS if _tile(bounds, model, width)[1] <= shared)


def _chunks(call: Call, width: int, floats: int, room: int) -> list[tuple[int, np.ndarray]]:
    """Runs of groups whose copies, `floats` an image, fit in `room` bytes.

    Each is a count, and the `Groups` of planar/images.h.
    """
    images = call.items * call.nz
    per_scan = tiles((images, width))
    total, step = call.scans * per_scan, max(1, max(_WORKSPACE_FLOOR, room) // (4 * floats * width))
    return [
        (
            min(step, total - first),
            np.frombuffer(struct.pack("IIq", first, per_scan, images), "V16"),
        )
        for first in range(0, total, step)
    ]
