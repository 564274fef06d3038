"""Kernels for scans whose slices are separate 2D problems, which are called images here."""

import numpy as np

from ..._models import MODELS, SIDDON, Model
from ..._nvrtc.sources import Source
from ..symmetry import Turns
from . import packing, sharing
from .bounds import Bounds, is_upright, window
from .call import Call, Size, tiles
from .sharing import Abilities, Pass

_WIDTHS = (1, 4, 8, 16)  # images that share one walk
_CHOICES = {"WIDTH": _WIDTHS, "MODEL": [m for m in MODELS.values() if "planar" in m.tuned]}
FORWARD = Source(
    "planar/forward.cu",
    _CHOICES,
    {"RUNS": 1, "VIEWS": 4, "SWEEP": 8, "BLOCKS": 4},
)
BACK = Source("planar/back.cu", _CHOICES, {"PAIRED": 0, "AHEAD": 1, "UNROLL": 1})

_WALK = 6  # a walk costs about as much as this many images' loads


def serves(bounds: Bounds, model: Model, shared: int) -> bool:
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
    if model.follows_rays:  # see PITCH in planar/views.h
        return rays, 16 * rays * 16 * (tiles((width, 4)) + 1 | 1)
    rays += 1  # a pair reads three rays, even if it needs two
    return rays, 16 * rays * 4 * min(width, 4) * (tiles((width, 4)) | 1)


def _abilities(bounds: Bounds, model: Model, shared: int) -> Abilities:
    """The widths whose tiles fit in shared memory."""
    widths = [width for width in _WIDTHS if _tile(bounds, model, width)[1] <= shared]
    costs = tuple((width, (width + _WALK) / (1 + _WALK)) for width in widths)
    return Abilities(costs, (Turns(4, 1),) if 4 in widths else ())


def _passes(call: Call) -> tuple[Pass, ...]:
    """Both directions get the same, so that they walk the very same rays."""
    processors, shared = call.launch.limits
    # Going back, turns leave a quarter of the blocks. Going forward, they need 8 copies of an image.
    may_turn = 2 * call.batch * call.nz * tiles((call.nx, 32), (call.ny, 32)) >= processors
    may_turn = may_turn and 8 * (call.ny + 4) * (call.nx + 4) <= packing.room(call)
    abilities = call.bounds.derived(_abilities, call.model, shared)
    return sharing.passes(call, call.items * call.nz, abilities, may_turn)


def to_projections(call: Call) -> None:
    cells = (call.ny + 4) * (call.nx + 4)
    for one in _passes(call):
        tile, lanes = FORWARD.tile(one.width), tiles((one.width, 4))
        threads = _, rays, views = lanes, 32 // lanes * tile["RUNS"], tile["VIEWS"]
        blocks = tile["SWEEP"] * tiles((call.nu, rays), (one.walks, views * tile["SWEEP"]))
        constants = {"WIDTH": one.width, "MODEL": call.model}
        table = (sharing.pencils if call.model is SIDDON else sharing.poses)(call, one)
        packs, pieces = packing.runs_of_groups(call, one, 2 * one.width * cells)
        for groups, _, *structs in pieces:
            copy, runs = (call.source, packs, *structs), groups * tiles((cells * lanes, 256))
            call.launch(FORWARD, "interleave_images", runs, (256,), copy, constants)
            arguments = packs, call.target, table, *structs
            call.launch(FORWARD, "planar_forward", groups * blocks, threads, arguments, constants)


def to_volume(call: Call) -> None:
    for one in _passes(call):
        size, shared = call.bounds.derived(_tile, call.model, one.width)
        constants = {"WIDTH": one.width, "MODEL": call.model}
        poses, (nx, ny) = sharing.poses(call, one), one.sector(call.nx, call.ny)
        views = sharing.pencils(call, one) if call.model is SIDDON else poses
        rays, pieces = packing.runs_of_walks(call, one, call.nu)
        for groups, walks, *structs in pieces:
            copy = call.source, rays, poses, *structs
            runs = groups * walks * tiles((call.nu, 128))
            call.launch(BACK, "interleave_rays", runs, (128,), copy, constants)
            arguments = rays, call.target, poses, views, *structs, np.int32(size)
            blocks = groups * tiles((nx, 16), (ny, 16))
            call.launch(BACK, "planar_back", blocks, (256,), arguments, constants, shared)


def workspace(model: Model, to_volume: bool, size: Size) -> list[int]:
    """One interleaved copy, or two going forward. Empty lanes at most double the images in it."""
    if to_volume:
        return [2 * size.band]
    cells = (size.ny + 4) * (size.nx + 4)
    one_piece = max(packing.most_room(size), 2 * max(_WIDTHS) * cells)
    return [min(4 * size.items * size.nz * cells, one_piece)]
