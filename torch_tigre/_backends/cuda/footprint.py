"""The footprint model's tuned kernels: what they need of a scan, and the launches of its own ones.

Going forward on an upright or a planar scan, it shares the kernels of FDK's model.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..._nvrtc.sources import Source
from ..symmetry import TURNS
from . import packing, sharing
from .bounds import Bounds, window
from .call import power_of_two, tiles
from .packing import Margins, Piece
from .program import SOURCE, TARGET, Draft, Operand
from .sharing import WIDTHS, Abilities, Pass

_DEPTHS = (4, 16)  # slices that a block can take
WEIGH = Source("weigh.cu", {"WIDTH": WIDTHS})
OBLIQUE_FORWARD = Source(
    "oblique/footprint_forward.cu", {"WIDTH": WIDTHS}, {"ROWS": 3, "COLUMNS": 3}
)
OBLIQUE_BACK = Source("oblique/footprint_back.cu", {"WIDTH": WIDTHS})
UPRIGHT_BACK = Source(
    "upright/footprint_back.cu",
    {"WIDTH": WIDTHS, "SLICES": _DEPTHS},
    {"BLOCKS": {1: 4, 2: 3, 4: 2}},
)

_COSTS = {1: 1.0, 2: 1.4, 4: 2.3}  # of a walk of each width
_SMALL = 0.05  # radians at the source, for a pixel and for half a voxel: see csrc/cuda/strip.h
_STEEPEST = 0.24  # `Footprint::NEGLIGIBLE`, with room for voxels that are just off the panel


def is_distant(b: Bounds) -> bool:
    """Whether the source sees each pixel and each voxel at a small angle."""
    ahead, per_u, per_v = b.direction.transpose(1, 0, 2)
    normal, steps = np.cross(per_u, per_v), np.linalg.norm(b.direction[:, 1:], axis=-1)
    # Only its width counts for a pixel that is a line. A parallel beam has zeros on both sides.
    widest = steps[:, 0] if _is_2d(b) else steps.max(1)
    distance = np.abs((ahead * normal).sum(1))
    narrow = b.margin * widest * np.linalg.norm(normal, axis=1) <= _SMALL * distance
    depth = np.hypot(*b.scale.T[:2]) / math.sqrt(2) + np.abs(b.scale[:, 2]) / 2  # of half a voxel
    return bool((narrow & (b.margin * depth <= _SMALL * _nearest(b)) & (b.bend <= _SMALL)).all())


def _is_2d(b: Bounds) -> bool:
    """As `Footprint::is_2d`. Only the planar kernels take a row as a line."""
    return b.panel_shape[0] == 1 and 1 in b.volume_shape


def _nearest(b: Bounds) -> np.ndarray:
    """The least scale in the cylinder round the volume."""
    nz, ny, nx = b.volume_shape
    sideways, up = math.hypot(nx + 1, ny + 1) / 2, (nz + 1) / 2
    return b.scale[:, 3] - sideways * np.hypot(*b.scale.T[:2]) - up * np.abs(b.scale[:, 2])


def casts_boxes(b: Bounds) -> bool:
    """Whether an upright scan's rows rise with z, and its distant source casts boxes on them."""
    if not serves_obliquely(b):
        return False
    nv, rise = b.panel_shape[0], b.row[:, 2]
    beyond = rise / _nearest(b)  # the most rows that a voxel spans
    edges = -1 - beyond, nv + beyond
    if b.curved:  # a point's row then depends on its distance from the source, in any direction
        across = (b.column - (b.panel_shape[1] - 1) / 2 * b.scale) * b.bend[:, None]
        steepest = np.linalg.norm(np.stack([across, b.scale], 1)[..., :2], 2, (1, 2))
        slopes = [np.abs(edge - (nv - 1) / 2 + b.lift) * steepest for edge in edges]
    else:
        slopes = [np.hypot(*(b.row - edge[:, None] * b.scale).T[:2]) for edge in edges]
    return bool((b.margin * np.maximum(*slopes) < _STEEPEST * rise).all())


def serves_obliquely(bounds: Bounds) -> bool:
    return is_distant(bounds) and not _is_2d(bounds)


