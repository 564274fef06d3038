"""Runs a plan whose lanes must be interleaved: see `sharing` for why, and csrc/cpu/staging.h.

Volumes and projections are both seen as planes of lines of places: y, x and z, or walk, u and v.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch

from ..._core.scan import Part, Scan
from ..._models import Model
from .. import tables
from ..symmetry import Turns
from . import extension, sharing
from .extension import Operands
from .sharing import Plan, Sharing


def run(
    scan: Scan,
    part: Part | None,
    poses: np.ndarray,  # (*scan.batch_shape, views, POSE)
    model: Model,
    plan: Plan,
    to_volume: bool,
    volumes: torch.Tensor,  # (..., slices, ny, nx)
    projections: torch.Tensor,  # (..., views, rows, nu)
) -> None:
    """Add to the plan's items of one tensor what the model makes of those of the other."""
    part, lanes, dtype = part or scan.whole, plan.sharing, volumes.dtype
    walked, volume_form, panel_form = scan.derived(_forms, model, dtype, lanes, part.counts)
    scans = math.prod(scan.batch_shape)
    slabs = _Buffer(volumes, volume_form, plan, scans, plan.thickness, to_volume)
    runs = _Buffer(projections, panel_form, plan, scans, plan.walks, not to_volume)
    slices = slice(part.slices.start + volume_form.skipped, part.slices.stop)
    rows = slice(part.rows.start + panel_form.skipped, part.rows.stop)
    group, y, x, z = slabs.strides
    volume = slabs.address, (group, z, y, x)
    group, view, u, v = runs.strides
    panel = runs.address, (group, view, v, u)

    for slab, walks in itertools.product(slabs.pieces(), runs.pieces()):
        slabs.hold(slab)
        runs.hold(walks)
        own = poses.take(walked[walks], -2)
        if panel_form.skipped:
            own[..., tables.ROW] -= panel_form.skipped * own[..., tables.SCALE]
        in_hand = Part(slices, slice(0, own.shape[-2]), rows)
        data = Operands(dtype, slabs.groups, lanes.lanes, lanes.upright, slab, *volume, *panel)
        extension.apply(scan, in_hand, own, model, to_volume, data)
    (slabs if to_volume else runs).add_back()


class _Turned(NamedTuple):
    """Where the turns of one item lie in its memory."""

    size: int
    plane_starts: np.ndarray  # (planes, turns), with -1 for none
    planes_overlap: bool
    lines: int
    line_strides: np.ndarray  # (turns,)
    places: int
    place_stride: int


class _Form(NamedTuple):
    """How the volumes or the projections are staged."""

    turned: _Turned
    lanes: np.ndarray  # (lanes, 6): each is a `Lane` of csrc/cpu/staging.h
    skipped: int  # places at the start of a line, which are left to its mirror image
    padding: int  # at each end of a staged line
    places: int  # in a staged line, with its padding


def _forms(
    scan: Scan, model: Model, dtype: torch.dtype, lanes: Sharing, counts: tuple[int, ...]
) -> tuple[np.ndarray, _Form, _Form]:
    """The view whose rays each walk follows, and the forms of the volumes and the projections."""
    (slices, views, rows), (_, ny, nx) = counts, scan.volume_shape
    walks = sharing.walks(scan, model, dtype, lanes.turns, views)
    volume = _turned_volume(slices, ny, nx, lanes.turns)
    panel = _turned_views(walks, views, rows, scan.panel_shape[1])
    skipped, padding = lanes.skipped(model, slices, rows), lanes.padding(model)
    return (
        walks[:, 0],
        _form(volume, lanes, skipped[0], padding[0]),
        _form(panel, lanes, skipped[1], padding[1]),
    )


