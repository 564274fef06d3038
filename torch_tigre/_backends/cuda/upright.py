"""Kernels for a panel whose columns run along z, in which lanes run along z too.

Joseph's model going forward, and the voxel-driven one going back, share the oblique kernels.
"""

import math

import numpy as np
import torch

from ..._models import JOSEPH, SIDDON, Model
from ..._nvrtc.sources import Constants, Source
from . import oblique
from .bounds import Bounds, is_upright
from .call import Call, Size, cheapest, tiles

_RAYS, _SLICES = (1, 2, 3, 4), (1, 2, 4, 8)  # a lane
FORWARD = Source(
    "upright/forward.cu",
    {"MODEL": (SIDDON,), "RAYS": _RAYS},
    {"COLUMNS": 4, "VIEWS": 2, "SWEEP": 8},
)
ADJOINT = Source(
    "upright/adjoint.cu",
    {"MODEL": (SIDDON, JOSEPH), "SLICES": _SLICES},
    {"TILE_X": 2, "TILE_Y": 2, "PATCH": 16},
)
VOXEL_FORWARD = Source(
    "upright/voxel_forward.cu", {"RAYS": _RAYS}, {"COLUMNS": 2, "VIEWS": 4, "SWEEP": 4, "SPAN": 3}
)

# The adjoint counts pairs of a view and a column in 32 bits, and a call has at most 2^24 views.
_MOST_PAIRS, _MOST_VIEWS = 2**30, 2**24


def serves(bounds: Bounds, model: Model, shared: int, in_parts: bool) -> bool:
    if not is_upright(bounds, model):
        return False
    if not model.follows_rays:
        return oblique.serves(bounds, model, shared, in_parts)
    if bounds.parallel or not oblique.source_is_near(bounds, model):
        return False
    if model is JOSEPH and not oblique.is_compact(bounds.volume_shape, in_parts):
        return False
    nz, ny, nx = bounds.volume_shape
    if ny * nx * (nz + 8) >= 2**34 and not in_parts:  # `Cell` counts fours of voxels in 32 bits
        return False
    views = len(bounds.start) if bounds.margin == 1 else _MOST_VIEWS
    if not 0 < bounds.derived(_columns_a_cell, model) * views < _MOST_PAIRS:
        return False
    return not (_is_slit(bounds) and oblique.serves(bounds, model, shared, in_parts))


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
    # Seen from above, no ray's direction is shorter than area / pitch, nor longer than `longest`.
    pitch = np.hypot(per_u[:, 0], per_u[:, 1])
    area = np.abs(ahead[:, 0] * per_u[:, 1] - ahead[:, 1] * per_u[:, 0])
    longest = np.maximum(*(np.hypot(*(ahead + u * per_u).T[:2]) for u in (-nu / 2, nu / 2)))
    # A ray may cross only one z face in a slab, where it travels up to √2 cells.
    rise = math.sqrt(2) * (np.abs(ahead[:, 2]) + per_v[:, 2] * nv / 2) * pitch / area
    if b.margin * rise.max() >= 0.98:
        return 0
    # The lines that see a cell fill a strip √2 cells wide, or 2 in Joseph's model, and
    # `Pencil::shadow` adds up to a tenth. Neighbouring lines are closest where the volume begins.
    width = 1.5 if model is SIDDON else 2.2
    spacing = area / longest * -b.start * front / b.scale[:, 3]
    return int(b.margin * (width / spacing + 1e-6 * nu).max()) + 1


def to_projections(call: Call) -> None:
    if call.model is JOSEPH:
        oblique.to_projections(call)
    elif call.model is SIDDON:
        pitch = 4 * tiles((call.nz + 4, 4))
        arguments = (
            call.columns(0, 2, pitch),
            call.target,
            call.pencils(),
            call.grid,
            np.int32(pitch),
        )
        _launch_by_rows(call, FORWARD, "upright_forward", arguments, {"MODEL": SIDDON})
    else:
        tables = call.poses(), call.grid
        _launch_by_rows(
            call, VOXEL_FORWARD, "voxel_forward", (call.columns(), call.target, *tables), {}
        )


def to_volume(call: Call) -> None:
    if not call.model.follows_rays:
        return oblique.backproject_voxels(call, upright=True)
    tile_x, tile_y, patch = ADJOINT.tiles.values()
    slices = cheapest(_SLICES, call.nz, 32, 1)
    pencils, columns = call.pencils(), torch.empty_like(call.source)
    constants = {"MODEL": call.model, "SLICES": slices}
    blocks = call.batch * call.views * tiles((call.nu, 32), (call.nv, 32))
    copy = call.source, columns, pencils, call.grid
    call.launch(ADJOINT, "weigh_columns", blocks, (32, 8), copy, constants)
    patches = tiles((call.nx, patch * tile_x), (call.ny, patch * tile_y), (call.nz, 32 * slices))
    reach = np.int32(call.bounds.derived(_columns_a_cell, call.model))
    arguments = columns, call.target, pencils, call.grid, reach
    blocks = call.batch * patches * patch**2
    call.launch(ADJOINT, "upright_adjoint", blocks, (32, tile_x, tile_y), arguments, constants)


def workspace(model: Model, to_volume: bool, size: Size) -> list[int]:
    if to_volume:
        return [size.band] if model.follows_rays else []
    if model is JOSEPH:
        return oblique.workspace(model, to_volume, size)
    return [size.items * (size.nz + 7) * size.ny * size.nx]


def _launch_by_rows(
    call: Call, source: Source, name: str, arguments: tuple[object, ...], constants: Constants
) -> None:
    """See upright/rows.h."""
    columns, views, sweep, *_ = source.tiles.values()
    span, rays = source.tiles.get("SPAN", 1), cheapest(_RAYS, call.nv, 32, 1)
    runs = (call.nu, span * columns), (call.views, sweep * views), (call.nv, 32 * rays)
    blocks = call.batch * sweep * tiles(*runs)
    call.launch(source, name, blocks, (32, columns, views), arguments, {**constants, "RAYS": rays})
