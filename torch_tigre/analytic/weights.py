"""FDK's weights, and the scan to backproject along, worked out from a scan's vectors.

With d a ray from the source to its pixel, e the line from the source to the axis, and n the panel's
normal in the plane of the orbit, the cosine weight and the scale come to
(d · n) (d · e) / (|d| |e|² |u|), and the distance weight is measured along n. On an upright panel
that is the usual formula. It stays exact when the panel is turned about its columns.
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from ..backends.constants import Constant
from ..scan.core import Scan, Vectors
from . import redundancy

Array = TypeVar("Array", np.ndarray, torch.Tensor)

_SMALL = 1 << 16  # this many weights are sooner sent to a GPU than computed there
_ITERATE = "Use an iterative method, such as CGLS, for this scan."


class Weights(NamedTuple):
    factors: Constant  # for `product`. The first axis is the view, or 1 long where all views agree.
    before: int  # columns of zeros that extend a half fan's short side, before the first
    width: int  # of the extended panel
    table: np.ndarray  # its vectors
    doubts: list[str]


def product(*factors: Array) -> Array:
    """Each ray's weight, from factors shaped (views, 1, nu) and (views, nv, 1), or from itself."""
    if len(factors) == 1:
        return factors[0]
    by_column, column_square, by_row, row_square = factors
    return (column_square + row_square) ** -0.5 * by_row * by_column


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(-1, keepdims=True)


def _unit(a: np.ndarray) -> np.ndarray:
    return a / np.maximum(np.sqrt(_dot(a, a)), 1e-300)


def _once(per_view: np.ndarray) -> np.ndarray:
    same = np.abs(per_view - per_view[:1]).max() <= 1e-13 * np.abs(per_view).max()
    return per_view[:1] if same else per_view


