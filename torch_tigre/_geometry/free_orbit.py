"""From the four vectors of a `VectorGeometry` to the six of a `View`, with a fitted axis."""

import functools
from collections.abc import Mapping

import numpy as np

from .._core.algebra import Numbers, Row, Vec, library, maximum, value, where
from .._core.layout import Layout
from .._core.scan import View
from .._formulas import Deferred, Formula
from . import matrices

_ZERO = Vec(0.0, 0.0, 0.0)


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


def _parallel_axis(directions: Numbers, centres: Numbers) -> Numbers:
    """The point that keeps the same place on the panel, across the rays; else the origin."""
    axis, on_a_line = matrices.flattest(directions)
    too_few = on_a_line | matrices.flattest(directions - directions.mean(-2, keepdims=True))[1]
    aside = matrices.cross(axis, directions)
    point = _fit(aside, matrices.dot(centres, aside), axis, too_few)
    return where(too_few, 0.0, point + matrices.dot(centres, axis) * axis)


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
