"""FDK's weights, and the scan to backproject along, worked out from a scan's vectors.

With d a ray from the source to its pixel, e the line from the source to the axis, and n the panel's
normal in the plane of the orbit, the cosine weight and the scale come to
(d · n) (d · e) / (|d| |e|² |u|), and the distance weight is measured along n. On an upright panel
that is the usual formula. It stays exact when the panel is turned about its columns.

On a curved panel they come to cos(fan angle) cos(cone angle) / (|e| bend). The distance weight is
then one over the square of the distance in the orbit's plane. The backprojection measures along n
instead, which a factor after the filter makes up for.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core.algebra import AXES, Number, Numbers, Vec, known, library, maximum, sqrt, value, where
from .._core.layout import Layout
from .._core.scan import VIEW, Scan, View, sampled_circle
from .._formulas import Formula
from .._geometry import matrices
from .._geometry.checks import WIDEST_ARC
from .coverage import Coverage
from .orbit_warnings import orbit_warnings
from .sequences import centred, greatest

Row = Sequence[Number]


class Weights(NamedTuple):
    """They are arrays for a fixed scan, and tensors otherwise.

    A half fan's short side is extended with zeros to symmetry about the axis, because filtering
    spreads the data there.

    Attributes:
        factors: for `product`. Each is (..., views or 1, nv or 1, nu or 1).
        before: the columns that extend the panel before its first.
        layout, vectors: those of the extended panel.
        own: (..., 1, 1, 1) twice: the first and the end of the columns that each scan keeps of that
            panel. None if all of them keep it whole.
        bend: radians a column on a curved panel, as (..., 1, 1, 1).
        half_fan: whether any scan may have half-fan weights.
    """

    factors: list[Numbers]
    before: int
    layout: Layout
    vectors: Numbers
    own: tuple[Numbers, Numbers] | None
    bend: Numbers | None
    half_fan: bool
    warnings: list[str]

    @property
    def width(self) -> int:
        return self.layout.panel_shape[1]


def product(*factors: Numbers) -> Numbers:
    """Each ray's weight, from two factors by column and two by row, or from itself."""
    if len(factors) == 1:
        return factors[0]
    by_column, column_square, by_row, row_square = factors
    return (column_square + row_square) ** -0.5 * by_row * by_column


def _in_the_plane(w: View, axis: Vec, parallel: bool) -> tuple[Number, Vec]:
    """The source's distance from the axis, and the direction to it in the orbit's plane."""
    inward = w.source if parallel else w.isocentre - w.source
    return inward.length(), (inward - axis * inward.dot(axis)).unit()


def _normal(axis: Vec, u: Vec, ahead: Vec) -> Vec:
    """That of the panel's rows, in the orbit's plane and away from the source."""
    normal = axis.cross(u).unit()
    normal = normal.where(value(normal.dot(normal)) > 0.5, ahead)  # rows along the axis have none
    return normal * where(value(normal.dot(ahead)) < 0, -1.0, 1.0)


def _terms(kind: str, vectors: Row, first_view: Row, orbit_axis: Row) -> list[Row]:
    """The numbers of one view from which `fdk_weights` builds the weights of all its rays."""
    w, axis = View.of(vectors), Vec(*orbit_axis)
    radius, ahead = _in_the_plane(w, axis, kind == "parallel")
    aside, at_first = (
        axis.cross(ahead),
        _in_the_plane(View.of(first_view), axis, kind == "parallel")[1],
    )
    turn = ahead.dot(axis.cross(at_first)), ahead.dot(at_first)  # its sine and cosine
    d = w.centre - (w.isocentre if kind == "parallel" else w.source)
    ray = d.dot(aside), w.u.dot(aside), d.dot(ahead), w.u.dot(ahead)
    if kind == "parallel":
        return [[*turn, *ray, 1 / Vec(ray[1], w.u.dot(axis), 0.0).length()]]
    if kind == "curved":
        bend, lift = w.bend_and_lift()
        return [[*turn, *ray, 1 / (radius * bend), bend, lift, w.v.length() / w.u.length() * bend]]
    # |d|² is the sum of a quadratic in the column and one in the row, each over its middle value.
    square, normal = d.dot(d), _normal(axis, w.u, ahead)
    squares = (n / square for step in (w.u, w.v) for n in (2 * d.dot(step), step.dot(step)))
    depth = (vector.dot(normal) / sqrt(square) for vector in (d, w.v))
    lean = w.v.dot(ahead) / maximum(ray[2], 1e-9 * radius)  # d · e, for each row, over its middle
    return [[*turn, *ray, 1 / (radius * w.u.length()), *squares, *depth, lean]]


