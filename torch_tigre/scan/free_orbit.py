"""From the four vectors of a `VectorGeometry` to the six of a `Scan`, with a fitted axis."""

import numpy as np

from .algebra import Numbers, cross, dot, flattest, length, library, like, unit, value


def view_vectors(parallel: bool, ray: Numbers, centre: Numbers, u: Numbers, v: Numbers) -> Numbers:
    """(views, 6, 3), as in `Vectors`. `ray` is the source, or a parallel beam's direction."""
    xp = library(ray)
    if parallel:
        source = unit(ray)
        pivot, isocentre = 0 * centre, _parallel_axis(source, centre)
    else:  # depth counts along the panel's normal, over the source's distance from the origin
        normal = unit(cross(u, v))
        normal = normal * like(ray, np.sign(value(dot(normal, centre - ray))))
        distance = xp.maximum(length(ray), 1e-6 * length(centre - ray))
        source, pivot, isocentre = ray, ray + distance * normal, _cone_axis(ray)
    return xp.stack([source, centre, u, v, pivot, isocentre], 1)


def _fit(rows: Numbers, targets: Numbers, axis: Numbers) -> Numbers:
    """The point p, square to `axis`, that best gives rows · p = targets + a constant."""
    rows = rows - rows.mean(0)
    rows = rows - dot(rows, axis) * axis
    moments = rows.T @ rows
    steady = axis[:, None] * axis + like(rows, 1e-12 * np.eye(3))
    return library(rows).linalg.solve(moments + moments.trace() * steady, rows.T @ targets[:, 0])


def _cone_axis(sources: Numbers) -> Numbers:
    """Level with each source, on the axis of the circle that fits them; else the origin."""
    middle = sources.mean(0)
    points = sources - middle
    axis = flattest(points)
    if axis is None:
        return 0 * sources
    height = dot(points, axis)
    return middle + _fit(2 * points, dot(points, points) - height**2, axis) + height * axis


def _parallel_axis(directions: Numbers, centres: Numbers) -> Numbers:
    """The point that keeps the same place on the panel, across the rays; else the origin."""
    axis = flattest(directions)
    if axis is None or flattest(directions - directions.mean(0)) is None:
        return 0 * centres
    aside = cross(axis, directions)
    return _fit(aside, dot(centres, aside), axis) + dot(centres, axis) * axis
