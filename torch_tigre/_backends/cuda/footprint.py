"""What the footprint model needs of a scan for its tuned kernels, and its upright transpose."""

import math

import numpy as np

from ..._nvrtc.sources import Source
from ..symmetry import TURNS
from . import oblique, packing, sharing
from .bounds import Bounds, window
from .call import tiles
from .program import SOURCE, TARGET, Draft
from .sharing import WIDTHS, Abilities

_DEPTHS = (4, 16)  # slices that a block can take
BACK = Source(
    "upright/footprint_back.cu",
    {"WIDTH": WIDTHS, "SLICES": _DEPTHS},
    {"BLOCKS": {1: 4, 2: 3, 4: 2}},
)

_COSTS = {1: 1.0, 2: 1.4, 4: 2.3}  # of a walk of each width
_SMALL = 0.05  # radians at the source, for a pixel and for half a voxel: see csrc/cuda/strip.h
_STEEPEST = 0.24  # `Footprint::NEGLIGIBLE`, with room for voxels that are just off the panel


def is_distant(b: Bounds) -> bool:
    """Whether the source sees each pixel and each voxel of an upright scan at a small angle."""
    (p, q), (s, t) = b.column.T[:2], b.scale.T[:2]
    narrow = b.margin * (s * s + t * t) <= _SMALL * np.abs(p * t - q * s)
    far = b.margin * np.hypot(s, t) / math.sqrt(2) <= _SMALL * _nearest(b)
    return bool((narrow & far & (b.bend <= _SMALL)).all())


def _nearest(b: Bounds) -> np.ndarray:
    """The least scale in the cylinder round the volume."""
    return b.scale[:, 3] - math.hypot(*b.volume_shape[1:]) / 2 * np.hypot(*b.scale.T[:2])


def _casts_boxes(b: Bounds) -> bool:
    """Whether the rows rise with z, and the rays are so level that a voxel casts a box on them."""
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


def serves(bounds: Bounds, shared: int) -> bool:
    """For a scan that is upright."""
    is_2d = bounds.panel_shape[0] == 1 and 1 in bounds.volume_shape  # so that its row is a line
    if is_2d or not is_distant(bounds):
        return False
    return _casts_boxes(bounds) and _tile(bounds, 1, _DEPTHS[0])[2] <= shared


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


def to_volume(draft: Draft) -> None:
    """This model's weights are smooth, so its passes need not be those of its transpose."""
    bounds, most = draft.bounds, draft.limits.shared
    abilities, pixels = bounds.derived(_abilities, most), draft.nv * draft.nu
    for one in sharing.passes(draft, draft.items, abilities, oblique.fills_gpu_with_turns(draft)):
        is_deep = draft.nz > 2 * _DEPTHS[0] and _tile(bounds, one.width, _DEPTHS[1])[2] <= most
        slices, (nx, ny) = _DEPTHS[is_deep], one.sector(draft.nx, draft.ny)
        *sizes, shared = _tile(bounds, one.width, slices)
        constants, poses = {"WIDTH": one.width, "SLICES": slices}, sharing.poses(draft, one)
        packs, pieces = packing.runs_of_walks(draft, one, one.width * pixels)
        for groups, walks, *structs in pieces:
            copy, blocks = (SOURCE, packs, poses, *structs), groups * walks * tiles((pixels, 256))
            draft.launch(BACK, "weigh_pixels", blocks, (256,), copy, constants)
            arguments = packs, TARGET, poses, *structs, *map(np.int32, sizes)
            blocks = groups * tiles((nx, 16), (ny, 16), (draft.nz, slices))
            draft.launch(BACK, "footprint_back", blocks, (256,), arguments, constants, shared)
