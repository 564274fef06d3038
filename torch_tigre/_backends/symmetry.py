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
_LEAD = 1.00001  # as in csrc/models/sampled.h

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
    ray = _in_voxels(
        scan.layout, view.source if scan.layout.parallel else view.source - view.centre
    )
    angles = np.arctan2(ray.y, ray.x)
    steep = np.hypot(ray.x, ray.y) < 0.05 * np.abs(ray.z)
    if steep.any():  # a ray along z has no azimuth, but then the panel's rows have one
        u = _in_voxels(scan.layout, view.u)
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


def _in_voxels(layout: Layout, w: Vec) -> Vec:
    """A step, or a point that is counted from the volume's centre."""
    if layout.affine is None:
        return Vec(*(a / size for a, size in zip(w, layout.voxel_size[::-1], strict=True)))
    return Vec(*(Vec(*row).dot(w) for row in np.linalg.inv(layout.steps)))


def landmarks(scan: Scan) -> np.ndarray:
    """(views, 13, 3): points that fix all that a model uses of a view, in voxels from the centre.

    Ten lie on the rays through the panel's middle and its outer corners, half the volume's longest
    side before and after their closest approach to the centre. The next is the source. The last two
    hold the slope of FDK's depth and its value at the centre, scaled to be of the volume's size.
    """
    layout, view, side = scan.layout, View.of(scan.vectors), max(scan.volume_shape)
    rows, columns = np.array([[0, -1, -1, 1, 1], [0, -1, 1, -1, 1]])[..., None] / 2
    points = view.along_row(columns * scan.panel_shape[1], layout.curved)[0]
    points = _in_voxels(layout, points + view.v * (rows * scan.panel_shape[0]))
    source = _in_voxels(layout, view.source)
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
        w = _in_voxels(scan.layout, vector)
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
    return along_diagonals(scan, (0, 1), (_LEAD - 1) / 2 + rounding)


def along_diagonals(scan: Scan, axes: tuple[int, int], angle: np.ndarray) -> np.ndarray:
    """(views,): whether a pixel's ray may be within `angle` of rising equally along two axes."""
    a, b = np.eye(3)[list(axes)] / math.sqrt(2)
    views = np.arange(scan.views)
    return _along_plane(scan, views, a + b, angle) | _along_plane(scan, views, a - b, angle)


def along_faces(scan: Scan, axis: int, margin: np.ndarray) -> np.ndarray:
    """(views,): whether a pixel's ray may stay within `margin` voxels of a face across an axis.

    The axes x, y and z are 0, 1 and 2.
    """
    layout, view, normal = scan.layout, View.of(scan.vectors), np.eye(3)[axis]
    half, angle = scan.volume_shape[2 - axis] / 2, margin / (max(scan.volume_shape) / 2)
    source, found = _in_voxels(layout, view.source), np.zeros(scan.views, bool)

    def near_face(at: np.ndarray, distance: np.ndarray) -> np.ndarray:
        return np.abs(at + half - np.clip(np.rint(at + half), 0, 2 * half)) <= distance

    if not layout.parallel:
        # Such a ray is nearly parallel to the face, so its source is near the face's plane.
        views = np.flatnonzero(near_face(list(source)[axis], margin + angle * source.length()))
        found[views] = _along_plane(scan, views, normal, angle[views])
        return found

    views = np.flatnonzero(_along_plane(scan, np.arange(scan.views), normal, angle))
    ahead = source.unit()
    # These give a ray's coordinate where it is closest to the centre.
    steps = (_in_voxels(layout, w) for w in (view.centre, view.u, view.v))
    centre, *per_pixel = (list(w - ahead * w.dot(ahead))[axis][views] for w in steps)
    margin = margin[views]
    # Only the sides of the panel along which the coordinate changes need all their pixels tried.
    places = []
    for rate, count in zip(per_pixel, scan.panel_shape[::-1], strict=True):
        drift = np.abs(rate) * (count - 1) / 2
        if (drift <= margin).all():
            margin, count = margin + drift, 1
        places.append(rate[:, None] * (np.arange(count) - (count - 1) / 2))
    for run in _runs(len(views), places[0].shape[1] * places[1].shape[1]):
        at = centre[run, None, None] + places[0][run, :, None] + places[1][run, None, :]
        found[views[run]] = near_face(at, margin[run, None, None]).any((1, 2))
    return found


def _runs(count: int, each: int) -> list[slice]:
    """Runs of views that make arrays of about 65,000 numbers, if a view makes `each`."""
    length = max(1, (1 << 16) // each)
    return [slice(first, first + length) for first in range(0, count, length)]


def _along_plane(
    scan: Scan, views: np.ndarray, normal: np.ndarray, angle: np.ndarray
) -> np.ndarray:
    """For each of `views`: whether a pixel's ray may be within `angle` of parallel to a plane.

    The plane's unit normal is given in voxel coordinates.
    """
    layout, view, (nv, nu) = scan.layout, View.of(scan.vectors[views]), scan.panel_shape
    n, found = Vec(*normal), np.zeros(len(views), bool)
    if layout.parallel:
        return np.abs(_in_voxels(layout, view.source).unit().dot(n)) <= angle
    if not len(views):
        return found
    ray, u, v = (_in_voxels(layout, w) for w in (view.centre - view.source, view.u, view.v))
    # The ray from the source to a pixel rises from the plane by level + row per_row + column
    # per_column, counted from the middle. No ray is longer than the sum in `limit`.
    level, per_column, per_row, middle = ray.dot(n), u.dot(n), v.dot(n), (nu - 1) / 2
    limit = angle * (ray.length() + (u.length() * nu + v.length() * nv) / 2)
    bend = sag = np.zeros(len(views))
    if layout.curved:  # the last term is then per_column sin(φ) / bend + sag (cos(φ) - 1)
        bend, lift = view.bend_and_lift()
        sag = level - per_row * lift
    drift = np.abs(per_row) * (nv - 1) / 2
    reach = drift + np.abs(per_column) * middle + np.abs(sag) * (bend * middle) ** 2 / 2
    crossed = np.flatnonzero(np.abs(level) <= reach + limit)
    if (drift <= limit / 4)[crossed].all():  # one row stands for all, as on an upright panel
        limit, nv = limit + drift, 1

    for run in _runs(len(crossed), nv):
        i = crossed[run, None]
        height = level[i] + per_row[i] * (np.arange(nv) - (nv - 1) / 2)
        if layout.curved:
            # A sinusoid is least in size next to a root, or at its crest if it has none, or at an end.
            size = np.maximum(np.hypot(sag[i], per_column[i] / bend[i]), 1e-300)
            crest = np.arctan2(per_column[i] / bend[i], sag[i])
            apart = np.arccos(np.clip(sag[i] - height, -size, size) / size)
            turned = (np.stack([crest - apart, crest + apart]) + math.pi) % (2 * math.pi) - math.pi
            roots = turned / bend[i]
        else:
            roots = -height[None] / np.where(per_column[i] == 0, 1, per_column[i])
        columns = np.clip(np.rint(roots + middle), 0, nu - 1) - middle
        if layout.curved:
            phi = columns * bend[i]
            rise = height + per_column[i] * np.sin(phi) / bend[i] + sag[i] * (np.cos(phi) - 1)
        else:
            rise = height + per_column[i] * columns
        found[crossed[run]] = (np.abs(rise) <= limit[i]).any((0, 2))
    return found
