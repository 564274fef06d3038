"""Finds the helix of even pitch that a scan's source follows, if there is one."""

import math
from typing import NamedTuple

import numpy as np

from .._core.algebra import Vec
from .._core.layout import Layout
from .._core.scan import View
from . import matrices

# Views that are further apart are too few to be sorted into parallel ones by interpolation.
WIDEST_STEP = math.radians(45) + 1e-5
_SQUARE = math.sin(math.radians(10))  # the most that a panel may roll or lean, as on a circle
_STEEPEST_TABLE = math.cos(math.radians(45))  # no gantry tilts by more than 30°


class Helix(NamedTuple):
    """The source is at (radius cos a, radius sin a, climb a) in the helix's own coordinates.

    A point has those in `origin + axes @ coordinates`. The first two axes span the plane of
    rotation. The third is the line of travel, which a tilted gantry makes oblique to that plane.

    Attributes:
        order: the views in the order of their angles.
        angles: in that order, and counted on from turn to turn.
        radius: infinite in a parallel beam, whose panel's centre stands in for the source.
        column, row: the size of a pixel at the axis.
    """

    origin: np.ndarray
    axes: np.ndarray
    order: np.ndarray
    angles: np.ndarray
    radius: float
    climb: float
    column: float
    row: float


def least_travel(rows: int) -> float:
    """The rows, at the axis, by which a scan must move along it to be no circle."""
    return max(2, 0.1 * rows)


def may_travel(layout: Layout, vectors: np.ndarray) -> bool:
    """A quick test that no helix fails, for any scan of a batch."""
    centre, up = vectors[..., 3:6], vectors[..., 9:12]
    mean = up.mean(-2, keepdims=True)  # a row long, or shorter if the panel tumbles
    # A circle moves along the mean if its panel is rolled, and along its own if its axis is aside.
    travel = np.minimum(*(np.ptp((centre * v).sum(-1), axis=-1) for v in (mean, up)))
    first = View.of(vectors[..., 0, :])
    shrink = (first.pivot - first.source).length() / (first.centre - first.source).length()
    rows = least_travel(layout.panel_shape[0]) * (1 if layout.parallel else np.minimum(shrink, 1))
    return bool((travel > 0.25 * rows * (mean * mean).sum((-2, -1))).any())


def fitted(layout: Layout, vectors: np.ndarray) -> Helix | None:
    """For one scan, as (views, 18). docs/helix.md lists how far it may be from the ideal."""
    w = View.of(vectors)
    ahead = (w.source if layout.parallel else w.centre - w.source).unit().stacked()
    (normal,), on_a_line = matrices.flattest(ahead - ahead.mean(0))
    up = w.v.unit().stacked()
    normal = normal * (1 if up[0] @ normal > 0 else -1)
    if on_a_line or np.abs(w.u.unit().stacked() @ normal).max() > _SQUARE:
        return None
    lean = np.linalg.norm(up - normal, axis=1).max()
    if lean > _SQUARE or (layout.parallel and np.abs(ahead @ normal).max() > 0.02):
        return None

    first = np.cross(normal, ahead[0]) / np.linalg.norm(np.cross(normal, ahead[0]))
    plane = np.stack([first, np.cross(normal, first)], 1)
    points = (w.centre if layout.parallel else w.source).stacked()
    turned, (origin, _, _, travel) = _unwound(points, _azimuths(-ahead @ plane), normal)
    if turned[-1] < turned[0]:
        plane, turned, travel = plane * [1, -1], -turned, -travel
    if not abs(travel @ normal) > _STEEPEST_TABLE * np.linalg.norm(travel) or np.ptp(turned) < 3:
        return None

    line = travel / np.linalg.norm(travel) * np.sign(travel @ normal)
    axes, pixel = np.c_[plane, line], np.median(w.u.length())
    own = np.linalg.solve(axes, (points - origin).T).T
    radii = np.hypot(own[:, 0], own[:, 1])
    shrink = 1.0 if layout.parallel else radii.mean() / np.median(_to_panel(w))
    origin, axes[:, 2] = _along_voxels(layout, origin, line, own[:, 2], pixel * shrink)
    own = np.linalg.solve(axes, (points - origin).T).T
    if not layout.parallel:
        radii = np.hypot(own[:, 0], own[:, 1])
        if np.ptp(radii) > 0.1 * radii.mean():
            return None
        turned = turned + _wrapped(_azimuths(own) - turned)

    order = np.argsort(turned, kind="stable")
    climb, start = np.polyfit(turned, own[:, 2], 1)
    row = np.median(w.v.dot(Vec(*normal))) / (axes[:, 2] @ normal) * shrink
    travels = abs(climb) * np.ptp(turned) > row * least_travel(layout.panel_shape[0])
    strays = np.abs(own[:, 2] - start - climb * turned).max()  # as it does if the pitch varies
    is_even = strays <= row * max(1, 0.05 * layout.panel_shape[0])
    if not (travels and is_even) or np.diff(turned[order]).max() > WIDEST_STEP:
        return None
    radius = math.inf if layout.parallel else radii.mean()
    sizes = map(float, (radius, climb, pixel * shrink, row))
    return Helix(origin + start * axes[:, 2], axes, order, turned[order], *sizes)


def _azimuths(points: np.ndarray) -> np.ndarray:
    return np.arctan2(points[:, 1], points[:, 0])


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + math.pi) % (2 * math.pi) - math.pi


def _unwound(
    points: np.ndarray, azimuths: np.ndarray, normal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each view's angle a, counted on through the turns, and the best vectors for 1, cos a, sin a
    and a to add up to its point. The views come in their order, or else their heights give it.
    """
    fits = []
    for order in np.arange(len(points)), np.argsort(points @ normal):
        angles = np.empty_like(azimuths)
        angles[order] = np.unwrap(azimuths[order])
        terms = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles), angles], 1)
        vectors = np.linalg.lstsq(terms, points, rcond=None)[0]
        fits.append((np.linalg.norm(terms @ vectors - points), angles, vectors))
    return min(fits, key=lambda fit: fit[0])[1:]


def _to_panel(w: View) -> np.ndarray:
    """The source's distance from the panel's plane, or the radius of a curved one."""
    return np.abs((w.centre - w.source).dot(w.u.cross(w.v).unit()))


def _along_voxels(
    layout: Layout, origin: np.ndarray, line: np.ndarray, heights: np.ndarray, pixel: float
) -> tuple[np.ndarray, np.ndarray]:
    """The helix's axis, turned about its middle to run along the voxels, if it moves under a pixel.

    The kernels are then far quicker, and the rebinning makes up for the difference.
    """
    steps = layout.steps / np.linalg.norm(layout.steps, axis=0)
    nearest = steps[:, np.abs(line @ steps).argmax()]
    nearest = nearest * np.sign(nearest @ line)
    if np.linalg.norm(nearest - line) * np.ptp(heights) / 2 > pixel:
        return origin, line
    return origin + (line - nearest) * (heights.min() + heights.max()) / 2, nearest
