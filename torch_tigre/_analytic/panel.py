"""The part of FDK's weights that follows from where a view's panel stands.

With d a ray from the source to its pixel, e the line from the source to the axis, and n the panel's
normal in the plane of the orbit, the cosine weight and the scale come to
(d · n) (d · e) / (|d| |e|² |u|), and the distance weight is measured along n. On an upright panel
that is the usual formula. It stays exact when the panel is turned about its columns.

On a curved panel they come to cos(fan angle) cos(cone angle) / (|e| bend). The distance weight is
then one over the square of the distance in the orbit's plane. The backprojection measures along n
instead, which a factor after the filter makes up for.

Laminography is FDK for a circle whose plane is far from the volume. FDK filters in the planes that
hold the source and the orbit's tangent, so its weights stay the same if a view is turned about that
tangent. A tilted view is therefore weighted as an upright one, in a frame that leans with its
panel. On a flat panel with the normal N, whose rows run along the tangent of an orbit of radius R,
all the weights then come to R (d · N)² / (|d| |u| depth²), with the depth measured along N. In a
parallel beam they come to cos(tilt) / |u|.
"""

import functools
from typing import NamedTuple

import numpy as np

from .._core.algebra import AXES, Number, Numbers, Row, Vec, library, maximum, sqrt, value, where
from .._core.constants import Constant
from .._core.scan import VIEW, Scan, View, sampled_circle
from .._formulas import Formula
from .._geometry import free_orbit, matrices
from .sequences import centred, greatest
from .tilt import SLIGHT, is_tilted


class Panel(NamedTuple):
    """Each is (..., views or 1, n), and a factor has one more axis.

    Attributes:
        fan, fan_edges: as `Coverage` takes them.
        axis_column: where a flat panel sees the rotation axis, counted from its middle.
        bend: radians a column, on a curved panel.
        factors: of the cosine weight and the scale, for `product`.
    """

    fan: Numbers
    fan_edges: Numbers
    axis_column: Numbers
    bend: Numbers
    factors: list[Numbers]


def product(*factors: Numbers) -> Numbers:
    """Each ray's weight, from two factors by column and two by row, or from one or two others."""
    if len(factors) < 4:
        return factors[0] if len(factors) == 1 else factors[0] * factors[1]
    by_column, column_square, by_row, row_square = factors
    return (column_square + row_square) ** -0.5 * by_row * by_column


class _Frame(NamedTuple):
    """The directions and the lengths that one view's weights are measured by.

    Attributes:
        inward, aside: from the source to the axis in the orbit's plane, and the orbit's tangent.
        ahead, up: `inward` and the axis. In a tilted scan both are turned about the tangent, until
            `ahead` meets the panel squarely, or runs along a parallel beam.
        radius: the orbit's. In a parallel beam it is the cosine of the tilt.
        to_pivot: the depth at which the distance weight is 1. The scale makes up for any choice.
    """

    inward: Vec
    aside: Vec
    ahead: Vec
    up: Vec
    radius: Number
    to_pivot: Number


def _towards_the_axis(w: View, axis: Vec, parallel: bool) -> tuple[Vec, Vec]:
    """The line from the source to its isocentre, and the part of it in the orbit's plane."""
    line = w.source if parallel else w.isocentre - w.source
    return line, line - axis * line.dot(axis)


def _frame(w: View, axis: Vec, tilted: Number, parallel: bool) -> _Frame:
    line, level = _towards_the_axis(w, axis, parallel)
    length, radius = line.length(), level.length()
    inward = level / radius
    aside = axis.cross(inward)
    # As in TIGRE, DSO stands for the radius at a slight tilt, where they differ by under 0.4%.
    radius = where(abs(value(line.dot(axis))) > SLIGHT * value(length), radius, length)
    if tilted is np.False_:  # the host knows it for all the views, and can spare itself the rest
        return _Frame(inward, aside, inward, axis, radius, length)
    if parallel:
        ahead, to_pivot = line, length
    else:
        normal = w.u.cross(w.v)
        ahead = (normal - aside * normal.dot(aside)).unit()
        ahead = _along(ahead, w.centre - w.source, inward)
        to_pivot = where(tilted, (w.pivot - w.source).length(), length)  # the radius may be zero
    up = ahead.cross(aside).where(tilted, axis)
    return _Frame(inward, aside, ahead.where(tilted, inward), up, radius, to_pivot)


