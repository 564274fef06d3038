"""Finds the views that have a borderline ray: one whose weights jump if it is moved a little.

In Siddon's model that is a ray along a voxel face. In Joseph's it is a ray that runs diagonally, so
that two axes tie for its major one. A rule settles each case, and a back end that turns or nudges a
scan must leave such rays alone. These tests may flag a view needlessly, but never miss one.

Lengths and angles are in voxel coordinates. The axes x, y and z are numbered 0, 1 and 2.
"""

import math

import numpy as np

from .._core.algebra import Vec
from .._core.layout import Layout
from .._core.scan import Scan, View
from .tables import SNAP

LEAD = 1.00001  # an axis must beat those before it by this factor, as in csrc/models/sampled.h


def in_voxels(layout: Layout, w: Vec) -> Vec:
    """Converts a step, or a point that is counted from the volume's centre, to voxels."""
    if layout.affine is None:
        return Vec(*(a / size for a, size in zip(w, layout.voxel_size[::-1], strict=True)))
    return Vec(*(Vec(*row).dot(w) for row in np.linalg.inv(layout.steps)))


def along_diagonals(scan: Scan, angle: np.ndarray) -> np.ndarray:
    """(views,): whether a pixel's ray may be within `angle` of the plane x = y or x = -y."""
    views = np.arange(scan.views)
    rising, falling = (Vec(1.0, sign, 0.0).unit() for sign in (-1.0, 1.0))
    return _along_plane(scan, views, rising, angle) | _along_plane(scan, views, falling, angle)


def may_be_major(scan: Scan, axis: int) -> np.ndarray:
    """(views,): whether a pixel's ray may have `axis` as its major one, or tie for that."""
    layout, view = scan.layout, View.of(scan.vectors)
    rays = view.source
    if not layout.parallel:
        up, across = ((count - 1) / 2 for count in layout.panel_shape)
        if layout.curved:  # its rays pass through a larger flat panel: see `Pose::flatten`
            bend, lift = view.bend_and_lift()
            fan = np.minimum(across * bend, math.radians(89))
            across, up = np.tan(fan) / bend, (up + abs(lift)) / np.cos(fan) - abs(lift)
        columns, rows = np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]])[..., None]
        rays = view.centre - view.source + view.u * (columns * across) + view.v * (rows * up)
    corners = in_voxels(layout, rays).stacked().reshape(-1, scan.views, 3)
    rise, level = np.abs(corners[..., axis]), np.delete(corners, axis, -1)
    # A ray's level part is at least as long as its progress along any one level direction, and the
    # greater of its two components is at least 1 / √2 of that. What holds for the corners' rays
    # then holds for every ray between them. One LEAD is the model's, and one allows for rounding.
    ahead = level.mean(0)
    progress = (level * ahead).sum(-1) / np.maximum(np.linalg.norm(ahead, axis=-1), 1e-100)
    return (rise * LEAD**2 >= progress / math.sqrt(2)).any(0)


def along_faces(scan: Scan, axis: int, margin: np.ndarray) -> np.ndarray:
    """(views,): whether a pixel's ray may stay within `margin` of a voxel face across `axis`.

    Such a ray is within `margin` of the face near the volume's centre, and drifts by no more than
    that again over half the volume's longest side. `margin` has a number for each view.
    """
    layout, (nv, nu) = scan.layout, scan.panel_shape
    source, centre, u, v = (in_voxels(layout, w) for w in View.of(scan.vectors)[:4])
    # The tables put a ray on a face if it is within float64's rounding of it.
    extent = 1 + source.length() + centre.length() + nu * u.length() + nv * v.length()
    margin = margin + 2 * SNAP * extent
    half, angle = scan.volume_shape[2 - axis] / 2, margin / (max(scan.volume_shape) / 2)
    normal, found = Vec(*np.eye(3)[axis]), np.zeros(scan.views, bool)

    def near_face(place: np.ndarray, distance: np.ndarray) -> np.ndarray:
        return np.abs(place + half - np.clip(np.rint(place + half), 0, 2 * half)) <= distance

    if not layout.parallel:
        # Such a ray is nearly parallel to the face, so its source is near the face's plane.
        views = np.flatnonzero(near_face(source.dot(normal), margin + angle * source.length()))
        found[views] = _along_plane(scan, views, normal, angle[views])
        return found

    views = np.flatnonzero(_along_plane(scan, np.arange(scan.views), normal, angle))
    ahead, margin = source.unit(), margin[views]
    # These give a ray's coordinate along the axis, where the ray is closest to the centre.
    middle, *rates = ((w - ahead * w.dot(ahead)).dot(normal)[views] for w in (centre, u, v))
    # If that hardly changes along a side of the panel, one pixel stands for all on that side.
    offsets = []
    for rate, count in zip(rates, (nu, nv), strict=True):
        drift = np.abs(rate) * (count - 1) / 2
        if (drift <= margin).all():
            margin, count = margin + drift, 1
        offsets.append(rate[:, None] * (np.arange(count) - (count - 1) / 2))
    by_column, by_row = offsets
    for run in _runs(len(views), by_column.shape[1] * by_row.shape[1]):
        places = middle[run, None, None] + by_column[run, :, None] + by_row[run, None, :]
        found[views[run]] = near_face(places, margin[run, None, None]).any((1, 2))
    return found


