"""Runs a plan whose lanes must be interleaved: see `sharing` for why, and csrc/cpu/staging.h.

Volumes and projections are both seen as planes of lines of places: y, x and z, or walk, u and v.
"""

import itertools
from typing import NamedTuple

import numpy as np
import torch

from ..._core.scan import Part, Scan
from ..._models import Model
from .. import tables
from ..symmetry import Turns
from . import extension, sharing
from .sharing import Plan, Sharing


def run(
    scan: Scan,
    part: Part,
    poses: np.ndarray,
    model: Model,
    plan: Plan,
    to_volume: bool,
    volumes: torch.Tensor,  # (scans, items, slices, ny, nx)
    projections: torch.Tensor,  # (scans, items, views, rows, nu)
) -> None:
    """Add to one of the tensors what the model or its transpose makes of the other."""
    lanes, (slices, _, rows) = plan.sharing, part.counts
    walks = sharing.walks(scan, model, volumes.dtype, lanes.turns, part)
    (first_slice, first_row), pads = lanes.skipped(model, slices, rows), lanes.padding(model)
    turned = _turned_volume(*volumes.shape[-3:], lanes.turns)
    slabs = _Buffer(volumes, turned, lanes, plan.thickness, first_slice, pads[0])
    turned = _turned_views(walks, *projections.shape[-2:])
    runs = _Buffer(projections, turned, lanes, plan.walks, first_row, pads[1])

    for slab, some in itertools.product(slabs.pieces(), runs.pieces()):
        volume = slabs.hold(slab, to_volume).permute(0, 3, 1, 2, 4)
        panel = runs.hold(some, not to_volume).permute(0, 1, 3, 2, 4)
        own = poses.take(walks[some, 0], -2)
        own[..., tables.ROW] -= first_row * own[..., tables.SCALE]
        in_hand = Part(
            slice(part.slices.start + first_slice, part.slices.stop),
            slice(0, own.shape[-2]),
            slice(part.rows.start + first_row, part.rows.stop),
        )
        extension.apply(
            scan, in_hand, own, model, to_volume, volume, panel, slab.start, lanes.upright
        )
    (slabs if to_volume else runs).add_back()


class _Turned(NamedTuple):
    """Where the turns of one item lie in its memory."""

    plane_starts: np.ndarray  # (planes, turns), with -1 for none
    planes_overlap: bool
    lines: int
    line_strides: np.ndarray  # (turns,)
    places: int
    place_stride: int


def _turned_volume(nz: int, ny: int, nx: int, turns: Turns) -> _Turned:
    # After k quarter turns, the voxel (y, x) is that at corner + y per_y + x per_x: see `symmetry`.
    quarters = [(0, nx, 1), (nx - 1, -1, nx), (ny * nx - 1, -nx, -1), ((ny - 1) * nx, 1, -nx)]
    corner, per_y, per_x = np.array([quarters[k * turns.step] for k in range(turns.width)]).T
    starts = corner + np.arange(ny, dtype=np.int64)[:, None] * per_y
    return _Turned(starts, turns.width > 1, nx, per_x, nz, ny * nx)


def _turned_views(walks: np.ndarray, nv: int, nu: int) -> _Turned:
    starts = np.where(walks < 0, -1, walks.astype(np.int64) * (nv * nu))
    return _Turned(starts, False, nu, np.ones(walks.shape[1], np.int64), nv, nu)


class _Buffer:
    """Holds a piece of the volumes or of the projections, with its lanes interleaved.

    Args:
        data: (scans, items, ...), in which each item is contiguous.
        planes: the most that a piece has.
        first: the first place that is staged. A mirror image counts from the other end.
        padding: the elements at each end of a line. Only what the drivers tap has any.
    """

    def __init__(
        self,
        data: torch.Tensor,
        turned: _Turned,
        lanes: Sharing,
        planes: int,
        first: int,
        padding: int,
    ) -> None:
        self.data, self.turned, self.planes = data, turned, planes
        self.piece: slice | None = None
        scans, groups = np.indices((len(data), data.shape[1] // lanes.items), np.int64)
        self.group_starts = (scans * data.stride(0) + groups * lanes.items * data.stride(1)).ravel()

        shape = lanes.items, lanes.turns.width, 1 + lanes.mirrored
        item, self.turn, mirror = np.indices(shape, np.int64).reshape(3, -1)
        start = np.where(mirror, turned.places - 1 - first, first) * turned.place_stride
        self.lane_starts = item * data.stride(1) + start
        # A middle row of rays, or a middle slice of FDK's voxels, is its own image and counts once.
        first_places = mirror * (turned.places % 2 if not padding else 0)
        strides = turned.line_strides[self.turn], (1 - 2 * mirror) * turned.place_stride
        self.lane_table = np.stack([*strides, first_places], 1)

        places = turned.places - first
        size = len(self.group_starts), planes, turned.lines, places + 2 * padding, lanes.lanes
        if lanes.upright:
            self.memory = data.new_empty(size)
        else:
            self.memory = data.new_empty([size[i] for i in (0, 1, 3, 2, 4)]).transpose(2, 3)
        self.inside = self.memory[:, :, :, padding : padding + places]
        if padding:
            self.memory[:, :, :, :: places + 1] = 0

    def pieces(self) -> list[slice]:
        count = len(self.turned.plane_starts)
        return [slice(i, min(i + self.planes, count)) for i in range(0, count, self.planes)]

    def hold(self, piece: slice, is_target: bool) -> torch.Tensor:
        """(groups, planes, lines, places, lanes): a piece of a source, or its sums so far."""
        if piece != self.piece:
            if is_target:
                self.add_back()
                self.memory.zero_()
            self.piece = piece
            if not is_target:
                self._copy(False)
        return self.inside[:, : piece.stop - piece.start]

    def add_back(self) -> None:
        """Add the sums that are held to the data."""
        if self.piece is not None:
            self._copy(True)

    def _copy(self, adds_back: bool) -> None:
        starts = self.turned.plane_starts[self.piece].take(self.turn, 1)
        starts = np.where(starts < 0, -1, starts + self.lane_starts)
        staged = self.inside[:, : len(starts)]
        extension.module().stage(
            adds_back,
            staged.dtype == torch.float64,
            self.data.data_ptr(),
            staged.data_ptr(),
            tuple(staged.shape),
            [stride // staged.shape[-1] for stride in staged.stride()[:4]],
            [table.ctypes.data for table in (self.lane_table, self.group_starts, starts)],
            self.turned.planes_overlap,
            *extension.threads(staged.numel() // 8),  # a step takes as long as 8 copies
        )
