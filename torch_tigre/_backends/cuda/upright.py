"""Kernels for a panel whose columns run along z, in which lanes run along z too.

Joseph's model going forward, and the voxel-driven one going back, share the oblique kernels.
"""

import math

import numpy as np

from ..._models import JOSEPH, SIDDON, Model
from ..._nvrtc.sources import Constants, Source
from ..symmetry import TURNS
from . import oblique, packing, sharing
from .bounds import Bounds, is_upright
from .call import Call, Size, cheapest, tiles
from .packing import Margins
from .sharing import WIDTHS, Abilities, Pass

# What a thread may own, for each width.
_RAYS = {1: (1, 2, 3, 4), 2: (1, 2, 3, 4), 4: (1, 2, 3, 4)}
_VOXEL_RAYS = {1: (1, 2, 3, 4), 2: (1, 2), 4: (1, 2)}
_SLICES = {1: (1, 2, 4, 8), 2: (1, 2, 4, 8), 4: (1, 2, 4)}
FORWARD = Source(
    "upright/forward.cu",
    {"MODEL": (SIDDON,), "WIDTH": WIDTHS, "RAYS": _RAYS[1]},
    {"LANES": 32, "COLUMNS": 4, "VIEWS": 2, "SWEEP": 8, "BLOCKS": {1: 4, 2: 3, 4: 3}, "UNROLL": 2},
    lambda constants: constants["RAYS"] in _RAYS[constants["WIDTH"]],
)
ADJOINT = Source(
    "upright/adjoint.cu",
    {"MODEL": (SIDDON, JOSEPH), "WIDTH": WIDTHS, "SLICES": _SLICES[1]},
    {"TILE_X": 2, "TILE_Y": 2, "PATCH": 16, "BLOCKS": 3, "SKIP": 1, "DEAL": 0},
    lambda constants: constants["SLICES"] in _SLICES[constants["WIDTH"]],
)
VOXEL_FORWARD = Source(
    "upright/voxel_forward.cu",
    {"WIDTH": WIDTHS, "RAYS": _VOXEL_RAYS[1]},
    {"LANES": 32, "COLUMNS": 2, "VIEWS": 4, "SWEEP": 4, "SPAN": 3, "STRETCH": 16, "BLOCKS": {1: 4, 2: 3, 4: 2}, "SKIP": 0},
    lambda constants: constants["RAYS"] in _VOXEL_RAYS[constants["WIDTH"]],
)
RAYS = Source("upright/rays.cu", {"MODEL": (SIDDON,), "PARALLEL": (0,), "WIDTH": (2, 4)}, {"PIXELS": 64, "VIEWS": 4, "SWEEP": 4, "BLOCKS": 6, "UNROLL": 1, "ROWS": 16, "DEFER": 0})
SLIT = Source("upright/slit.cu", {"MODEL": (SIDDON,), "WIDTH": WIDTHS, "ROWS": (1, 2, 3, 4)}, {"TILE_X": 2, "TILE_Y": 4, "PATCH": 8, "BLOCKS": 4, "UNROLL": 4})
_BY_RAY = True
_SLIT = False

_ABILITIES = Abilities(((1, 1.0), (2, 1.3), (4, 2.0)), TURNS)
_RAY_MARGINS, _VOXEL_MARGINS = Margins(0, 2), Margins(0, 0)
_WARPS = 4  # for each processor, which a launch needs if turns are to repay their loss of threads

# The adjoint counts pairs of a view and a column in 32 bits, and a call has at most 2^24 views.
_MOST_PAIRS, _MOST_VIEWS = 2**30, 2**24


def serves(bounds: Bounds, model: Model, shared: int) -> bool:
    if not is_upright(bounds, model):
        return False
    if not model.follows_rays:
        return oblique.serves(bounds, model, shared)
    if bounds.parallel or not oblique.source_is_near(bounds, model):
        return False
    if model is JOSEPH and not oblique.is_compact(bounds.volume_shape):
        return False
    views = len(bounds.start) if bounds.margin == 1 else _MOST_VIEWS
    if not 0 < bounds.derived(_columns_a_cell, model) * views < _MOST_PAIRS:
        return False
    return _SLIT or not (_is_slit(bounds) and oblique.serves(bounds, model, shared))


def _is_slit(b: Bounds) -> bool:
    """Whether a view sees few of many slices, as on a helix, so that lanes along z would idle."""
    seen = b.panel_shape[0] * np.abs(b.scale[:, 3] / b.row[:, 2]).max()
    return bool(seen < min(48, b.volume_shape[0] / 3))