def _runs(count: int, each: int) -> list[slice]:
    """Cuts `count` views into runs that make about 65,000 numbers, if a view makes `each`."""
    length = max(1, (1 << 16) // each)
    return [slice(first, first + length) for first in range(0, count, length)]


def _along_plane(scan: Scan, views: np.ndarray, normal: Vec, angle: np.ndarray) -> np.ndarray:
    """For each of `views`: whether a pixel's ray may be within `angle` of parallel to a plane.

    The plane is given by its unit normal. In each row of the panel, only the column whose ray comes
    nearest to parallel is tried.
    """
    layout, view, (nv, nu) = scan.layout, View.of(scan.vectors[views]), scan.panel_shape
    if layout.parallel:
        return np.abs(in_voxels(layout, view.source).unit().dot(normal)) <= angle
    found = np.zeros(len(views), bool)
    if not len(views):
        return found
    ray, u, v = (in_voxels(layout, w) for w in (view.centre - view.source, view.u, view.v))
    # The ray from the source to a pixel rises from the plane by central + row per_row + column
    # per_column, counted from the panel's middle. No ray is longer than the sum in `limit`.
    central, per_column, per_row = ray.dot(normal), u.dot(normal), v.dot(normal)
    limit = angle * (ray.length() + (u.length() * nu + v.length() * nv) / 2)
    middle = (nu - 1) / 2
    bend = sag = np.zeros(len(views))
    if layout.curved:  # the last term is then per_column sin(φ) / bend + sag (cos(φ) - 1)
        bend, lift = view.bend_and_lift()
        sag = central - per_row * lift
    over_rows = np.abs(per_row) * (nv - 1) / 2
    over_columns = np.abs(per_column) * middle + np.abs(sag) * (bend * middle) ** 2 / 2
    crossed = np.flatnonzero(np.abs(central) <= over_rows + over_columns + limit)
    if (over_rows <= limit / 4)[crossed].all():  # one row stands for all, as on an upright panel
        limit, nv = limit + over_rows, 1

    for run in _runs(len(crossed), nv):
        i = crossed[run, None]
        height = central[i] + per_row[i] * (np.arange(nv) - (nv - 1) / 2)
        if layout.curved:
            roots = _nearest_to_zero(height - sag[i], sag[i], per_column[i] / bend[i]) / bend[i]
        else:
            roots = -height[None] / np.where(np.abs(per_column[i]) < 1e-100, 1, per_column[i])
        columns = np.clip(np.rint(roots + middle), 0, nu - 1) - middle
        if layout.curved:
            phi = columns * bend[i]
            rise = height + per_column[i] * np.sin(phi) / bend[i] + sag[i] * (np.cos(phi) - 1)
        else:
            rise = height + per_column[i] * columns
        found[crossed[run]] = (np.abs(rise) <= limit[i]).any((0, 2))
    return found


def _nearest_to_zero(constant: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(2, ...): the two angles φ in [-π, π) at which |constant + a cos(φ) + b sin(φ)| is least."""
    amplitude, crest = np.maximum(np.hypot(a, b), 1e-300), np.arctan2(b, a)
    apart = np.arccos(np.clip(-constant, -amplitude, amplitude) / amplitude)
    return (np.stack([crest - apart, crest + apart]) + math.pi) % (2 * math.pi) - math.pi
