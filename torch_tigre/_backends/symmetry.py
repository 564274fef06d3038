"""Finds the views of a scan that are quarter turns of each other, so that one walk can serve them.

R(x, y) = (-y, x) turns about the volume's centre, in voxel coordinates. If a view is another one
turned by R^k, it sees of a volume x what the other sees of the volume p -> x[R^k p]. In indices, R
takes (ix, iy) to (n - 1 - iy, ix), and R^2 takes it to (nx - 1 - ix, ny - 1 - iy).

Sorting proposes the partners. Each is then checked against the view whose rays will stand for its
own, and a view with a ray that a model would treat otherwise after the turn is left alone.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from .._core.algebra import Vec
from .._core.layout import Layout
from .._core.scan import Scan, View
from .._models import INTERPOLATED, JOSEPH, SIDDON, Model
from .borderline import LEAD, along_diagonals, along_faces, in_voxels


class Turns(NamedTuple):
    width: int  # views that one walk serves
    step: int  # quarter turns from each of them to the next


TURNS = (Turns(4, 1), Turns(2, 1), Turns(2, 2))

# Two rays count as one if, within the volume, they are no further apart than this share of its
# longest side. Rounding an angle below 2π to float32 turns a view by up to 2^-22, and both views
# may be rounded. In float64 that comes to 2^-50, and the arithmetic of the vectors adds to it.
TOLERANCE = {torch.float32: 2.0**-21, torch.float64: 2.0**-48}
# A source's position is rounded in proportion to its distance, so a quarter of that distance is
# added to the side: 2^-23 of it in float32. The kernels place a far source's rays more exactly than
# that, so the distance counts only up to this many sides.
_FURTHEST = 16
# A ray that stays within this many tolerances of a voxel face counts as lying along it.
_GRAZING = 4

_QUARTER = math.pi / 2
_BACK = np.array([1, -1j, -1, 1j])  # the factors on x + iy that undo 0 to 3 quarter turns
_RAY_MARKS = 11  # the landmarks that come before those of FDK's depth


def partners(
    scan: Scan, model: Model, dtype: torch.dtype, turns: Turns, settles_ties: bool = False
) -> np.ndarray | None:
    """The views that each walk serves, or None if no walk can serve two. Use `scan.derived`.

    Args:
        settles_ties: whether the caller gives each partner its own major axis in Joseph's model,
            for the rays that run diagonally between x and y.

    Returns:
        (walks, width) view numbers in int32, with -1 for none. Every view is there once. The view
        in column k is that in column 0, which is never missing, turned by R^(k step). The rows are
        in the order of column 0's azimuth.
    """
    if not scan.is_fixed or scan.batch_shape or scan.layout.beam == "rays":
        return None
    orbits = scan.derived(_orbits, dtype)
    if orbits is None or not _grid_turns(scan.layout, model, dtype, turns.step):
        return None
    alone = np.zeros(scan.views, bool)
    if model is SIDDON:
        alone = scan.derived(_decided_by_faces, dtype)
    elif model is JOSEPH and turns.step % 2 and not settles_ties:
        alone = scan.derived(_decided_by_ties, dtype)
    table = _rows(np.where(alone[orbits.views], -1, orbits.views), turns)

    marks = orbits.marks[:, :_RAY_MARKS] if model.follows_rays else orbits.marks
    rows, columns = np.nonzero(table[:, 1:] >= 0)
    first, other = table[rows, 0], table[rows, columns + 1]
    differ = ~agree(marks[first], marks[other], orbits.allowed[first])
    if differ.all():
        return None
    table[rows[differ], columns[differ] + 1] = -1

    left_over = np.setdiff1d(np.arange(scan.views), table[table >= 0], assume_unique=True)
    singles = np.full((len(left_over), turns.width), -1)
    singles[:, 0] = left_over
    table = np.concatenate([table, singles])
    return table[np.argsort(orbits.azimuth[table[:, 0]], kind="stable")].astype(np.int32)


def _grid_turns(layout: Layout, model: Model, dtype: torch.dtype, step: int) -> bool:
    """Whether the turn maps voxels onto voxels, and keeps lengths and the model's samples."""
    _, ny, nx = layout.volume_shape
    # The interpolated model counts samples from the coordinates' origin, which is a voxel's corner.
    if (step % 2 and nx != ny) or (model is INTERPOLATED and (nx % 2 or ny % 2)):
        return False
    turn = np.linalg.matrix_power(np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), step)
    products, lengths = layout.steps.T @ layout.steps, np.linalg.norm(layout.steps, axis=0)
    change = np.abs(turn.T @ products @ turn - products)
    return bool((change <= 2 * TOLERANCE[dtype] * np.outer(lengths, lengths)).all())


