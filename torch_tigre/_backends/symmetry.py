"""Finds the views of a scan that are quarter turns of each other, so that one walk can serve them.

R(x, y) = (-y, x) turns about the volume's centre, in voxel coordinates. If a view is another one
turned by R^k, it sees of a volume x what the other sees of the volume p -> x[R^k p]. In indices, R
takes (ix, iy) to (n - 1 - iy, ix), and R^2 takes it to (nx - 1 - ix, ny - 1 - iy).

Views that share a walk are *partners*, and the one whose rays are walked is their *leader*. They
are found in three steps:

1. Sorting the views by their direction proposes candidates, in about linear time.
2. A view is withdrawn if it has a ray that the model would treat differently after the turn.
3. Each candidate is compared with its leader, at *landmarks*: a few points that fix all its rays.
   Only this step accepts a partner, so a poor proposal can cost time but cannot change an answer.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from .._core.algebra import Vec
from .._core.layout import Layout
from .._core.scan import Scan, View
from .._models import FDK, INTERPOLATED, JOSEPH, SIDDON, Model
from .borderline import LEAD, along_diagonals, along_faces, in_voxels


class Turns(NamedTuple):
    """A way of sharing walks."""

    width: int  # views that one walk serves
    step: int  # quarter turns from each of them to the next


TURNS = (Turns(4, 1), Turns(2, 1), Turns(2, 2))

# A partner's landmark may miss its leader's by this share of the volume's longest side. Rounding an
# angle below 8 to float32 turns a view by up to 2^-22, and both views may be rounded. In float64
# that comes to 2^-50, and the arithmetic that makes the vectors adds to it.
TOLERANCE = {torch.float32: 2.0**-21, torch.float64: 2.0**-48}
# A source's position is rounded in proportion to its distance, so a quarter of that distance is
# added to the side: 2^-23 of it in float32. The kernels place a far source's rays more exactly than
# that, so the distance counts only up to this many sides.
_FURTHEST = 16
# A ray that stays within this many tolerances of a voxel face counts as lying along it.
_GRAZING = 4

_QUARTER = math.pi / 2
_TURNED_BACK = np.array([1, -1j, -1, 1j])  # the factors on x + iy that undo 0 to 3 quarter turns

# The landmarks, in order: ten on rays, the source, and two that FDK's model alone uses.
_SOURCE, _DEPTH_SLOPE, _DEPTH, _LANDMARKS = 10, 11, 12, 13
_OF_RAYS = slice(0, _DEPTH_SLOPE)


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
    if not _grid_is_symmetric(scan.layout, model, dtype, turns.step):
        return None
    candidates = scan.derived(_candidates, dtype)
    if candidates is None:
        return None

    withdrawn = np.zeros(scan.views, bool)
    if model is SIDDON:
        withdrawn = scan.derived(_views_along_faces, dtype)
    elif model is JOSEPH and turns.step % 2 and not settles_ties:
        withdrawn = scan.derived(_views_along_diagonals, dtype)
    table = _cut_into_walks(np.where(withdrawn[candidates.sets], -1, candidates.sets), turns)

    rows, columns = np.nonzero(table[:, 1:] >= 0)
    leaders, others = table[rows, 0], table[rows, columns + 1]
    used = slice(None) if model is FDK else _OF_RAYS
    landmarks, allowed = candidates.landmarks[:, used], candidates.allowed[:, used]
    misses = np.linalg.norm(landmarks[others] - landmarks[leaders], axis=-1)
    accepted = (misses <= allowed[leaders]).all(1)
    if not accepted.any():
        return None
    table[rows[~accepted], columns[~accepted] + 1] = -1

    left_over = np.setdiff1d(np.arange(scan.views), table[table >= 0], assume_unique=True)
    singles = np.full((len(left_over), turns.width), -1)
    singles[:, 0] = left_over
    table = np.concatenate([table, singles])
    return table[np.argsort(candidates.azimuths[table[:, 0]], kind="stable")].astype(np.int32)


def _grid_is_symmetric(layout: Layout, model: Model, dtype: torch.dtype, step: int) -> bool:
    """Whether `step` quarter turns map voxels onto voxels, and keep lengths and samples."""
    _, ny, nx = layout.volume_shape
    if step % 2 and nx != ny:
        return False
    # The interpolated model counts its samples from the coordinates' origin. That is a voxel's
    # corner, so it is on the axis of the turn only if both counts are even.
    if model is INTERPOLATED and (nx % 2 or ny % 2):
        return False
    # Lengths are kept if the dot products of the grid's steps are. Those are squares, so they may
    # change by twice the tolerance.
    turn = np.linalg.matrix_power(np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), step)
    products, lengths = layout.steps.T @ layout.steps, np.linalg.norm(layout.steps, axis=0)
    change = np.abs(turn.T @ products @ turn - products)
    return bool((change <= 2 * TOLERANCE[dtype] * np.outer(lengths, lengths)).all())


class _Candidates(NamedTuple):
    """Sets of views that seem to be turns of each other, and what is needed to check them."""

    sets: np.ndarray  # (sets, 4): the view in each quarter of the circle, or -1
    azimuths: np.ndarray  # (views,): in radians from just before the start of the scan's arc
    landmarks: np.ndarray  # (views, landmarks, 3): turned back into the first quarter
    allowed: np.ndarray  # (views, landmarks): how far a partner's may be from each, in voxels


def _candidates(scan: Scan, dtype: torch.dtype) -> _Candidates | None:
    """Groups the views that look alike once they are turned back into the first quarter."""
    azimuths = _azimuths(scan)
    quarter = np.minimum((azimuths / _QUARTER).astype(int), 3)
    phase = azimuths - quarter * _QUARTER
    order = np.argsort(phase)
    # `apart` marks where one group ends in `order` and the next begins. This first cut is generous,
    # since the azimuth of a steep ray is up to 20 times less exact than its direction.
    apart = np.diff(phase[order]) > 32 * TOLERANCE[dtype]
    if apart.all():
        return None

    landmarks = _landmarks(scan)
    from_above = (landmarks[..., 0] + 1j * landmarks[..., 1]) * _TURNED_BACK[quarter, None]
    landmarks[..., 0], landmarks[..., 1] = from_above.real, from_above.imag
    allowed = _allowed_misses(scan.layout, landmarks, TOLERANCE[dtype])

    # Views of one phase may differ in height, radius or anything else. A sum of their landmarks
    # with unrelated weights tells them apart, and differs by at most `spread` between partners.
    weights = np.sin(np.arange(1, 3 * _OF_RAYS.stop + 1) ** 2.0).reshape(-1, 3)
    fingerprints = np.einsum("vmk,mk->v", landmarks[:, _OF_RAYS], weights)
    spread = (allowed[:, _OF_RAYS] * np.linalg.norm(weights, axis=1)).sum(1)
    order = order[np.lexsort((fingerprints[order], _group_numbers(apart)))]
    apart |= np.diff(fingerprints[order]) > spread[order[1:]]
    if apart.all():
        return None
    sets = _sets(order, _group_numbers(apart), quarter[order])
    return _Candidates(sets, azimuths, landmarks, allowed)


def _group_numbers(apart: np.ndarray) -> np.ndarray:
    """Numbers the groups in a list, given whether a new one begins after each entry."""
    return np.r_[0, np.cumsum(apart)]


def _sets(views: np.ndarray, groups: np.ndarray, quarters: np.ndarray) -> np.ndarray:
    """(sets, 4): lays out views by their group and their quarter, with -1 for none.

    A view may have been taken more than once. The nth copies in each quarter then make a set.
    """
    places = 4 * groups + quarters
    order = np.argsort(places, kind="stable")
    views, places = views[order], places[order]
    copies = np.arange(len(views)) - np.searchsorted(places, places)
    rows = np.unique(places // 4 * len(views) + copies, return_inverse=True)[1]
    sets = np.full((rows.max() + 1, 4), -1)
    sets[rows, places % 4] = views
    return sets


def _azimuths(scan: Scan) -> np.ndarray:
    """(views,): each central ray's angle about z, counted from the end of the widest gap."""
    layout, view = scan.layout, View.of(scan.vectors)
    ray = in_voxels(layout, view.source if layout.parallel else view.source - view.centre)
    angles = np.arctan2(ray.y, ray.x)
    steep = np.hypot(ray.x, ray.y) < 0.05 * np.abs(ray.z)
    if steep.any():  # a ray along z has no azimuth, but then the panel's rows have one
        u = in_voxels(layout, view.u)
        angles = np.where(steep, np.arctan2(u.y, u.x), angles)
    rising = np.sort(angles)
    first = rising[np.argmax(np.diff(rising, prepend=rising[-1] - 2 * math.pi))]
    # The odd offset keeps the borders of the quarters away from views at round angles.
    return (angles - first + 1e-4 * math.sqrt(2)) % (2 * math.pi)


