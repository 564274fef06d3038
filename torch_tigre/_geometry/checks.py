"""The rules for the values of a geometry's per-view fields, and what to warn of.

Each function takes those fields whose values are known, as (..., views or 1, width).
"""

from typing import Any

import numpy as np

from .._core.algebra import Vec
from .._core.scan import View
from . import degrees
from .fields import Fields, require

WIDEST_ARC = 80  # degrees from the middle of a curved panel to its end
WIDEST_COLUMN = 5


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
        travels = "offOrigin" not in rows or rows["offOrigin"].shape[-2] > 1
        found += degrees.warnings_for(rows["angles"], travels)
    if "DSO" in rows and "DSD" in rows and (rows["DSD"] < rows["DSO"]).any():
        found.append(
            f"DSD ({rows['DSD'].min():g}) is less than DSO ({rows['DSO'].max():g}), which "
            "puts the panel before the axis. DSD is measured from the source: are they swapped?"
        )
    return found
