"""Checks a geometry's fields against each other, and says how its per-view vectors are made."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import algebra, free_orbit, orbit
from .fields import MAX_VIEWS, Fields, counts, euler_angles, grid, per_view, require
from .tigre_geometry import PER_VIEW
from .vector_geometry import VECTORS

WIDEST_ARC = 80  # degrees from the middle of a curved panel to its end
WIDEST_COLUMN = 5


class Recipe(NamedTuple):
    panel_shape: tuple[int, ...]
    vectors: Callable[..., algebra.Numbers]
    arguments: Fields  # its keywords, each with a row a view
    doubts: list[str]


def from_angles(fields: Fields, parallel: bool, curved: bool) -> Recipe:
    angles = euler_angles(fields["angles"])
    if parallel:
        fields = fields | {"DSO": np.zeros(()), "DSD": np.zeros(())}
    else:
        require_distances(fields)
    rows = {name: per_view(name, fields.get(name, np.zeros(())), len(angles)) for name in PER_VIEW}
    panel_shape, pixel_size = grid(fields, "Detector")
    rule = "leave the panel facing the source (it is in radians)"
    require("rotDetector", rule, rows["rotDetector"], _facing(rows["rotDetector"]))
    doubts = []
    if _look_like_degrees(angles[:, 0]):
        doubts.append(
            f"angles run from {angles[:, 0].min():g} to {angles[:, 0].max():g}, which looks like "
            "degrees. They are read as radians: convert them with numpy.deg2rad."
        )
    if len(angles) == 1 and angles[0, 0] > 2 * math.pi and angles[0, 0].is_integer():
        doubts.append(
            f"angles is one view, at {angles[0, 0]:g} radians. For that many views over a turn, "
            f"pass numpy.linspace(0, 2 * numpy.pi, {angles[0, 0]:g}, endpoint=False)."
        )
    if (rows["DSD"] < rows["DSO"]).any():
        doubts.append(
            f"DSD ({rows['DSD'].min():g}) is less than DSO ({rows['DSO'].max():g}), which "
            "puts the panel before the axis. DSD is measured from the source: are they swapped?"
        )
    vectors = functools.partial(orbit.view_vectors, parallel, curved, pixel_size)
    return Recipe(panel_shape, vectors, rows | {"angles": angles}, doubts)


def from_vectors(fields: Fields) -> Recipe:
    names = [name for name in VECTORS if name in fields]
    has_counts = bool(np.any(fields.get("nDetector", 0)))
    if names[1:] != ["centre", "u", "v"] or not has_counts:
        raise ValueError(
            "A VectorGeometry needs either source or direction, and centre, u, v and nDetector; "
            f"got {', '.join(names + ['nDetector'] * has_counts) or 'none'}."
        )
    lengths = [len(fields[name]) for name in names if fields[name].shape[1:] == (3,)]
    views = max(lengths, default=1)
    if not 0 < views <= MAX_VIEWS:
        raise ValueError(f"A VectorGeometry must have 1 to {MAX_VIEWS} views; got {views}.")
    rows = {name: per_view(name, fields[name], views) for name in names}
    ray, centre, u, v = rows.values()
    across = algebra.cross(algebra.unit(u), algebra.unit(v))
    require(
        "u",
        "span a panel with v: neither zero, nor along the other",
        u,
        algebra.length(across) > 1e-6,
    )
    ahead = algebra.unit(ray if names[0] == "direction" else centre - ray)
    require(
        names[0],
        "point out of the panel's plane"
        if names[0] == "direction"
        else "lie off the panel's plane",
        ray,
        np.abs(algebra.dot(across, ahead)) > 1e-6,
    )

    def vectors(**given: algebra.Numbers) -> algebra.Numbers:
        return free_orbit.view_vectors(names[0] == "direction", *(given[name] for name in names))

    return Recipe(counts("nDetector", fields["nDetector"]), vectors, rows, [])


def check_arc(table: np.ndarray, columns: int) -> None:
    source, centre, u, v = table.swapaxes(0, 1)[:4]
    lean = np.hstack([algebra.dot(algebra.unit(u), algebra.unit(w)) for w in (centre - source, v)])
    rule = "be square to v and to the ray to centre, on a curved detector (move it with `moved`)"
    require("u", rule, u, np.abs(lean).max(1) < 1e-3)
    column = np.degrees(algebra.bend_and_lift(centre - source, u, v)[0].max())
    if column > WIDEST_COLUMN or column * columns > 2 * WIDEST_ARC:
        raise ValueError(
            f"A curved detector may span {2 * WIDEST_ARC}°, in columns of up to {WIDEST_COLUMN}°; "
            f"got {columns} of {column:.3g}°. The column's width is a length of arc."
        )


def require_distances(fields: Fields) -> None:
    for name in ("DSO", "DSD"):
        if name not in fields:
            raise ValueError(f"A cone beam needs {name}, which is unset. Set it, or geo.mode.")
        require(name, "be positive in a cone beam", fields[name], fields[name] > 0)


def _facing(rotation: np.ndarray) -> np.ndarray:
    return np.abs(np.cos(rotation[:, 1]) * np.cos(rotation[:, 2])) > 1e-6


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
