"""Restates a scan so that it stands upright, which is how the fastest kernels need it.

An upright panel has columns that run along +z, and level rows. A panel that is upside down or on
its side, or an orbit about x or y, is the same thing stored in another order. So the volume's axes
are permuted and the panel is transposed or flipped, in the geometry and in copies of the data.

The volume is never flipped: a ray along a face belongs to the voxel with the higher index, and must
go on doing so. The restated scan may be the mirror image of the given one, which no model minds.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from ..._core.algebra import Vec
from ..._core.constants import Constant
from ..._core.layout import Layout
from ..._core.scan import VIEW, Scan
from ..._models import FDK, FOOTPRINT, JOSEPH, SIDDON, Model
from ..borderline import along_faces, in_voxels, may_be_major
from ..symmetry import TURNS, partners
from ..tables import SNAP
from .bounds import Bounds, is_upright

Apply = Callable[[Scan, torch.Tensor, torch.Tensor], None]  # fills its last argument
Axes = tuple[int, int, int]  # the given axes that become x, y and z, with x as 0

# A panel that leans by no more than this many radians is set upright. Rounding an angle below 8 to
# float32 changes it by up to 2^-22, and rounding a vector's components turns it by up to 2^-24. No
# pixel then moves by more than this share of its distance from the panel's middle row and column.
LEAN = 2.0**-22

# The two level axes keep their order, since Joseph's model settles a tie between them by it.
_Z_UP: Axes = (0, 1, 2)
_Y_UP: Axes = (0, 2, 1)
_X_UP: Axes = (1, 2, 0)

_SMALL = 16 << 20  # bytes of projections that are copied whole, whatever share of the data they are
_WORTH_A_COPY = 0.75  # another axis of symmetry must leave at most this share of the walks

_SOURCE, _U, _V, _PIVOT = 0, 2, 3, 4  # places in a `View`


class Half(NamedTuple):
    """About half of a restated scan's views. Views that share a walk are in the same half."""

    views: Constant  # their numbers in the whole
    scan: Scan


@dataclasses.dataclass(frozen=True)
class Standing:
    """A scan with the same rays as a given one, and how its data is arranged.

    Attributes:
        scan: the restated scan.
        axes: the axes of the given volume that are its x, y and z.
        transposed: whether its rows are the given panel's columns.
        flipped: whether the order of its rows is then reversed.
        halves: its views in two sets, or nothing if they are too few or need no rearranging.
    """

    scan: Scan
    axes: Axes
    transposed: bool = False
    flipped: bool = False
    halves: tuple[Half, ...] = ()

    @property
    def moves_voxels(self) -> bool:
        return self.axes != _Z_UP

    @property
    def moves_pixels(self) -> bool:
        return self.transposed or self.flipped

    def in_halves(self, items: int) -> bool:
        """Whether a call takes half of the views at a time, which is the same in both directions.

        It does if a copy of the projections, and the kernels' own copy of that, would come to more
        than 1.25 times the input and the output.
        """
        volume, projections = self._bytes(self.scan, items)
        too_large = 2 * projections > 1.25 * (volume + projections) and projections > _SMALL
        return too_large and bool(self.halves)

    def extra_bytes(self, to_volume: bool, items: int) -> int:
        """The bytes of the copies that `run` holds while `apply` runs, for a batch of `items`.

        Between those calls its copies come to no more than 1.25 times the input and the output.
        """
        volume, projections = self._bytes(self.scan, items)
        if self.in_halves(items):
            projections = max(self._bytes(half.scan, items)[1] for half in self.halves)
            return projections + (volume if to_volume or self.moves_voxels else 0)
        return projections * self.moves_pixels if to_volume else volume * self.moves_voxels

    @staticmethod
    def _bytes(scan: Scan, items: int) -> tuple[int, int]:
        """The sizes of a batch of float32 volumes, and of their projections."""
        each = 4 * items
        return each * math.prod(scan.volume_shape), each * math.prod(scan.projection_shape)

    def restated_volumes(self, volumes: torch.Tensor) -> torch.Tensor:
        """A view of (items, nz, ny, nx) with its axes in the restated order."""
        return volumes.permute(0, *(3 - axis for axis in self.axes[::-1]))

    def restated_projections(self, projections: torch.Tensor) -> torch.Tensor:
        """(items, views, nv, nu) with its pixels in the restated order. It may be a view."""
        projections = projections.mT if self.transposed else projections
        return projections.flip(-2) if self.flipped else projections

    def given_projections(self, projections: torch.Tensor) -> torch.Tensor:
        """The inverse of `restated_projections`."""
        projections = projections.flip(-2) if self.flipped else projections
        return projections.mT if self.transposed else projections