def _turned_volume(nz: int, ny: int, nx: int, turns: Turns) -> _Turned:
    # After k quarter turns, the voxel (y, x) is that at corner + y per_y + x per_x: see `symmetry`.
    quarters = [(0, nx, 1), (nx - 1, -1, nx), (ny * nx - 1, -nx, -1), ((ny - 1) * nx, 1, -nx)]
    corner, per_y, per_x = np.array(quarters[:: turns.step or 1][: turns.width], np.int64).T
    starts = np.ascontiguousarray(corner + np.arange(ny)[:, None] * per_y)
    return _Turned(nz * ny * nx, starts, turns.width > 1, nx, per_x, nz, ny * nx)


def _turned_views(walks: np.ndarray, views: int, nv: int, nu: int) -> _Turned:
    starts = np.ascontiguousarray(np.where(walks < 0, -1, walks.astype(np.int64) * (nv * nu)))
    return _Turned(views * nv * nu, starts, False, nu, np.ones(walks.shape[1], np.int64), nv, nu)


def _form(turned: _Turned, lanes: Sharing, skipped: int, padding: int) -> _Form:
    places, rows = turned.places - skipped + 2 * padding, []
    counts = lanes.items, lanes.turns.width, 1 + lanes.mirrored
    for item, turn, is_image in itertools.product(*map(range, counts)):
        place, step = skipped - padding, turned.place_stride
        if is_image:
            place, step = turned.places - 1 - place, -step
        # A middle row of rays, or a middle slice of FDK's voxels, is its own image and counts once.
        # What the drivers tap, which has padding, must be whole in every lane.
        first = padding or is_image * turned.places % 2
        start = item * turned.size + place * turned.place_stride
        rows.append((turn, start, turned.line_strides[turn], step, first, places - padding))
    return _Form(turned, np.array(rows, np.int64), skipped, padding, places)


class _Buffer:
    """Holds a piece of at most `planes` planes: a copy of a source, or a target's sums so far.

    Attributes:
        address: that of the first element inside the padding.
        strides: those of a group, a plane, a line and a place, in elements.
    """

    def __init__(
        self, data: torch.Tensor, form: _Form, plan: Plan, scans: int, planes: int, is_target: bool
    ) -> None:
        self.form, self.planes, self.is_target = form, planes, is_target
        self.groups, self.piece = scans * plan.groups, slice(0, 0)
        lines, places, lanes = form.turned.lines, form.places, len(form.lanes)
        within = (places, 1) if plan.sharing.upright else (1, lines)
        plane = sharing.plane_size(lines * places, lanes, data.dtype)
        self.strides = planes * plane, plane, *within
        self.memory = data.new_empty(self.groups * self.strides[0] * lanes)
        self.address = self.memory.data_ptr() + form.padding * lanes * data.element_size()
        self.plain = data.data_ptr() + plan.first * form.turned.size * data.element_size()
        self.spacing = plan.groups, data.numel() // scans, plan.sharing.items * form.turned.size

    def pieces(self) -> list[slice]:
        count = len(self.form.turned.plane_starts)
        return [slice(i, min(i + self.planes, count)) for i in range(0, count, self.planes)]

    def hold(self, piece: slice) -> None:
        if piece == self.piece:
            return
        if self.is_target:
            self.add_back()
            self.memory.zero_()
        else:
            self._copy(piece)
        self.piece = piece

    def add_back(self) -> None:
        """Add the sums that are held, if any, to the target."""
        if self.piece.stop:
            self._copy(self.piece)

    def _copy(self, piece: slice) -> None:
        turned, lanes = self.form.turned, self.form.lanes
        starts = turned.plane_starts[piece]
        shape = self.groups, len(starts), turned.lines, self.form.places, len(lanes)
        extension.module().stage(
            self.is_target,
            self.memory.dtype == torch.float64,
            self.plain,
            self.memory.data_ptr(),
            shape,
            self.strides,
            self.spacing,
            (lanes.ctypes.data, starts.ctypes.data, starts.shape[1]),
            turned.planes_overlap,
            *extension.threads(math.prod(shape) // 8),  # a step takes as long as 8 copies
        )