def _columns_a_cell(b: Bounds, model: Model) -> int:
    """The most detector columns that see one voxel, or 0 if these kernels cannot serve the scan."""
    (_, ny, nx), (nv, nu) = b.volume_shape, b.panel_shape
    ahead, per_u, per_v = b.direction.transpose(1, 0, 2)
    # Pencils are whole lines, so the volume must lie well in front of the source. This is the least
    # scale in the cylinder round it.
    front = b.scale[:, 3] - math.hypot(nx + 2, ny + 2) / 2 * np.hypot(b.scale[:, 0], b.scale[:, 1])
    if (front <= 0.05 * np.abs(b.scale[:, 3])).any() or (per_v[:, 2] <= 0).any():
        return 0
    # Seen from above, no ray's direction is shorter than `shortest`, nor longer than `longest`.
    area = np.abs(ahead[:, 0] * per_u[:, 1] - ahead[:, 1] * per_u[:, 0])
    shortest = area / np.hypot(per_u[:, 0], per_u[:, 1]) * np.cos(b.bend * nu / 2)
    longest = np.maximum(*(np.hypot(*(ahead + u * per_u).T[:2]) for u in (-nu / 2, nu / 2)))
    # A ray may cross only one z face in a slab, where it travels up to √2 cells.
    rise = math.sqrt(2) * (np.abs(ahead[:, 2]) + per_v[:, 2] * nv / 2)
    if (b.margin * rise >= 0.98 * shortest).any():
        return 0
    # The lines that see a cell fill a strip √2 cells wide, or 2 in Joseph's model, and
    # `Pencil::shadow` adds up to a tenth. Neighbouring lines are closest where the volume begins.
    width = 1.5 if model is SIDDON else 2.2
    columns = width / (area / longest * -b.start * front / b.scale[:, 3])
    # On a curved panel it adds a share of up to the angle that the strip spans.
    return int(b.margin * (columns * (1 + columns * b.bend) + 2e-6 * nu).max()) + 1


def _passes(call: Call) -> tuple[Pass, ...]:
    """Both directions get the same, so that they walk the very same rays."""
    warps = call.batch * tiles((call.nx, 2), (call.ny, 2), (call.nz, 128))
    may_turn = warps >= _WARPS * call.launch.limits.processors
    may_turn = may_turn and packing.has_room_for_turns(call, oblique.RAY_MARGINS)
    return sharing.passes(call, call.items, _ABILITIES, may_turn)


def to_projections(call: Call) -> None:
    for one in _passes(call):
        if call.model is JOSEPH:
            oblique.project_rays(call, one)
        elif call.model is SIDDON and one.width > 1 and _BY_RAY:
            oblique.project_rays(call, one, RAYS, 'upright_rays')
        else:
            _project(call, one)


def to_volume(call: Call) -> None:
    if not call.model.follows_rays:
        return oblique.backproject_voxels(call, upright=True)
    for one in _passes(call):
        _backproject_rays(call, one)


def workspace(model: Model, to_volume: bool, size: Size) -> list[int]:
    if to_volume:  # the last group of items may have an empty lane
        return (
            [size.band + size.band // size.items * (size.items > 1)] if model.follows_rays else []
        )
    return oblique.workspace(model, to_volume, size)


def _project(call: Call, one: Pass) -> None:
    """See upright/rows.h."""
    constants: dict[str, object] = {"WIDTH": one.width}
    if call.model is SIDDON:
        source, name, margins, choices = FORWARD, "upright_forward", _RAY_MARGINS, _RAYS
        table, constants["MODEL"] = sharing.pencils(call, one), SIDDON
    else:
        source, name, margins, choices = VOXEL_FORWARD, "voxel_forward", _VOXEL_MARGINS, _VOXEL_RAYS
        table = sharing.poses(call, one)
    tile = source.tile(one.width)
    threads = lanes, columns, views = tile["LANES"], tile["COLUMNS"], tile["VIEWS"]
    constants["RAYS"] = rays = cheapest(choices[one.width], call.nv, lanes, 1)
    across, sweep = (call.nu, tile.get("SPAN", 1) * columns), tile["SWEEP"]
    blocks = sweep * tiles(across, (one.walks, sweep * views), (call.nv, lanes * rays))
    for packs, piece, pitch in packing.slabs(call, one, margins):
        arguments = packs, call.target, table, piece.grid, piece.sharing, pitch
        call.launch(source, name, piece.groups * blocks, threads, arguments, constants)


def _backproject_rays(call: Call, one: Pass) -> None:
    tile, slices = ADJOINT.tile(one.width), cheapest(_SLICES[one.width], call.nz, 32, 1)
    tile_x, tile_y, patch = tile["TILE_X"], tile["TILE_Y"], tile["PATCH"]
    constants: Constants = {"MODEL": call.model, "WIDTH": one.width, "SLICES": slices}
    nx, ny = one.sector(call.nx, call.ny)
    blocks = patch**2 * tiles((nx, patch * tile_x), (ny, patch * tile_y), (call.nz, 32 * slices))
    squares, threads = tiles((call.nu, 32), (call.nv, 32)), (32, tile_x, tile_y)
    reach = np.int32(call.bounds.derived(_columns_a_cell, call.model))
    pencils = sharing.pencils(call, one)
    columns, pieces = packing.runs_of_walks(call, one, call.nv * call.nu)
    for groups, walks, *structs in pieces:
        copy = call.source, columns, pencils, *structs
        call.launch(ADJOINT, "weigh_columns", groups * walks * squares, (32, 8), copy, constants)
        arguments = columns, call.target, pencils, *structs, reach
        if _SLIT and call.model is SIDDON and call.nv <= 128 and not one.step:
            tile_x, tile_y, patch = list(SLIT.tile(one.width).values())[:3]
            depth = min(call.nz, 1024 // one.width)
            blocks = patch**2 * tiles((nx, patch * tile_x), (ny, patch * tile_y), (call.nz, depth))
            own = {"MODEL": SIDDON, "WIDTH": one.width, "ROWS": tiles((call.nv, 32))}
            call.launch(SLIT, "slit_adjoint", groups * blocks, (32, tile_x, tile_y), (*arguments, np.int32(depth)), own, 4 * one.width * depth * tile_x * tile_y)
            continue
        call.launch(ADJOINT, "upright_adjoint", groups * blocks, threads, arguments, constants)