def _cut_into_walks(sets: np.ndarray, turns: Turns) -> np.ndarray:
    """Cuts sets of four places into rows of `turns.width` that begin with a view.

    A view that would follow an empty first place is left out.
    """
    if turns.step == 2:
        sets = sets[:, [0, 2, 1, 3]].reshape(-1, 2)
    may_lead = sets >= 0
    if turns.width < sets.shape[1]:  # starting just after an empty place makes the most pairs
        may_lead = may_lead & ~np.roll(may_lead, 1, axis=1)
    places = (may_lead.argmax(1)[:, None] + np.arange(sets.shape[1])) % sets.shape[1]
    table = np.take_along_axis(sets, places, 1).reshape(-1, turns.width)
    return table[table[:, 0] >= 0]


def _landmarks(scan: Scan) -> np.ndarray:
    """(views, 13, 3): points that fix all that a model uses of a view, in voxels from the centre.

    Ten lie on the rays through the panel's middle and its outer corners, half the volume's longest
    side before and after their closest approach to the centre. The next is the source. The last two
    hold the slope of FDK's depth and its value at the centre, scaled to be of the volume's size.
    A parallel beam has zeros for the last three.
    """
    layout, view, side = scan.layout, View.of(scan.vectors), max(scan.volume_shape)
    rows, columns = np.array([[0, -1, -1, 1, 1], [0, -1, 1, -1, 1]])[..., None] / 2
    pixels = view.along_row(columns * scan.panel_shape[1], layout.curved)[0]
    pixels = in_voxels(layout, pixels + view.v * (rows * scan.panel_shape[0]))
    source = in_voxels(layout, view.source)
    ahead = (source if layout.parallel else pixels - source).unit()
    nearest = pixels - ahead * pixels.dot(ahead)
    points = np.zeros((3, _LANDMARKS, scan.views))
    points[:, :5], points[:, 5:10] = (list(nearest + ahead * t) for t in (-side / 2, side / 2))
    if not layout.parallel:
        inward = view.pivot - view.source
        slope = inward / inward.dot(inward)  # of depth, in the user's unit
        points[:, _SOURCE] = list(source)
        points[:, _DEPTH_SLOPE] = [slope.dot(Vec(*step)) * side**2 / 2 for step in layout.steps.T]
        points[2, _DEPTH] = -slope.dot(view.source) * side  # as a height, which a turn keeps
    return np.ascontiguousarray(points.T)