def _axis(inward: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The direction that the orbit turns about: z, unless its plane is clearly another."""
    z = np.array([0.0, 0.0, 1.0])
    if np.abs(inward[:, 2]).max() < 1e-9:
        return z
    spread, directions = np.linalg.eigh(inward.T @ inward)
    if spread[1] < 1e-9 * spread[2]:  # the views lie on one line
        return up[0]
    return directions[:, 0] if np.abs(inward @ directions[:, 0]).max() < 0.02 else z


def fdk_weights(scan: Scan, parker: bool | None, wang: bool | None) -> Weights:
    """`parker` and `wang` force the short-scan and half-fan weights on or off."""
    w, (nv, nu) = scan.vectors, scan.panel_shape
    u, v = np.arange(nu) - (nu - 1) / 2, np.arange(nv) - (nv - 1) / 2
    inward = w.source if scan.parallel else w.isocentre - w.source
    axis = _axis(_unit(inward), _unit(w.v))
    doubts = _orbit_doubts(scan, inward, axis)
    radius = np.sqrt(_dot(inward, inward))
    ahead = _unit(inward - _dot(inward, axis) * axis)
    aside = np.cross(axis, ahead)
    turn = np.arctan2(_dot(ahead, aside[0]), _dot(ahead, ahead[0]))[:, 0]

    def along_row(start: np.ndarray, direction: np.ndarray, at: np.ndarray = u) -> np.ndarray:
        return _once(_dot(start, direction)) + _once(_dot(w.u, direction)) * at

    edges = np.array([-nu / 2, nu / 2])
    if scan.parallel:
        d, pitch = w.centre - w.isocentre, _once(np.hypot(_dot(w.u, aside), _dot(w.u, axis)))
        fan, fan_edges = along_row(d, aside), along_row(d, aside, edges)
        by_column, by_row = np.ones(nu) / pitch, np.ones((1, 1))
        column_square, row_square, pivot = np.ones((1, 1)), np.zeros((1, 1)), w.pivot
    else:
        d, normal = w.centre - w.source, _unit(np.cross(axis, w.u))
        normal = np.where(_dot(normal, normal) > 0.5, normal, ahead)
        normal *= np.where(_dot(normal, ahead) < 0, -1, 1)
        fan, fan_edges = (
            np.arctan2(along_row(d, aside, at), along_row(d, ahead, at)) for at in (u, edges)
        )
        square = _once(_dot(d, d))
        by_column = along_row(d, ahead) / _once(radius * np.sqrt(_dot(w.u, w.u)))
        by_row = _once(_dot(d, normal)) + _once(_dot(w.v, normal)) * v
        lean = _dot(w.v, ahead) / np.maximum(_dot(d, ahead), 1e-9 * radius)
        by_row = by_row * (1 + _once(np.round(lean, 15)) * v) / np.sqrt(square)
        column_square = 1 + (2 * _once(_dot(d, w.u)) * u + _once(_dot(w.u, w.u)) * u**2) / square
        row_square = (2 * _once(_dot(d, w.v)) * v + _once(_dot(w.v, w.v)) * v**2) / square
        pivot = w.source + radius * normal

    share, half_fan = _redundancy(scan.parallel, turn, fan, fan_edges, parker, wang, doubts)
    before = after = 0
    if half_fan:
        side = w.isocentre - w.centre if scan.parallel else -d
        axis_column = _dot(side, aside) / _dot(w.u, aside)
        before, after = (
            min(2 * nu, math.ceil(max(0, (s * 2 * axis_column).max() - 1e-6))) for s in (-1, 1)
        )
    vectors = Vectors(w.source, w.centre + (after - before) / 2 * w.u, w.u, w.v, pivot, w.isocentre)
    factors = [_once(f)[:, None, :] for f in (by_column * share, column_square)]
    factors += [_once(f)[:, :, None] for f in (by_row, row_square)]
    if np.broadcast(*factors).size <= _SMALL:
        factors = [product(*factors)]
    return Weights(
        Constant(*factors),
        before,
        before + nu + after,
        np.stack(vectors, 1),
        doubts,
    )


def _orbit_doubts(scan: Scan, inward: np.ndarray, axis: np.ndarray) -> list[str]:
    """What keeps the scan from being a circle with the panel's rows in its plane."""
    w = scan.vectors
    radius = np.sqrt(_dot(inward, inward))
    magnification = (
        1 if scan.parallel else np.median(np.sqrt(_dot(*[w.centre - w.source] * 2)) / radius)
    )
    row = np.sqrt(_dot(w.v, w.v)).max() / magnification
    climb = np.ptp(w.isocentre @ axis)
    drift = np.ptp(w.isocentre - _dot(w.isocentre, axis) * axis, axis=0).max()
    faults = {
        "it is a helix, or otherwise travels along its axis": (
            climb > row * max(2, 0.1 * scan.panel_shape[0])
        ),
        "its rays are not square to one axis": np.abs(_unit(inward) @ axis).max() > 0.02,
        "its source does not keep to one circle": (
            not scan.parallel and max(np.ptp(radius), drift) > 0.1 * radius.mean()
        ),
        "its panel's rows leave the orbit's plane by more than 10°": (
            np.abs(_unit(w.u) @ axis).max() > math.sin(math.radians(10))
        ),
    }
    found = [fault for fault, holds in faults.items() if holds]
    return [f"fdk does not model this orbit: {', and '.join(found)}. {_ITERATE}"] if found else []


def _redundancy(
    parallel: bool,
    turn: np.ndarray,  # (views,)
    fan: np.ndarray,  # (views or 1, nu); in a parallel beam, distances from the axis
    fan_edges: np.ndarray,  # (views or 1, 2)
    parker: bool | None,
    wang: bool | None,
    doubts: list[str],
) -> tuple[np.ndarray, bool]:
    """The angle that each ray stands for, and whether the scan counts as a half fan."""
    arc = redundancy.arc_of(turn, 2 * np.pi)
    # On a full circle, only the part of the panel that every view has can be relied on.
    sides = -fan_edges.min(1).max(), fan_edges.max(1).min()
    short, long = sorted(sides)
    width = np.ptp(fan_edges, axis=1).max()
    pixel, offset = width / fan.shape[1], (long - short) / 2
    full = arc.full if parker is None or parallel else not parker
    full |= parker is False and arc.gap <= np.pi / 2

    if np.ptp(fan_edges, axis=0).max() > 0.2 * width:
        doubts.append(f"fdk does not model a panel that moves this far sideways. {_ITERATE}")
    elif short <= 0:
        doubts.append("The rotation axis is off the panel, so fdk lacks the rays near it.")
    elif not full and (wang or (offset > 0.1 * width and wang is None)):
        doubts.append(
            f"Half-fan weights need a full turn, but this scan spans {math.degrees(arc.span):.0f}° "
            f"with the axis {offset / pixel:.1f} pixels off the panel's centre. Only what both "
            f"sides of the panel see will be right. {_ITERATE}"
        )
    # A parallel half turn in few views also passes for a full turn, but has no opposite views.
    two_sided = full and arc.gap < np.pi / 2 + 1e-6
    if two_sided and (offset > 0.5 * pixel if wang is None else wang):
        fan = fan if sides[1] >= sides[0] else -fan
        share = redundancy.shares(arc, closed=True)[0]
        return share[:, None] * redundancy.wang(fan, short, long, pixel), True
    if parallel:
        return _parallel_shares(turn, parker, doubts)[:, None], False
    return _cone_shares(arc, full, fan, 2 * min(short, long), parker, doubts), False


def _parallel_shares(turn: np.ndarray, parker: bool | None, doubts: list[str]) -> np.ndarray:
    arc = redundancy.arc_of(turn, np.pi)
    share = redundancy.shares(arc, closed=arc.full or parker is False)[0]
    if share.sum() < np.pi - 1e-6 and parker is None:
        doubts.append(
            f"These parallel views cover {math.degrees(share.sum()):.0f}°, and fdk needs 180°. "
            f"{_ITERATE} If they are random views of a whole scan, pass parker=False."
        )
    return share


def _cone_shares(
    arc: redundancy.Arc,
    full: bool,
    fan: np.ndarray,
    fan_angle: float,
    parker: bool | None,
    doubts: list[str],
) -> np.ndarray:
    if full and (arc.full or arc.gap <= np.pi / 2):
        return redundancy.shares(arc, closed=True)[0][:, None] / 2
    share, before, after = redundancy.shares(arc, closed=False)
    coverage = min(before + arc.span + after, 2 * np.pi)
    if parker is not False and (coverage < np.pi + fan_angle - 1e-6 or arc.span <= np.pi + 1e-5):
        doubts.append(
            f"This scan spans {math.degrees(arc.span):.0f}°, and fdk needs 180° plus the fan "
            f"angle, {180 + math.degrees(fan_angle):.0f}°. {_ITERATE} If these are random views of "
            "a full turn, pass parker=False."
        )
    if parker is False or (parker is None and arc.span <= np.pi + 1e-5):
        return np.full((1, 1), np.pi / len(share))  # as TIGRE, which keeps published baselines
    return share[:, None] * redundancy.parker(arc.position + before, coverage, fan)
