"""The rules for the values of a geometry's per-view fields, and what to warn of.

Each function takes those fields whose values are known, as (..., views or 1, width).
"""

import math
from typing import Any

import numpy as np

from .._core.algebra import Vec
from .._core.scan import View
from .fields import Fields, require

WIDEST_ARC = 80  # degrees from the middle of a curved panel to its end
WIDEST_COLUMN = 5
_SCANS_JUDGED = 8  # of a batch, for angles in degrees: nobody mixes units within one


def check_values(rows: Fields) -> None:
    for name, value in rows.items():
        require(name, "be finite", value, np.isfinite(value).all(-1))
        if name in ("DSO", "DSD"):
            require(name, "be positive in a cone beam", value, value[..., 0] > 0)
    if (turns := rows.get("rotDetector")) is not None:
        facing = np.abs(np.cos(turns[..., 1]) * np.cos(turns[..., 2])) > 1e-6
        require(
            "rotDetector", "leave the panel facing the source (it is in radians)", turns, facing
        )
    ray = "direction" if "direction" in rows else "source"
    if rows.keys() >= {ray, "centre", "u", "v"}:
        _check_panel(ray, *np.broadcast_arrays(*(rows[name] for name in (ray, "centre", "u", "v"))))


def _check_panel(
    name: str, ray: np.ndarray, centre: np.ndarray, u: np.ndarray, v: np.ndarray
) -> None:
    across = Vec.of(u).unit().cross(Vec.of(v).unit())
    rule = "span a panel with v: neither zero, nor along the other"
    require("u", rule, u, across.length() > 1e-6)
    ahead = Vec.of(ray if name == "direction" else centre - ray).unit()
    rule = "point out of the panel's plane" if name == "direction" else "lie off the panel's plane"
    require(name, rule, ray, np.abs(across.dot(ahead)) > 1e-6)


def check_arc(vectors: np.ndarray, columns: int) -> None:
    """The rules for a curved panel, on a scan's vectors."""
    view = View.of(vectors)
    leans = (np.abs(view.u.unit().dot(w.unit())) for w in (view.centre - view.source, view.v))
    rule = "be square to v and to the ray to centre, on a curved detector (move it with `moved`)"
    require("u", rule, view.u.stacked(), np.maximum(*leans) < 1e-3)
    column = np.degrees(view.bend_and_lift()[0].max())
    if column > WIDEST_COLUMN or column * columns > 2 * WIDEST_ARC:
        raise ValueError(
            f"A curved detector may span {2 * WIDEST_ARC}°, in columns of up to {WIDEST_COLUMN}°; "
            f"got {columns} of {column:.3g}°. The column's width is a length of arc."
        )


def require_distances(names: Any) -> None:
    for name in ("DSO", "DSD"):
        if name not in names:
            raise ValueError(f"A cone beam needs {name}, which is unset. Set it, or geo.mode.")


def warnings_for(rows: Fields) -> list[str]:
    """What is valid in these fields, but probably not what was meant."""
    found = []
    if "angles" in rows:
        scans = rows["angles"][..., 0].reshape(-1, rows["angles"].shape[-2])
        turn = next(filter(_look_like_degrees, scans[:_SCANS_JUDGED]), None)
        if turn is not None:
            found.append(
                f"angles run from {turn.min():g} to {turn.max():g}, which looks like degrees. They "
                "are read as radians: convert them with numpy.deg2rad."
            )
        if scans.size == 1 and scans.item() > 2 * math.pi and scans.item().is_integer():
            found.append(
                f"angles is one view, at {scans.item():g} radians. For that many views over a "
                f"turn, pass numpy.linspace(0, 2 * numpy.pi, {scans.item():g}, endpoint=False)."
            )
    if "DSO" in rows and "DSD" in rows and (rows["DSD"] < rows["DSO"]).any():
        found.append(
            f"DSD ({rows['DSD'].min():g}) is less than DSO ({rows['DSO'].max():g}), which "
            "puts the panel before the axis. DSD is measured from the source: are they swapped?"
        )
    return found


def _look_like_degrees(angles: np.ndarray) -> bool:
    """Long scans in radians exist, but their angles are not round, nor their steps ragged."""
    span = np.ptp(angles)
    if span < 4.1 * math.pi:
        return False
    steps = np.diff(np.sort(angles))
    step = np.median(steps)

    def whole(x: Any) -> bool:
        return bool(np.all(np.abs(x - np.rint(x)) < 2e-3))

    if whole(20 * angles):
        return True
    if whole(span / math.pi) or whole((span + step) / math.pi):
        return False
    measured = 150 < span <= 361 and step > 0.09 and np.ptp(steps) > 1e-3 * step
    return whole(span / 5) or whole((span + step) / 5) or bool(measured)
