"""Kernels for a panel whose columns run along z, in which lanes run along z too.

Joseph's model going forward, and FDK's going back, share the oblique kernels.
"""

import math

import numpy as np

from ..._models import FDK, FOOTPRINT, JOSEPH, SIDDON, Model
from ..._nvrtc.sources import Source
from ..symmetry import TURNS
from . import footprint, oblique, packing, sharing
from .bounds import Bounds, is_upright
from .call import Size, cheapest, tiles
from .packing import Margins
from .program import SOURCE, TARGET, Draft
from .sharing import WIDTHS, Abilities, Pass

# What a thread may own, for each width.
_RAYS: tuple[int, ...] = (1, 2, 3, 4)
_VOXEL_RAYS = {1: _RAYS, 2: (1, 2), 4: (1, 2)}
_SLICES = {1: (1, 2, 4, 8), 2: (1, 2, 4), 4: (1, 2, 4)}
FORWARD = Source(
    "upright/forward.cu",
    {"MODEL": (SIDDON,), "WIDTH": WIDTHS, "RAYS": _RAYS},
    {"COLUMNS": 4, "VIEWS": 2, "SWEEP": {1: 8, 2: 16, 4: 16}, "BLOCKS": {1: 4, 2: 2, 4: 2}},
)
SPARSE = Source(
    "upright/sparse.cu",
    {"MODEL": (SIDDON,), "WIDTH": (2, 4)},
    {"ROWS": 8, "PIXELS": 32, "VIEWS": 8, "SWEEP": 4, "BLOCKS": 6},
)
VOXEL_FORWARD = Source(
    "upright/voxel_forward.cu",
    {"MODEL": (FDK, FOOTPRINT), "WIDTH": WIDTHS, "RAYS": _RAYS},
    {
        "COLUMNS": 2,
        "VIEWS": 2,
        "SWEEP": 12,
        "SPAN": 4,
        "NEAR": 2,
        "UNROLL": 2,
        "BLOCKS": {1: 3, 2: 3, 4: 2},
    },
    lambda constants: constants["RAYS"] in _VOXEL_RAYS[constants["WIDTH"]],
)
ADJOINT = Source(
    "upright/adjoint.cu",
    {"MODEL": (SIDDON, JOSEPH), "WIDTH": WIDTHS, "SLICES": _SLICES[1]},
    {"TILE_X": 2, "TILE_Y": {1: 2, 2: 4, 4: 4}, "PATCH": {1: 16, 2: 8, 4: 8}},
    lambda constants: constants["SLICES"] in _SLICES[constants["WIDTH"]],
)
SLIT = Source(
    "upright/slit.cu",
    {"MODEL": (SIDDON,), "WIDTH": WIDTHS, "ROWS": _RAYS},
    {"TILE_X": 2, "TILE_Y": 2, "PATCH": 8, "BLOCKS": 4},
)

_ABILITIES = Abilities(((1, 1.0), (2, 1.3), (4, 2.0)), TURNS)
_RAY_MARGINS = Margins(0, 2, multiple=4)
_VOXEL_MARGINS = {FDK: Margins(0, 0), FOOTPRINT: Margins(0, 2)}
_SLIT_SUMS = 1024  # floats of shared memory for each warp of upright/slit.cu
_WARPS = 4  # for each processor, which a launch needs if turns are to repay their loss of threads

# The adjoint counts pairs of a view and a column in 32 bits, and a call has at most 2^24 views.
_MOST_PAIRS, _MOST_VIEWS = 2**30, 2**24


def serves(bounds: Bounds, model: Model, shared: int) -> bool:
    if not is_upright(bounds, model):
        return False
    if model is FOOTPRINT:
        return footprint.serves_upright(bounds, shared)
    if model is FDK:
        return oblique.serves(bounds, model, shared)
    if bounds.parallel or not oblique.source_is_near(bounds, model):
        return False
    if model is JOSEPH and not oblique.is_compact(bounds.volume_shape):
        return False
    views = len(bounds.start) if bounds.margin == 1 else _MOST_VIEWS
    if not 0 < bounds.derived(_columns_a_cell, model) * views < _MOST_PAIRS:
        return False
    is_wasteful = _slices_seen(bounds) < min(48, bounds.volume_shape[0] / 3)  # as lanes would idle
    if not is_wasteful or bounds.derived(_slides, model):
        return True
    return not oblique.serves(bounds, model, shared)


def _slices_seen(b: Bounds) -> float:
    """By one view, in the middle of the volume."""
    return b.panel_shape[0] * np.abs(b.scale[:, 3] / b.row[:, 2]).max()


def _is_sparse(b: Bounds) -> bool:
    """Whether a column has so few rays that upright/sparse.cu is the quicker, as on an H100."""
    return b.panel_shape[0] < max(256, 1.7 * _slices_seen(b))


def _slides(b: Bounds, model: Model) -> bool:
    """Whether upright/slit.cu suits: a view sees few slices, and the next one almost the same."""
    (nz, ny, nx), seen = b.volume_shape, _slices_seen(b)
    if model is not SIDDON or b.panel_shape[0] > 32 * max(_RAYS) or 2 * seen > nz:
        return False
    if b.margin > 1 or len(b.start) < 2:  # the order of the views is unknown
        return False
    # An outer ray's height at the volume's edge changes with the source's, and with its distance.
    climbs = np.abs(np.diff(b.origin[:, 0, 2] + b.start * b.direction[:, 0, 2]))
    swings = np.linalg.norm(np.diff(b.scale[:, :2] / b.scale[:, 3:], axis=0), axis=1)
    return bool(np.median(climbs + swings * max(nx, ny) / 2 * seen / 2) < 0.25)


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