def _extended(kind: str, vectors: Row, orbit_axis: Row, shift: Row, own_shift: Row) -> list[Row]:
    """The view with its panel's centre moved by `shift` columns, and its depth along n.

    On a curved panel n is the normal `own_shift` columns along, in the middle of those it keeps.
    """
    w, axis, curved = View.of(vectors), Vec(*orbit_axis), kind == "curved"
    centre, u = w.along_row(shift[0], curved)
    pivot = w.pivot
    if kind != "parallel":
        radius, ahead = _in_the_plane(w, axis, False)
        pivot = w.source + _normal(axis, w.along_row(own_shift[0], curved)[1], ahead) * radius
    return [w._replace(centre=centre, u=u, pivot=pivot).numbers]


_KINDS = ("flat", "curved", "parallel")
_TERMS = {kind: Formula(functools.partial(_terms, kind), VIEW, VIEW, 3) for kind in _KINDS}
_EXTENDED = {kind: Formula(functools.partial(_extended, kind), VIEW, 3, 1, 1) for kind in _KINDS}


def _once(per_view: Numbers, floor: float = 0) -> Numbers:
    """(..., views, n) as one view, if all agree to rounding: that of their own size, or of `floor`.

    A tensor keeps them all, since each has its own derivatives.
    """
    if library(per_view) is not np:
        return per_view
    same = np.ptp(per_view, axis=-2).max() <= 1e-13 * max(floor, per_view.max(), -per_view.min())
    return (per_view[..., :1, :] if same else per_view).copy()


def _terms_of(scan: Scan, axis: Numbers) -> list[Numbers]:
    """Each view's angle about the axis, and the rest of `_terms`, each (..., views or 1, 1)."""
    terms = _TERMS[scan.layout.kind](scan.vectors, scan.vectors[..., :1, :], axis)[0]
    turn = library(terms).arctan2(terms[..., 0], terms[..., 1])
    if not scan.is_fixed:
        return [turn, *terms.split(1, -1)[2:]]
    # A term that should be zero holds the rounding of the four lengths, or of a ratio of them.
    floors = [np.abs(terms[..., :1, 2:6]).max()] * 4 + [0] + [0.01] * (terms.shape[-1] - 7)
    return [turn, *(_once(terms[..., i, None], floor) for i, floor in enumerate(floors, 2))]


def _axis(scan: Scan) -> Numbers:
    """The orbit's axis, as (..., 1, 3). It is z, unless the orbit clearly has another plane."""
    z = np.array([[*AXES[2]]])
    if scan.layout.circle is not None:
        return z
    source, up = scan.vectors[..., :3], scan.vectors[..., :1, 9:12]
    inward = source if scan.layout.parallel else scan.vectors[..., 15:] - source
    inward = inward / matrices.length(inward)
    level = greatest(abs(value(inward[..., 2])))[..., None] < 1e-9
    if scan.is_fixed and level.all():
        return z
    z, (axis, on_a_line) = matrices.identity(inward)[2:], matrices.flattest(inward)
    square = greatest(abs(value(matrices.dot(inward, axis)[..., 0])))[..., None] < 0.02
    return where(on_a_line, where(level, z, up / matrices.length(up)), where(square, axis, z))


def _stand_in(scan: Scan) -> Scan | None:
    """For a scan of tensors, a fixed one that needs the same extension of its panel, or more."""
    if (values := known(scan.vectors)) is not None:
        return Scan.fixed(scan.layout, values.copy()).kept()
    return None if scan.layout.circle is None else sampled_circle(scan.layout)