class _Orbits(NamedTuple):
    """Sets of views that seem to be turns of each other."""

    views: np.ndarray  # (sets, 4): the view in each quarter of the circle, or -1
    azimuth: np.ndarray  # (views,): from just before the start of the scan's arc
    marks: np.ndarray  # the views' `landmarks`, turned back into the first quarter
    allowed: np.ndarray  # (views, marks): see `allowances`


def _orbits(scan: Scan, dtype: torch.dtype) -> _Orbits | None:
    azimuth = _azimuths(scan)
    quarter = np.minimum((azimuth / _QUARTER).astype(int), 3)
    phase = azimuth - quarter * _QUARTER
    order = np.argsort(phase)
    # This is generous, since an azimuth is less exact than its ray if the ray is steep.
    apart = np.diff(phase[order]) > 32 * TOLERANCE[dtype]
    if apart.all():
        return None

    marks = landmarks(scan)
    flat = (marks[..., 0] + 1j * marks[..., 1]) * _BACK[quarter, None]
    marks[..., 0], marks[..., 1] = flat.real, flat.imag
    allowed = allowances(scan.layout, marks, TOLERANCE[dtype])
    # Views of one phase may differ in height, radius or anything else. A mix of their landmarks
    # with unrelated weights tells them apart, and is within `spread` for views that agree.
    weights = np.sin(np.arange(1, 3 * _RAY_MARKS + 1) ** 2.0).reshape(-1, 3)
    mix = np.einsum("vmk,mk->v", marks[:, :_RAY_MARKS], weights)[order]
    spread = (allowed[:, :_RAY_MARKS] * np.linalg.norm(weights, axis=1)).sum(1)
    by_mix = np.lexsort((mix, np.r_[0, np.cumsum(apart)]))
    order = order[by_mix]
    apart |= np.diff(mix[by_mix]) > spread[order[1:]]
    if apart.all():
        return None

    # A view may have been taken more than once. The nth copies in each quarter make a set.
    cell = 4 * np.r_[0, np.cumsum(apart)] + quarter[order]
    by_cell = np.argsort(cell, kind="stable")
    order, cell = order[by_cell], cell[by_cell]
    copy = np.arange(scan.views) - np.searchsorted(cell, cell)
    sets = np.unique(cell // 4 * scan.views + copy, return_inverse=True)[1]
    views = np.full((sets.max() + 1, 4), -1)
    views[sets, cell % 4] = order
    return _Orbits(views, azimuth, marks, allowed)


def _azimuths(scan: Scan) -> np.ndarray:
    """Those of the central rays in voxel coordinates, from the widest gap between them."""
    view = View.of(scan.vectors)
    ray = in_voxels(scan.layout, view.source if scan.layout.parallel else view.source - view.centre)
    angles = np.arctan2(ray.y, ray.x)
    steep = np.hypot(ray.x, ray.y) < 0.05 * np.abs(ray.z)
    if steep.any():  # a ray along z has no azimuth, but then the panel's rows have one
        u = in_voxels(scan.layout, view.u)
        angles = np.where(steep, np.arctan2(u.y, u.x), angles)
    rising = np.sort(angles)
    first = rising[np.argmax(np.diff(rising, prepend=rising[-1] - 2 * math.pi))]
    # The odd offset keeps the borders of the quarters away from views at round angles.
    return (angles - first + 1e-4 * math.sqrt(2)) % (2 * math.pi)


def _rows(sets: np.ndarray, turns: Turns) -> np.ndarray:
    """Cuts sets of four places into rows of `turns.width` that begin with a view."""
    if turns.step == 2:
        sets = sets[:, [0, 2, 1, 3]].reshape(-1, 2)
    present = sets >= 0
    if turns.width < sets.shape[1]:  # pairs are most if they are counted from the start of a chain
        present = present & ~np.roll(present, 1, axis=1)
    places = (present.argmax(1)[:, None] + np.arange(sets.shape[1])) % sets.shape[1]
    table = np.take_along_axis(sets, places, 1).reshape(-1, turns.width)
    return table[table[:, 0] >= 0]


def landmarks(scan: Scan) -> np.ndarray:
    """(views, 13, 3): points that fix all that a model uses of a view, in voxels from the centre.

    Ten lie on the rays through the panel's middle and its outer corners, half the volume's longest
    side before and after their closest approach to the centre. The next is the source. The last two
    hold the slope of FDK's depth and its value at the centre, scaled to be of the volume's size.
    """
    layout, view, side = scan.layout, View.of(scan.vectors), max(scan.volume_shape)
    rows, columns = np.array([[0, -1, -1, 1, 1], [0, -1, 1, -1, 1]])[..., None] / 2
    points = view.along_row(columns * scan.panel_shape[1], layout.curved)[0]
    points = in_voxels(layout, points + view.v * (rows * scan.panel_shape[0]))
    source = in_voxels(layout, view.source)
    ahead = (source if layout.parallel else points - source).unit()
    nearest = points - ahead * points.dot(ahead)
    marks = np.zeros((3, 13, scan.views))
    marks[:, :5], marks[:, 5:10] = (list(nearest + ahead * t) for t in (-side / 2, side / 2))
    if not layout.parallel:
        inward = view.pivot - view.source
        inward = inward / inward.dot(inward)
        marks[:, 10] = list(source)
        marks[:, 11] = [inward.dot(Vec(*step)) * (side * side / 2) for step in layout.steps.T]
        marks[2, 12] = -inward.dot(view.source) * side
    return np.ascontiguousarray(marks.T)


def allowances(layout: Layout, marks: np.ndarray, tolerance: float) -> np.ndarray:
    """(views, 13): how far each landmark may move, in voxels.

    A point outside the volume, such as the source, moves further in a small turn, and may do so.
    """
    side, lengths = max(layout.volume_shape), np.sqrt(np.einsum("vmk,vmk->vm", marks, marks))
    distance = np.minimum(lengths[:, 10:11], _FURTHEST * side)
    return tolerance * (np.maximum(lengths, side) + distance / 4)


def agree(marks: np.ndarray, others: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """(views,): whether each view's landmarks, or its first few, are all near enough the others."""
    moves = marks - others
    return (np.einsum("vmk,vmk->vm", moves, moves) <= allowed[:, : marks.shape[1]] ** 2).all(1)


def _decided_by_faces(scan: Scan, dtype: torch.dtype) -> np.ndarray:
    """The views that Siddon's model cannot share.

    A ray along a face belongs to the voxel above, which a turn may make the voxel below. A turn
    keeps z, so faces across z matter only if rounding has given the partners other heights.
    """
    orbits = scan.derived(_orbits, dtype)
    assert orbits is not None
    margin = _GRAZING * orbits.allowed[:, 0]
    alone = along_faces(scan, 0, margin) | along_faces(scan, 1, margin)

    view = View.of(scan.vectors)
    uneven = np.zeros(len(orbits.views), bool)
    members = np.where(orbits.views >= 0, orbits.views, orbits.views.max(1, keepdims=True))
    for vector in view[:4]:
        w = in_voxels(scan.layout, vector)
        # `tables.snapped` removes a difference this small from a ray that is on a face.
        uneven |= np.ptp(w.z[members], axis=1) > 1e-15 * w.length()[members[:, 0]]
    if uneven.any():
        suspects = members[uneven].ravel()
        alone[suspects] |= along_faces(scan, 2, margin)[suspects]
    return alone


def _decided_by_ties(scan: Scan, dtype: torch.dtype) -> np.ndarray:
    """The views that Joseph's model cannot share across an odd number of quarter turns.

    A ray whose |dx| and |dy| are within a factor of LEAD has x as its major axis both before the
    turn and after it. Such a ray is within (LEAD - 1) / 2 radians of a diagonal plane.
    """
    orbits = scan.derived(_orbits, dtype)
    assert orbits is not None
    rounding = orbits.allowed[:, 0] / (max(scan.volume_shape) / 2)
    return along_diagonals(scan, (LEAD - 1) / 2 + rounding)