def _passes(draft: Draft) -> tuple[Pass, ...]:
    """Both directions get the same, so that they walk the very same rays."""
    warps = draft.batch * tiles((draft.nx, 2), (draft.ny, 2), (draft.nz, 128))
    may_turn = warps >= _WARPS * draft.limits.processors
    may_turn = may_turn and packing.has_room_for_turns(draft, oblique.RAY_MARGINS)
    return sharing.passes(draft, draft.items, _ABILITIES, may_turn)


def to_projections(draft: Draft) -> None:
    for one in _passes(draft):
        if draft.model is JOSEPH:
            oblique.project_rays(draft, one)
        elif draft.model is SIDDON and one.width > 1 and draft.bounds.derived(_is_sparse):
            table, constants = sharing.pencils(draft, one), {"MODEL": SIDDON, "WIDTH": one.width}
            oblique.launch_rays(draft, one, SPARSE, "sparse_forward", table, constants)
        else:
            _project(draft, one)


def to_volume(draft: Draft) -> None:
    if draft.model is FOOTPRINT:
        return footprint.backproject_upright(draft, oblique.fills_gpu_with_turns(draft))
    if draft.model is FDK:
        return oblique.backproject_voxels(draft)
    for one in _passes(draft):
        _backproject_rays(draft, one)


def workspace(model: Model, to_volume: bool, size: Size) -> list[int]:
    if to_volume:
        return [] if model is FDK else [packing.packs_of_band(size)]
    return [max(_RAY_MARGINS.workspace(size), oblique.RAY_MARGINS.workspace(size))]


def _project(draft: Draft, one: Pass) -> None:
    """See upright/rows.h."""
    constants: dict[str, object] = {"MODEL": draft.model, "WIDTH": one.width}
    if draft.model is SIDDON:
        source, name, margins, choices = FORWARD, "upright_forward", _RAY_MARGINS, _RAYS
        table = sharing.pencils(draft, one)
    else:
        source, name, margins = VOXEL_FORWARD, "voxel_forward", _VOXEL_MARGINS[draft.model]
        table, choices = sharing.poses(draft, one), _VOXEL_RAYS[one.width]
    tile = source.tile(one.width)
    threads = _, columns, views = 32, tile["COLUMNS"], tile["VIEWS"]
    constants["RAYS"] = rays = cheapest(choices, draft.nv, 32, 1)
    across, sweep = (draft.nu, tile.get("SPAN", 1) * columns), tile["SWEEP"]
    blocks = sweep * tiles(across, (one.walks, sweep * views), (draft.nv, 32 * rays))
    for packs, piece, pitch in packing.slabs(draft, one, margins):
        arguments = packs, TARGET, table, piece.grid, piece.sharing, pitch
        draft.launch(source, name, piece.groups * blocks, threads, arguments, constants)


def _backproject_rays(draft: Draft, one: Pass) -> None:
    """See upright/passages.h."""
    slices = cheapest(draft.bounds.derived(_slices_a_lane, one.width), draft.nz, 32, 1)
    common = {"MODEL": draft.model, "WIDTH": one.width}
    constants = weighing = {**common, "SLICES": slices}
    numbers = [draft.bounds.derived(_columns_a_cell, draft.model)]
    source, name, depth, floats = ADJOINT, "upright_adjoint", 32 * slices, 0
    if not one.step and draft.bounds.derived(_slides, draft.model):
        source, name, depth = SLIT, "slit_adjoint", min(draft.nz, _SLIT_SUMS // one.width)
        constants, floats = {**common, "ROWS": tiles((draft.nv, 32))}, one.width * depth
        numbers.append(depth)

    tile = source.tile(one.width)
    tile_x, tile_y, patch = tile["TILE_X"], tile["TILE_Y"], tile["PATCH"]
    nx, ny = one.sector(draft.nx, draft.ny)
    blocks = patch**2 * tiles((nx, patch * tile_x), (ny, patch * tile_y), (draft.nz, depth))
    squares, threads = tiles((draft.nu, 32), (draft.nv, 32)), (32, tile_x, tile_y)
    pencils, shared = sharing.pencils(draft, one), 4 * floats * tile_x * tile_y
    columns, pieces = packing.runs_of_walks(draft, one, one.width * draft.nv * draft.nu)
    for groups, walks, *structs in pieces:
        copy = SOURCE, columns, pencils, *structs
        draft.launch(ADJOINT, "weigh_columns", groups * walks * squares, (32, 8), copy, weighing)
        arguments = columns, TARGET, pencils, *structs, *map(np.int32, numbers)
        draft.launch(source, name, groups * blocks, threads, arguments, constants, shared)


def _slices_a_lane(b: Bounds, width: int) -> tuple[int, ...]:
    """Where a slice has many rows, the packs that four slices a lane read would overflow L1."""
    is_crowded = width == 4 and b.panel_shape[0] > 1.6 * _slices_seen(b)
    return _SLICES[width][: -1 if is_crowded else None]