def _allowed_misses(layout: Layout, landmarks: np.ndarray, tolerance: float) -> np.ndarray:
    """(views, 13): how far a partner's landmarks may be from these, in voxels.

    A point outside the volume, such as the source, moves further in a small turn, and may do so.
    """
    side, distances = max(layout.volume_shape), np.linalg.norm(landmarks, axis=-1)
    to_source = np.minimum(distances[:, _SOURCE, None], _FURTHEST * side)
    return tolerance * (np.maximum(distances, side) + to_source / 4)


def _views_along_faces(scan: Scan, dtype: torch.dtype) -> np.ndarray:
    """(views,): whether a ray along a voxel face keeps each view from sharing in Siddon's model.

    A ray along a face belongs to the voxel above, which a turn may make the voxel below. A turn
    keeps z, so faces across z matter only if rounding has given the partners different heights.
    """
    candidates = scan.derived(_candidates, dtype)
    assert candidates is not None
    margin = _GRAZING * candidates.allowed[:, 0]
    found = along_faces(scan, 0, margin) | along_faces(scan, 1, margin)

    # An empty place is filled with another view of its set, which adds nothing to the set's range.
    sets = np.where(candidates.sets >= 0, candidates.sets, candidates.sets.max(1, keepdims=True))
    uneven = np.zeros(len(sets), bool)
    for vector in View.of(scan.vectors)[:4]:
        w = in_voxels(scan.layout, vector)
        # `tables.snapped` removes a difference this small from a ray that is on a face.
        uneven |= np.ptp(w.z[sets], axis=1) > 1e-15 * w.length()[sets[:, 0]]
    if uneven.any():
        suspects = sets[uneven].ravel()
        found[suspects] |= along_faces(scan, 2, margin)[suspects]
    return found


def _views_along_diagonals(scan: Scan, dtype: torch.dtype) -> np.ndarray:
    """(views,): whether a diagonal ray keeps each view from odd turns in Joseph's model.

    A ray whose |dx| and |dy| are within a factor of LEAD has x as its major axis both before the
    turn and after it. Such a ray is within (LEAD - 1) / 2 radians of a diagonal plane.
    """
    candidates = scan.derived(_candidates, dtype)
    assert candidates is not None
    rounding = candidates.allowed[:, 0] / (max(scan.volume_shape) / 2)
    return along_diagonals(scan, (LEAD - 1) / 2 + rounding)