def standing(scan: Scan, model: Model) -> Standing | None:
    """A better form of a scan for a whole call in float32, if there is one. Use `scan.derived`.

    That is an upright form, or failing that, one that turns about z instead of x or y. There is
    none if the scan is upright as it is, or if the model would treat any ray differently.
    """
    if not scan.is_fixed or scan.batch_shape or scan.layout.beam == "rays":
        return None
    vectors = scan.vectors.reshape(scan.views, -1, 3)
    voxels = in_voxels(scan.layout, Vec.of(vectors)).stacked()  # (views, 6, 3)
    # A curved panel's columns differ from its rows, and so does a footprint's shape along them.
    may_transpose = not scan.layout.curved and model is not FOOTPRINT
    for axes in _Z_UP, _Y_UP, _X_UP:
        for transposed in (False, True) if may_transpose else (False,):
            u, v = (voxels[:, i] for i in ((_V, _U) if transposed else (_U, _V)))
            if not _is_nearly_upright(scan.layout, u, v, axes[2]):
                continue
            rises = bool(v[0, axes[2]] > 0) or model is FDK  # FDK's kernels take either
            if axes == _Z_UP and rises and not transposed and _is_upright(scan, model):
                return None
            if _keeps_major_axes(scan, model, axes) and (
                found := _set_upright(scan.layout, voxels, model, axes, transposed, rises)
            ):
                return found
    return _turning_about_z(scan, voxels, model)


def _is_upright(scan: Scan, model: Model) -> bool:
    return is_upright(scan.derived(Bounds, 1.0), model)


def _is_nearly_upright(layout: Layout, u: np.ndarray, v: np.ndarray, up: int) -> bool:
    """Whether every `u` is level and every `v` points the same way along `up`, within `LEAN`.

    Both are (views, 3) in voxels. The lean is measured in the user's unit, in which it was rounded.
    """
    vertical = np.arange(3) == up
    for step, unwanted in (u, vertical), (v, ~vertical):
        lean, length = (np.linalg.norm(w @ layout.steps.T, axis=1) for w in (step * unwanted, step))
        if (lean > LEAN * length).any():
            return False
    return bool((v[:, up] * v[0, up] > 0).all())


def _keeps_major_axes(scan: Scan, model: Model, axes: Axes) -> bool:
    """In Joseph's model the axis that becomes z changes its rank in ties, so it must be in none."""
    return model is not JOSEPH or axes == _Z_UP or not may_be_major(scan, axes[2]).any()


def _permuted(layout: Layout, axes: Axes) -> Layout:
    """The layout of the same volume, stored with `axes` as its x, y and z."""
    order = [2 - axis for axis in axes[::-1]]  # shapes and the affine's columns are (z, y, x)
    shape = tuple(layout.volume_shape[i] for i in order)
    size = tuple(layout.voxel_size[i] for i in order)
    affine = None
    if layout.affine is not None:
        affine = tuple(np.reshape(layout.affine, (3, 4))[:, [*order, 3]].ravel().tolist())
    return dataclasses.replace(layout, volume_shape=shape, voxel_size=size, affine=affine)


def _set_upright(
    layout: Layout, voxels: np.ndarray, model: Model, axes: Axes, transposed: bool, rises: bool
) -> Standing | None:
    """Rearranges a nearly upright scan, and removes its lean. `voxels` holds its views' vectors."""
    layout, voxels = _permuted(layout, axes), voxels[..., list(axes)]
    if transposed:
        layout = dataclasses.replace(layout, panel_shape=layout.panel_shape[::-1])
        voxels[:, [_U, _V]] = voxels[:, [_V, _U]]
    if not rises:
        voxels[:, _V] *= -1
    lean = np.c_[voxels[:, _V, :2], voxels[:, _U, 2]]  # (views, 3): along x, y and z
    voxels[:, _V, :2] = voxels[:, _U, 2] = 0

    vectors = voxels @ layout.steps.T
    if model is FDK and not layout.parallel:  # FDK's depth must not vary along z either
        vertical = layout.steps[:, 2] / np.linalg.norm(layout.steps[:, 2])
        inward = vectors[:, _PIVOT] - vectors[:, _SOURCE]
        climb = inward @ vertical
        if (np.abs(climb) > LEAN * np.linalg.norm(inward, axis=1)).any():
            return None
        vectors[:, _PIVOT] -= climb[:, None] * vertical

    scan = Scan.fixed(layout, vectors.reshape(-1, VIEW))
    if not _is_upright(scan, model) or (model is SIDDON and _crosses_faces(scan, voxels, lean)):
        return None
    result = Standing(scan, axes, transposed, flipped=not rises and layout.panel_shape[0] > 1)
    halves = _halves(scan, model) if result.moves_pixels else ()
    return dataclasses.replace(result, halves=halves)


