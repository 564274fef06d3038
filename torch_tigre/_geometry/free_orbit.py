"""From the four vectors of a `VectorGeometry` to the six of a `View`, with a fitted axis."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._core.algebra import Numbers, Row, Vec, library, maximum, value, where
from .._core.layout import Layout
from .._core.scan import View
from .._formulas import Deferred, Formula
from . import matrices

_ZERO = Vec(0.0, 0.0, 0.0)
WOBBLE = 0.02  # radians, or about 1°: rays that keep this near to one tilt count as having it


def _view(parallel: bool, *rows: Row) -> list[Row]:
    ray, centre, u, v, middle = (Vec(*row) for row in rows)
    centre = centre - middle
    if parallel:
        return [View(ray.unit(), centre, u, v, _ZERO, _ZERO).numbers]
    # Depth counts along the panel's normal, over the source's distance from the volume's centre.
    source, normal = ray - middle, u.cross(v).unit()
    distance = maximum(source.length(), 1e-6 * (centre - source).length())
    distance = where(value(normal.dot(centre - source)) < 0, -distance, distance)
    return [View(source, centre, u, v, source + normal * distance, _ZERO).numbers]


FORMULAS = [Formula(functools.partial(_view, parallel), *[3] * 5) for parallel in (False, True)]


def vectors(layout: Layout, rows: Mapping[str, Numbers]) -> "Numbers | Deferred":
    """A scan's vectors, with the volume's centre for each isocentre. See `with_axis`."""
    ray = rows["direction" if layout.parallel else "source"]
    panel = rows["centre"], rows["u"], rows["v"]
    return Deferred.if_possible(FORMULAS[layout.parallel], ray, *panel, layout.centre)


def with_axis(layout: Layout, vectors: Numbers) -> Numbers:
    """Those vectors, with their isocentres on the axis that fits each scan. Only FDK needs it."""
    vectors = vectors.tensor() if isinstance(vectors, Deferred) else vectors
    ray, centre = vectors[..., :3], vectors[..., 3:6]
    isocentre = _parallel_axis(ray, centre) if layout.parallel else _cone_axis(ray)
    if isinstance(vectors, np.ndarray):  # in place, as a long scan's are large
        vectors[..., 15:] = isocentre
        return vectors
    return library(vectors).concatenate([vectors[..., :15], isocentre], -1)


def _cone_axis(sources: Numbers) -> Numbers:
    """Level with each source, on the axis of the circle that fits them; else the origin."""
    middle = sources.mean(-2, keepdims=True)
    points = sources - middle
    axis, on_a_line = matrices.flattest(points)
    height = matrices.dot(points, axis)
    centre = _fit(2 * points, matrices.dot(points, points) - height**2, axis, on_a_line)
    return where(on_a_line, 0.0, middle + centre + height * axis)


class Axis(NamedTuple):
    """What some directions turn about.

    Attributes:
        direction: (..., 1, 3). The others are (..., 1, 1).
        fits: whether they keep one tilt to it. If not, it is the way in which they reach least.
        on_a_line: whether they are all alike or opposite, so that `direction` is arbitrary.
        too_few: whether there are under three different ones.
    """

    direction: Numbers
    fits: Numbers
    on_a_line: Numbers
    too_few: Numbers


def axis_of(directions: Numbers) -> Axis:
    """The axis of the plane that (..., views, 3) unit vectors lie in, or else of their cone.

    Those on a cone lie in a plane once their mean is taken away. A short arc fixes a cone poorly,
    so it is chosen only if the plane fails, and the cone fits twice as well.
    """
    xp = library(directions)
    both = xp.stack([directions, directions - directions.mean(-2, keepdims=True)])
    axes, on_a_line = matrices.flattest(both)
    off_plane, off_cone = xp.amax(abs(matrices.dot(value(both), value(axes))), -2, keepdims=True)
    # A very narrow cone is near to a plane too, but only by about as much as it is wide.
    width = xp.amax(abs(value(both)[1]), (-2, -1), keepdims=True)
    too_few = on_a_line[0] | on_a_line[1]
    is_cone = (off_plane > (width / 2).clip(0, WOBBLE)) & (off_plane > 2 * off_cone) & ~too_few
    direction = where(is_cone, axes[1], axes[0])
    return Axis(direction, is_cone | (off_plane < WOBBLE), on_a_line[0], too_few)


def _parallel_axis(directions: Numbers, centres: Numbers) -> Numbers:
    """The point that keeps the same place on the panel, across the rays; else the origin.

    In each view it is level with the place where the central ray passes the axis.
    """
    axis, _, _, too_few = axis_of(directions)
    aside = matrices.cross(axis, directions)
    point = _fit(aside, matrices.dot(centres, aside), axis, too_few)
    inward = matrices.cross(aside, axis)  # the part of a direction that is square to the axis
    to_axis = matrices.dot(point - centres, inward) / maximum(matrices.dot(inward, inward), 1e-12)
    return where(too_few, 0.0, point + matrices.dot(centres + to_axis * directions, axis) * axis)


def _fit(rows: Numbers, targets: Numbers, axis: Numbers, hopeless: Numbers) -> Numbers:
    """The point p, square to `axis`, that best gives rows · p = targets + a constant.

    Where that is `hopeless`, the result means nothing, but it and its derivatives are finite.
    """
    rows = rows - rows.mean(-2, keepdims=True)
    rows = rows - matrices.dot(rows, axis) * axis
    moments, trace = matrices.moments(rows)
    # The rows say nothing along the axis, so a term that holds p still there makes this solvable.
    identity = matrices.identity(rows)
    system = where(hopeless, identity, moments + axis.swapaxes(-1, -2) * axis + 1e-12 * identity)
    right = (rows * targets).sum(-2, keepdims=True) / where(hopeless, 1.0, trace)
    return matrices.dot(matrices.inverse(system), right).swapaxes(-1, -2)