def serves_upright(bounds: Bounds, shared: int) -> bool:
    """For a scan that is upright."""
    return casts_boxes(bounds) and _tile(bounds, 1, _DEPTHS[0])[2] <= shared


def solid_window(bounds: Bounds, slices: int) -> tuple[int, int]:
    """As `window`, for `Window::solid`, which adds half a pixel at each end."""
    rows, columns = bounds.derived(window, slices, 0.5, 0.5)
    return rows + 1, columns + 1


def _tile(bounds: Bounds, width: int, slices: int) -> tuple[int, int, int]:
    """The pitch and size in packs of a tile of upright/footprint_back.cu, and the bytes of both."""
    rows, pitch = solid_window(bounds, slices)
    banks = 32 // width  # in packs. Half of them between two rows keeps a warp's reads apart.
    pitch += (banks // 2 - pitch) % banks
    return pitch, pitch * rows, 8 * width * pitch * rows


def _abilities(bounds: Bounds, shared: int) -> Abilities:
    """The widths whose tiles fit in shared memory at their full depth."""
    widths = [w for w in WIDTHS if w == 1 or _tile(bounds, w, _DEPTHS[-1])[2] <= shared]
    costs = tuple((width, _COSTS[width]) for width in widths)
    return Abilities(costs, tuple(turns for turns in TURNS if turns.width in widths))


def _weighed(draft: Draft, one: Pass) -> Iterator[tuple[Piece, tuple[Operand | np.ndarray, ...]]]:
    """Packs the projections, and yields each piece with the first arguments of its transpose."""
    poses, pixels = sharing.poses(draft, one), draft.nv * draft.nu
    packs, pieces = packing.runs_of_walks(draft, one, one.width * pixels)
    for piece in pieces:
        tables, blocks = (
            (poses, piece.grid, piece.sharing),
            piece.groups * piece.walks * tiles((pixels, 256)),
        )
        draft.launch(
            WEIGH, "weigh_pixels", blocks, (256,), (SOURCE, packs, *tables), {"WIDTH": one.width}
        )
        yield piece, (packs, TARGET, *tables)


def backproject_upright(draft: Draft, may_turn: bool) -> None:
    """This model's weights are smooth, so its passes need not be those of its transpose."""
    bounds, most = draft.bounds, draft.limits.shared
    for one in sharing.passes(draft, draft.items, bounds.derived(_abilities, most), may_turn):
        is_deep = draft.nz > 2 * _DEPTHS[0] and _tile(bounds, one.width, _DEPTHS[1])[2] <= most
        slices, (nx, ny) = _DEPTHS[is_deep], one.sector(draft.nx, draft.ny)
        *sizes, shared = _tile(bounds, one.width, slices)
        constants = {"WIDTH": one.width, "SLICES": slices}
        for piece, first in _weighed(draft, one):
            blocks = piece.groups * tiles((nx, 16), (ny, 16), (draft.nz, slices))
            launch = blocks, (256,), (*first, *map(np.int32, sizes)), constants, shared
            draft.launch(UPRIGHT_BACK, "footprint_back", *launch)


def backproject_obliquely(draft: Draft, one: Pass) -> None:
    nx, ny = one.sector(draft.nx, draft.ny)
    for piece, arguments in _weighed(draft, one):
        blocks = piece.groups * tiles((nx, 8), (ny, 8), (draft.nz, 4))
        draft.launch(
            OBLIQUE_BACK, "footprint_oblique", blocks, (256,), arguments, {"WIDTH": one.width}
        )


def project_obliquely(draft: Draft, one: Pass) -> None:
    rows, columns = (OBLIQUE_FORWARD.tile()[name] for name in ("ROWS", "COLUMNS"))
    lanes, poses = min(8, power_of_two(tiles((draft.nv, rows)))), sharing.poses(draft, one)
    blocks = tiles((draft.nv, rows * lanes), (draft.nu, columns * 64 // lanes), (one.walks, 2))
    for packs, piece, pitch in packing.slabs(draft, one, Margins(0, 0)):
        arguments = packs, TARGET, poses, piece.grid, piece.sharing, pitch
        launch = piece.groups * blocks, (lanes, 64 // lanes, 2), arguments, {"WIDTH": one.width}
        draft.launch(OBLIQUE_FORWARD, "footprint_forward", *launch)