def _crosses_faces(scan: Scan, voxels: np.ndarray, lean: np.ndarray) -> bool:
    """Whether removing `lean` may have taken a ray that runs along a face to its other side."""
    lengths = np.linalg.norm(voxels[:, [_V, _V, _U]], axis=-1)
    moved = np.abs(lean) > SNAP * lengths  # the tables remove a smaller lean in any case
    if scan.layout.curved:  # the arc tips with its axis, which moves pixels in every direction
        moved[:] = moved.any(1, keepdims=True)
    # A ray moves by about LEAN times its distance from the central one. A ray that is several times
    # further than that from a face, or that crosses it several times more steeply, is safe.
    panel = (lengths[:, 1:] * scan.panel_shape).max(1)
    margin = 4 * LEAN * np.maximum(panel, max(scan.volume_shape))
    suspects = (axis for axis in range(3) if moved[:, axis].any())
    return any((along_faces(scan, axis, margin) & moved[:, axis]).any() for axis in suspects)


def _walks(scan: Scan, model: Model) -> np.ndarray:
    """(walks, width): the views that each walk serves, in the sharing that needs fewest walks."""
    tables = (scan.derived(partners, model, torch.float32, turns) for turns in TURNS)
    alone = np.arange(scan.views)[:, None]
    return min((table for table in tables if table is not None), key=len, default=alone)


def _halves(scan: Scan, model: Model) -> tuple[Half, ...]:
    walks = _walks(scan, model)
    served = np.cumsum((walks >= 0).sum(1))
    cut = int(np.abs(served - scan.views / 2).argmin()) + 1
    sets = [np.sort(rows[rows >= 0]) for rows in (walks[:cut], walks[cut:])]
    if max(map(len, sets)) > 0.6 * scan.views:  # this would save too little
        return ()
    return tuple(Half(Constant(views), scan.subset(views)) for views in sets)


def _turning_about_z(scan: Scan, voxels: np.ndarray, model: Model) -> Standing | None:
    """The scan with its x or y axis as z, if that lets many more of its views share their walks."""
    best, most = None, _WORTH_A_COPY * len(_walks(scan, model))
    for axes in _Y_UP, _X_UP:
        if most < scan.views / 4:  # no walk serves more than four views
            break
        layout = _permuted(scan.layout, axes)
        other = Scan.fixed(layout, (voxels[..., list(axes)] @ layout.steps.T).reshape(-1, VIEW))
        walks = len(_walks(other, model))
        if walks <= most and _keeps_major_axes(scan, model, axes):
            best, most = Standing(other, axes), walks - 1
    return best


def run(
    standing: Standing, to_volume: bool, source: torch.Tensor, target: torch.Tensor, apply: Apply
) -> None:
    """Fills `target` as the given scan would, by one or two calls of `apply` on restated data.

    `source` and `target` are contiguous. So are the tensors that `apply` gets, which have one batch
    axis. Where it can, it writes into the memory of `target`, which is put in order afterwards, so
    that no copy of the result is held beside the kernels' own workspace.
    """
    source, target = (t.view(-1, *t.shape[-3:]) for t in (source, target))
    (_to_volumes if to_volume else _to_projections)(standing, source, target, apply)


def _to_projections(
    standing: Standing, volumes: torch.Tensor, target: torch.Tensor, apply: Apply
) -> None:
    items, volumes = len(volumes), standing.restated_volumes(volumes).contiguous()
    if standing.in_halves(items):
        for views, scan in standing.halves:
            result = target.new_empty(items, *scan.projection_shape)
            apply(scan, volumes, result)
            result = standing.given_projections(result)
            target.index_copy_(1, views.on(target.device, torch.int64), result)
            del result
        return
    result = target.view(items, *standing.scan.projection_shape)
    apply(standing.scan, volumes, result)
    del volumes
    if standing.moves_pixels:  # a flip makes a copy by itself
        target.copy_(standing.given_projections(result if standing.flipped else result.clone()))


def _to_volumes(
    standing: Standing, projections: torch.Tensor, target: torch.Tensor, apply: Apply
) -> None:
    items = len(projections)
    result = target.view(items, *standing.scan.volume_shape)
    if standing.in_halves(items):
        for number, (views, scan) in enumerate(standing.halves):
            some = projections.index_select(1, views.on(target.device, torch.int64))
            some = standing.restated_projections(some)
            some = some.contiguous()  # a step at a time, so that only two copies are ever alive
            share = torch.empty_like(result) if number else result
            apply(scan, some, share)
            if number:
                result += share
            del some, share
    else:
        apply(standing.scan, standing.restated_projections(projections).contiguous(), result)
    if standing.moves_voxels:
        standing.restated_volumes(target).copy_(result.clone())