def fdk_weights(scan: Scan, parker: bool | None, wang: bool | None) -> Weights:
    """`parker` and `wang` force the short-scan and half-fan weights on or off."""
    layout, (nv, nu), xp = scan.layout, scan.panel_shape, library(scan.vectors)
    # The extended panel's width is a shape, so for tensors it must come from the host.
    stand_in = None if scan.is_fixed else _stand_in(scan)
    model = None if stand_in is None else stand_in.derived(fdk_weights, parker, wang)
    if model is not None and not model.half_fan:
        wang = False

    axis = _axis(scan)
    turn, d_aside, u_aside, d_ahead, u_ahead, scale, *rest = _terms_of(scan, axis)
    u, v, one = centred(nu, turn), centred(nv, turn), xp.ones_like(turn[..., :1, None])

    def fan_angle(at: Numbers) -> Numbers:
        at = xp.tan(rest[0] * at) / rest[0] if layout.curved else at
        across = d_aside + u_aside * at
        return across if layout.parallel else xp.arctan2(across, d_ahead + u_ahead * at)

    fan = fan_angle(u)
    if layout.parallel:
        by_column, column_square, by_row, row_square = scale, one, one, 0 * one
    elif layout.curved:
        by_column, column_square, by_row = xp.cos(fan) * scale, one, one
        row_square = ((rest[1] + v) * rest[2]) ** 2
    else:
        by_column, by_row = (
            (d_ahead + u_ahead * u) * scale,
            (rest[4] + rest[5] * v) * (1 + rest[6] * v),
        )
        column_square, row_square = 1 + (rest[0] + rest[1] * u) * u, (rest[2] + rest[3] * v) * v
    coverage = Coverage(layout.parallel, turn, fan, fan_angle(centred(2, turn) * nu), parker, wang)
    share, warnings = coverage.shares()
    factors = [_once(f)[..., None, :] for f in (by_column * share, column_square)]
    factors += [_once(f)[..., None] for f in (by_row, row_square)]

    bend = rest[0] if layout.curved else None
    if scan.is_fixed:
        half_fan = bool(coverage.half_fan.any())
    else:
        half_fan = wang is not False and not (parker and not layout.parallel)
    own = _extension(-d_aside / u_aside, coverage.half_fan, nu, bend) if half_fan else None
    if own is None:
        before = after = 0
    elif scan.is_fixed:
        before, after = (int(side.max()) for side in own)
    elif model is not None:
        before, after = model.before, model.width - nu - model.before
    else:  # room for an axis anywhere on the panel
        before = after = nu
    shift = own_shift = np.array([(after - before) / 2])
    kept = None
    if own is not None and not (scan.is_fixed and all(np.ptp(side) == 0 for side in own)):
        own = own[0].clip(0, before)[..., None], own[1].clip(0, after)[..., None]
        own_shift = (own[1] - own[0]) / 2
        kept = (before - own[0])[..., None], (before + nu + own[1])[..., None]
    if scan.is_fixed:
        warnings = orbit_warnings(scan, Vec.of(axis)) + warnings
    elif model is not None and known(scan.vectors) is not None:
        warnings = model.warnings
    vectors = _EXTENDED[layout.kind](scan.vectors, axis, shift, own_shift)[0]
    if scan.is_fixed:
        moves = (np.abs(vectors[..., i] - scan.vectors[..., i]).max() for i in range(VIEW))
        if max(moves) <= 1e-14 * max(vectors.max(), -vectors.min()):
            vectors = scan.vectors  # so that the backprojection shares the scan's own tables
    wide = _widened(layout, before + nu + after, parker, wang)
    bend = None if bend is None else bend.mean(-2, keepdims=True)[..., None]
    return Weights(factors, before, wide, vectors, kept, bend, half_fan, warnings)


@functools.lru_cache(maxsize=64)
def _widened(layout: Layout, width: int, parker: bool | None, wang: bool | None) -> Layout:
    """The layout of the extended panel. A circle's is a circle too."""
    circle = None
    if layout.circle is not None:
        model = sampled_circle(layout).derived(fdk_weights, parker, wang)
        circle = tuple(model.vectors[0].tolist()) if model.width == width else None
    return dataclasses.replace(layout, panel_shape=(layout.panel_shape[0], width), circle=circle)


def _extension(
    axis_column: Numbers, half_fan: Numbers, nu: int, bend: Numbers | None
) -> tuple[Numbers, Numbers]:
    """The columns that each scan adds before and after its panel, to put the axis in the middle.

    `axis_column` is where a flat panel sees the axis, from its middle. An axis half a panel beyond
    the edge takes the most that is added. A curved panel stays within the widest arc.
    """
    xp, axis_column, most = library(half_fan), value(axis_column)[..., 0], 2.0 * nu
    if bend is not None:
        bend = value(bend)[..., 0]
        axis_column = xp.arctan(axis_column * bend) / bend
        most = (xp.floor(math.radians(2 * WIDEST_ARC) / greatest(bend)) - nu).clip(0)
    sides = (xp.ceil(greatest(sign * axis_column) - 1e-6).clip(0) for sign in (-2, 2))
    before, after = (where(half_fan, where(side < most, side, most), 0.0) for side in sides)
    return before, after
