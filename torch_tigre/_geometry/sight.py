"""Where a scan's rays meet its volume, worked out on the host from the vectors of its views.

Points count from the volume's centre in the user's unit, as (x, y, z) on an array's last axis.
"""

import itertools

import numpy as np

from .._core.algebra import Vec
from .._core.layout import Layout
from .._core.scan import VIEW, View

_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_VIEWS_AT_ONCE = 1 << 14  # which bounds the memory for a long scan


def half_sides(layout: Layout) -> np.ndarray:
    """(3, 3): column k runs from the volume's centre to its face along its x, y or z axis."""
    return layout.steps * layout.volume_shape[::-1] / 2


def evenly(count: int, most: int) -> np.ndarray:
    """At `most` so many indices, from the first to the last, for judging a sample."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def rays(
    layout: Layout, vectors: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> tuple[Vec, Vec]:
    """A point on each ray and its direction, which broadcast to (..., views, rows, columns).

    `rows` and `columns` are places on the panel, counted from the centre of its first pixel. In a
    cone beam, the point is the source.
    """
    view, (nv, nu) = View.of(vectors[..., None, None, :]), layout.panel_shape
    pixel = view.along_row(columns - (nu - 1) / 2, layout.curved)[0]
    pixel = pixel + view.v * (rows[:, None] - (nv - 1) / 2)
    return (pixel, view.source) if layout.parallel else (view.source, (pixel - view.source).unit())


def as_array(vector: Vec) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*vector), -1)


def chords(layout: Layout, points: Vec, directions: Vec) -> np.ndarray:
    """The length of each of those rays within half a voxel of the volume, where any model sees."""
    to_box = np.linalg.inv(half_sides(layout) + layout.steps / 2).T  # the cube from -1 to 1
    start, step = as_array(points) @ to_box, as_array(directions) @ to_box
    step = np.where(step == 0, 1e-200, step)
    faces = [(side - start) / step for side in (-1, 1)]
    enters, leaves = np.minimum(*faces).max(-1), np.maximum(*faces).min(-1)
    return (leaves - (enters if layout.parallel else enters.clip(0))).clip(0)


def warnings_for(layout: Layout, vectors: np.ndarray) -> list[str]:
    """What is amiss between the volume and any scan of a batch."""
    size = ", ".join(f"{side:g}" for side in np.multiply(layout.voxel_size, layout.volume_shape))
    if not layout.parallel:
        sources = vectors[..., :3].reshape(-1, 3)
        inside = (np.abs(sources @ np.linalg.inv(half_sides(layout)).T) < 1).all(-1)
        if inside.any():
            return [
                f"The source is inside the volume, which measures ({size}), at "
                f"{np.linalg.norm(sources[inside][0]):g} from its centre. Rays start there, and "
                "see nothing behind it. Are the voxels and the distances in the same unit?"
            ]
    scans = vectors.reshape(-1, vectors.shape[-2], VIEW)
    for index in np.flatnonzero(_misses(layout, scans[:, 0])):  # few scans need more than one view
        starts = range(0, scans.shape[1], _VIEWS_AT_ONCE)
        if all(_misses(layout, scans[index, i : i + _VIEWS_AT_ONCE]).all() for i in starts):
            return [
                f"No ray meets the volume, which measures ({size}), so every result is zero. Check "
                "the offsets, which are (z, y, x) and (v, u), and that all lengths have one unit."
            ]
    return []


def _misses(layout: Layout, vectors: np.ndarray) -> np.ndarray:
    """For each view, whether the rectangle round the volume's shadow holds no pixel's centre."""
    source, centre, u, v = (vectors[:, i : i + 3] for i in range(0, 12, 3))
    apex, ahead = (centre, source) if layout.parallel else (source, centre - source)
    corners = half_sides(layout) @ _CORNERS.T - apex[..., None]
    column, row, depth = np.linalg.solve(np.stack([u, v, ahead], -1), corners).swapaxes(0, 1)
    in_front = np.full(depth.shape, True) if layout.parallel else depth > 1e-12
    if not layout.parallel:
        column, row = (place / np.where(in_front, depth, 1) for place in (column, row))
    if layout.curved:  # whose rows shrink with the cosine of the fan angle
        bend, lift = (number[:, None] for number in View.of(vectors).bend_and_lift())
        fan = np.arctan(column * bend)
        shrunk = (row + lift) * np.cos(fan).min(-1, keepdims=True) - lift
        column, row = fan / bend, np.concatenate([row, shrunk], -1)

    def holds_none(places: np.ndarray, count: int) -> np.ndarray:
        places = places + (count - 1) / 2
        first, last = np.ceil(places.min(-1) - 1e-6), np.floor(places.max(-1) + 1e-6)
        return first.clip(0) > last.clip(None, count - 1)

    beside = holds_none(row, layout.panel_shape[0]) | holds_none(column, layout.panel_shape[1])
    return ~in_front.any(-1) | (in_front.all(-1) & beside)
