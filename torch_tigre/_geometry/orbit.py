"""TIGRE's conventions, as docs/conventions.md states them: from its fields to a view's vectors."""

import functools
from collections.abc import Mapping, Sequence

from .._core.algebra import AXES, Number, Numbers, Row, Vec, cos, sin
from .._core.layout import Layout
from .._core.scan import View
from .._formulas import Deferred, Formula


def _turned(frame: Sequence[Vec], axis: int, angle: Number) -> Sequence[Vec]:
    """Three axes, turned about one of them: the columns of frame · R(angle)."""
    if isinstance(angle, float) and angle == 0:
        return frame
    first, second, cosine, sine = (axis + 1) % 3, (axis + 2) % 3, cos(angle), sin(angle)
    result = list(frame)
    result[first] = frame[first] * cosine + frame[second] * sine
    result[second] = frame[second] * cosine - frame[first] * sine
    return result


def _view(
    panel_kind: str,
    turn: Row,
    tilt: Row,  # the second and third Euler angles
    off_origin: Row,
    off_detector: Row,
    rot_detector: Row,
    cor: Row,
    dso: Row,
    dsd: Row,
    pixel_size: Row,
) -> list[Row]:
    (to_axis,), (to_panel,), (rise, slide) = dso, dsd, off_detector
    level = _turned(AXES, 2, turn[0])
    panel = outward, across, up = _turned(_turned(level, 1, tilt[0]), 2, tilt[1])
    for axis in (2, 1, 0):  # yaw, pitch, roll
        panel = _turned(panel, axis, rot_detector[axis])

    isocentre = -Vec(*off_origin[::-1])
    pivot = isocentre + level[1] * cor[0]
    source = -outward if panel_kind == "parallel" else pivot + outward * to_axis
    if panel_kind == "curved":  # it turns about the source, and slides along its own arc
        panel = _turned(panel, 2, -slide / to_panel)
        centre = source - panel[0] * to_panel + panel[2] * rise
    else:
        centre = pivot + outward * (to_axis - to_panel) + across * slide + up * rise
    u, v = panel[1] * pixel_size[1], panel[2] * pixel_size[0]
    return [View(source, centre, u, v, pivot, isocentre).numbers]


FORMULAS = {
    kind: Formula(functools.partial(_view, kind), 1, 2, 3, 2, 3, 1, 1, 1, 2)
    for kind in ("flat", "curved", "parallel")
}


def vectors(
    layout: Layout, pixel_size: tuple[float, ...], rows: Mapping[str, Numbers]
) -> "Numbers | Deferred":
    """A scan's vectors from its fields, each (..., views or 1, width)."""
    angles = rows["angles"]
    euler = (angles, (0.0, 0.0)) if angles.shape[-1] == 1 else (angles[..., :1], angles[..., 1:])
    shifts = (rows[name] for name in ("offOrigin", "offDetector", "rotDetector", "COR"))
    distances = (rows.get(name, (0.0,)) for name in ("DSO", "DSD"))
    return Deferred.if_possible(FORMULAS[layout.kind], *euler, *shifts, *distances, pixel_size)
