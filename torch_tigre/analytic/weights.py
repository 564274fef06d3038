"""FDK's weights, and the scan to backproject along, worked out from a scan's vectors.

With d a ray from the source to its pixel, e the line from the source to the axis, and n the panel's
normal in the plane of the orbit, the cosine weight and the scale come to
(d · n) (d · e) / (|d| |e|² |u|), and the distance weight is measured along n. On an upright panel
that is the usual formula. It stays exact when the panel is turned about its columns.

On a curved panel they come to cos(fan angle) cos(cone angle) / (|e| bend). The distance weight is
then one over the square of the distance in the orbit's plane. The backprojection measures along n
instead, which a factor after the filter makes up for.
"""

import math
from typing import NamedTuple

import numpy as np

from ..scan.algebra import (
    Numbers,
    bend_and_lift,
    cross,
    dot,
    flattest,
    length,
    library,
    like,
    unit,
    value,
)
from ..scan.core import Scan, Vectors
from ..scan.recipes import WIDEST_ARC
from . import coverage, doubts


class Weights(NamedTuple):
    factors: list[Numbers]  # for `product`. The first axis is the view, or 1 long if all agree.
    before: int  # columns of zeros that extend a half fan's short side, before the first
    width: int  # of the extended panel
    table: Numbers  # its vectors
    bend: Numbers | None  # radians a column, on a curved panel
    doubts: list[str]


def product(*factors: Numbers) -> Numbers:
    """Each ray's weight, from factors shaped (views, 1, nu) and (views, nv, 1), or from itself."""
    if len(factors) == 1:
        return factors[0]
    by_column, column_square, by_row, row_square = factors
    return (column_square + row_square) ** -0.5 * by_row * by_column


def _once(per_view: Numbers) -> Numbers:
    """One row, if all views agree. A tensor keeps them all, since each has its own derivatives."""
    if library(per_view) is not np:
        return per_view
    same = np.abs(per_view - per_view[:1]).max() <= 1e-13 * np.abs(per_view).max()
    return per_view[:1] if same else per_view


def _axis(inward: Numbers, up: Numbers) -> Numbers:
    """The direction that the orbit turns about: z, unless its plane is clearly another."""
    z = like(inward, [0, 0, 1])
    level = np.abs(value(inward)[:, 2]).max() < 1e-9
    if level and library(inward) is np:
        return z
    axis = flattest(inward)
    if axis is None:  # the views lie on one line
        return z if level else up[0]
    return axis if np.abs(value(inward @ axis)).max() < 0.02 else z


def fdk_weights(
    scan: Scan, parker: bool | None, wang: bool | None, table: Numbers = None
) -> Weights:
    """`parker` and `wang` force the short-scan and half-fan weights on or off.

    `table` is a tensor that stands for the scan's own, if its derivatives are wanted.
    """
    table = scan.table if table is None else table
    xp, w, (nv, nu) = library(table), Vectors(*table.swapaxes(0, 1)), scan.panel_shape
    u, v = (like(table, np.arange(n) - (n - 1) / 2) for n in (nu, nv))
    inward = w.source if scan.parallel else w.isocentre - w.source
    axis = _axis(unit(inward), unit(w.v))
    found = doubts.of_orbit(scan, value(inward), value(axis))
    radius, ahead = length(inward), unit(inward - dot(inward, axis) * axis)
    aside = cross(axis, ahead)
    turn = xp.arctan2(dot(ahead, aside[0]), dot(ahead, ahead[0]))[:, 0]
    d = w.centre - (w.isocentre if scan.parallel else w.source)
    bend, lift = map(_once, bend_and_lift(d, w.u, w.v)) if scan.curved else (None, None)

    def along_row(direction: Numbers, at: Numbers) -> Numbers:
        at = at if bend is None else xp.tan(bend * at) / bend
        return _once(dot(d, direction)) + _once(dot(w.u, direction)) * at

    def fan_angle(at: Numbers) -> Numbers:
        across = along_row(aside, at)
        return across if scan.parallel else xp.arctan2(across, along_row(ahead, at))

    fan, fan_edges, one = fan_angle(u), fan_angle(like(u, [-nu / 2, nu / 2])), like(u, [[1]])
    if scan.parallel:
        by_column = xp.ones_like(u) / _once(xp.hypot(dot(w.u, aside), dot(w.u, axis)))
        column_square, by_row, row_square = one, one, 0 * one
    elif bend is not None:
        by_column, column_square, by_row = xp.cos(fan) / _once(radius * bend), one, one
        row_square = ((lift + v) * _once(length(w.v) / length(w.u)) * bend) ** 2
    else:
        square, normal = _once(dot(d, d)), _normal(axis, w.u, ahead)
        by_column = along_row(ahead, u) / _once(radius * length(w.u))
        by_row = _once(dot(d, normal)) + _once(dot(w.v, normal)) * v
        lean = dot(w.v, ahead) / xp.maximum(dot(d, ahead), 1e-9 * radius)
        by_row = by_row * _once(1 + lean * v) / square**0.5
        column_square = 1 + (2 * _once(dot(d, w.u)) * u + _once(dot(w.u, w.u)) * u**2) / square
        row_square = (2 * _once(dot(d, w.v)) * v + _once(dot(w.v, w.v)) * v**2) / square

    share, half_fan = coverage.ray_shares(scan.parallel, turn, fan, fan_edges, parker, wang, found)
    axis_column = value(-dot(d, aside) / dot(w.u, aside)) if half_fan else np.zeros((1, 1))
    before, after = _extension(axis_column, nu, None if bend is None else value(bend))
    centre, step = _slid(w, (after - before) / 2, bend, lift)
    pivot = w.pivot if scan.parallel else w.source + radius * _normal(axis, step, ahead)
    factors = [_once(f)[:, None, :] for f in (by_column * share, column_square)]
    factors += [_once(f)[:, :, None] for f in (by_row, row_square)]
    extended = xp.stack([w.source, centre, step, w.v, pivot, w.isocentre], 1)
    bend = None if bend is None else bend.mean()
    return Weights(factors, before, before + nu + after, extended, bend, found)


def _normal(axis: Numbers, u: Numbers, ahead: Numbers) -> Numbers:
    """Of the panel's rows, in the orbit's plane and away from the source."""
    xp, normal = library(u), unit(cross(axis, u))
    normal = xp.where(dot(normal, normal) > 0.5, normal, ahead)
    return xp.where(dot(normal, ahead) < 0, -normal, normal)


def _extension(axis_column: np.ndarray, nu: int, bend: np.ndarray | None) -> tuple[int, ...]:
    """The columns to add at either end to put the axis, as a flat panel sees it, in the middle."""
    most = 2 * nu
    if bend is not None:
        axis_column = np.arctan(axis_column * bend) / bend
        most = max(0, int(math.radians(2 * WIDEST_ARC) / bend.max()) - nu)
    return tuple(
        min(most, math.ceil(max(0, (side * 2 * axis_column).max() - 1e-6))) for side in (-1, 1)
    )


def _slid(w: Vectors, columns: float, bend: Numbers, lift: Numbers) -> tuple[Numbers, Numbers]:
    """The panel's centre and u, that many columns further along it."""
    if bend is None or not columns:
        return w.centre + columns * w.u, w.u
    xp, outward = library(bend), w.centre - w.source - lift * w.v
    cosine, sine = xp.cos(columns * bend), xp.sin(columns * bend)
    return w.centre + (
        cosine - 1
    ) * outward + sine / bend * w.u, cosine * w.u - sine * bend * outward