def _along(normal: Vec, way: Vec, otherwise: Vec) -> Vec:
    """A unit `normal`, with the sign that points it this `way`. `otherwise` replaces a zero one."""
    normal = normal.where(value(normal.dot(normal)) > 0.5, otherwise)
    return normal * where(value(normal.dot(way)) < 0, -1.0, 1.0)


def _normal(frame: _Frame, u: Vec) -> Vec:
    """n, which is square to the rows and to `up`. Rows that run along `up` have none."""
    return _along(frame.up.cross(u).unit(), frame.ahead, frame.ahead)


def _terms(kind: str, vectors: Row, first_view: Row, about: Row, tilted: Row) -> list[Row]:
    """The numbers of one view from which `_panel` builds the weights of all its rays."""
    w, axis = View.of(vectors), Vec(*about)
    frame = _frame(w, axis, value(tilted[0]) > 0.5, kind == "parallel")
    inward, aside, ahead, up, radius, to_pivot = frame
    at_first = _towards_the_axis(View.of(first_view), axis, kind == "parallel")[1].unit()
    turn = inward.dot(axis.cross(at_first)), inward.dot(at_first)  # its sine and cosine
    d = w.centre - (w.isocentre if kind == "parallel" else w.source)
    ray = d.dot(aside), w.u.dot(aside), d.dot(ahead), w.u.dot(ahead)
    if kind == "parallel":
        return [[*turn, *ray, radius / Vec(ray[1], w.u.dot(up), 0.0).length()]]
    scale = radius / to_pivot / to_pivot
    if kind == "curved":
        bend, lift = w.bend_and_lift()
        return [[*turn, *ray, scale / bend, bend, lift, w.v.length() / w.u.length() * bend]]
    # |d|² is the sum of a quadratic in the column and one in the row, each over its middle value.
    square, normal = d.dot(d), _normal(frame, w.u)
    squares = (n / square for step in (w.u, w.v) for n in (2 * d.dot(step), step.dot(step)))
    depth = (vector.dot(normal) / sqrt(square) for vector in (d, w.v))
    lean = w.v.dot(ahead) / maximum(ray[2], 1e-9 * to_pivot)  # d · e, for each row, over its middle
    return [[*turn, *ray, scale / w.u.length(), *squares, *depth, lean]]


def _extended(
    kind: str, vectors: Row, about: Row, tilted: Row, shift: Row, own_shift: Row
) -> list[Row]:
    """The view with its panel's centre moved by `shift` columns, and its depth along n.

    On a curved panel n is the normal `own_shift` columns along, in the middle of those it keeps.
    """
    w, axis, curved = View.of(vectors), Vec(*about), kind == "curved"
    centre, u = w.along_row(shift[0], curved)
    pivot = w.pivot
    if kind != "parallel":
        frame = _frame(w, axis, value(tilted[0]) > 0.5, False)
        pivot = w.source + _normal(frame, w.along_row(own_shift[0], curved)[1]) * frame.to_pivot
    return [w._replace(centre=centre, u=u, pivot=pivot).numbers]


_KINDS = ("flat", "curved", "parallel")
_TERMS = {kind: Formula(functools.partial(_terms, kind), VIEW, VIEW, 3, 1) for kind in _KINDS}
EXTENDED = {kind: Formula(functools.partial(_extended, kind), VIEW, 3, 1, 1, 1) for kind in _KINDS}


def once(per_view: Numbers, floor: float = 0) -> Numbers:
    """(..., views, n) as one view, if all agree to rounding: that of their own size, or of `floor`.

    A tensor keeps them all, since each has its own derivatives.
    """
    if library(per_view) is not np:
        return per_view
    same = np.ptp(per_view, axis=-2).max() <= 1e-12 * max(floor, per_view.max(), -per_view.min())
    return (per_view[..., :1, :] if same else per_view).copy()


def orbit_axis(scan: Scan) -> Numbers:
    """The orbit's axis, as (..., 1, 3). It is z, unless the orbit clearly has another one."""
    z = np.array([[*AXES[2]]])
    if scan.layout.circle is not None:
        return z
    source, up = scan.vectors[..., :3], scan.vectors[..., :1, 9:12]
    inward = source if scan.layout.parallel else scan.vectors[..., 15:] - source
    inward = inward / matrices.length(inward)
    level = greatest(abs(value(inward[..., 2])))[..., None] < 1e-9
    if scan.is_fixed and level.all():
        return z
    z, (axis, fits, on_a_line, _) = matrices.identity(inward)[2:], free_orbit.axis_of(inward)
    return where(on_a_line, where(level, z, up / matrices.length(up)), where(fits, axis, z))


def turn_and_panel(scan: Scan, axis: Numbers, tilted: Numbers) -> tuple[Numbers, Panel]:
    """Each view's angle about the axis, from the first one's, and the rest that FDK needs of it."""
    terms = _TERMS[scan.layout.kind](scan.vectors, scan.vectors[..., :1, :], axis, tilted)[0]
    turn = library(terms).arctan2(terms[..., 0], terms[..., 1])
    if scan.layout.circle is not None:
        return turn, circle_panel(scan)
    if not scan.is_fixed:
        return turn, _panel(scan, *terms.split(1, -1)[2:])
    # A term that should be zero holds the rounding of the four lengths, or of a ratio of them.
    floors = [np.abs(terms[..., :1, 2:6]).max()] * 4 + [0] + [0.01] * (terms.shape[-1] - 7)
    return turn, _panel(scan, *(once(terms[..., i, None], f) for i, f in enumerate(floors, 2)))


def circle_panel(scan: Scan) -> Panel:
    """That of circles whose angles are a tensor. Their views are alike, and known on the host."""
    *parts, weight = sampled_circle(scan.layout).derived(_first_panel).parts_like(scan.vectors)
    return Panel._make([*parts, [weight]])


def _first_panel(scan: Scan) -> Constant:
    first, axis = scan.subset(slice(0, 1)), orbit_axis(scan)
    *parts, factors = turn_and_panel(first, axis, is_tilted(first, axis))[1]
    return Constant(*parts, product(*factors))


def _panel(scan: Scan, *terms: Numbers) -> Panel:
    d_aside, u_aside, d_ahead, u_ahead, scale, *rest = terms
    layout, (nv, nu), xp = scan.layout, scan.panel_shape, library(scale)
    u, v, one = centred(nu, scale), centred(nv, scale), xp.ones_like(scale[..., :1, :])
    bend = rest[0] if layout.curved else 0 * one

    def fan_angle(at: Numbers) -> Numbers:
        at = xp.tan(bend * at) / bend if layout.curved else at
        across = d_aside + u_aside * at
        return across if layout.parallel else xp.arctan2(across, d_ahead + u_ahead * at)

    fan = fan_angle(u)
    if layout.parallel:
        by_column, column_square, by_row, row_square = scale, one, one, 0 * one
    elif layout.curved:
        _, lift, rise = rest
        by_column, column_square, by_row = xp.cos(fan) * scale, one, one
        row_square = ((lift + v) * rise) ** 2
    else:
        per_u, per_u_squared, per_v, per_v_squared, depth, depth_per_v, lean = rest
        by_column = (d_ahead + u_ahead * u) * scale
        by_row = (depth + depth_per_v * v) * (1 + lean * v)
        column_square = 1 + (per_u + per_u_squared * u) * u
        row_square = (per_v + per_v_squared * v) * v
    factors = [once(f)[..., None, :] for f in (by_column, column_square)]
    factors += [once(f)[..., None] for f in (by_row, row_square)]
    with np.errstate(all="ignore"):  # rows along the axis have no such column, nor a half fan
        axis_column = value(-d_aside / u_aside)
    return Panel(fan, fan_angle(centred(2, scale) * nu), axis_column, bend, factors)
