"""The operators as dense float64 matrices, straight from docs/conventions.md.

It shares no code with the package, and works in the user's units, a ray or a view at a time.
"""

import numpy as np
from scipy.spatial.transform import Rotation


def views_of(geo, angles):
    """For each view: the source, the outward direction, the panel's centre, u, v, and DSO."""
    angles = np.asarray(angles, float)
    count = len(angles)
    euler = angles if angles.ndim == 2 else np.stack([angles, 0 * angles, 0 * angles], 1)
    dso, dsd, cor = (
        np.broadcast_to(0.0 if value is None else value, count)
        for value in (geo.DSO, geo.DSD, geo.COR)
    )
    origin, tilt = (np.broadcast_to(f, (count, 3)) for f in (geo.offOrigin, geo.rotDetector))
    offset = np.broadcast_to(geo.offDetector, (count, 2))
    for i in range(count):
        R = Rotation.from_euler("ZYZ", euler[i]).as_matrix()
        D = Rotation.from_euler("ZYX", tilt[i, ::-1].copy()).as_matrix()
        shift = cor[i] * np.array([-np.sin(euler[i, 0]), np.cos(euler[i, 0]), 0]) - origin[i, ::-1]
        centre = R @ [dso[i] - dsd[i], offset[i, 1], offset[i, 0]] + shift
        u, v = R @ D @ [0, geo.dDetector[1], 0], R @ D @ [0, 0, geo.dDetector[0]]
        if geo.detector == "curved":  # the middle of the arc before it slides or rises
            centre = R @ [dso[i], 0, 0] + shift - dsd[i] * R @ D[:, 0]
        yield R @ [dso[i], 0, 0] + shift, R[:, 0], centre, u, v, dso[i]


def pixels_of(geo, angles):
    """For each view: the source, the outward direction, and the pixels' centres as (nv, nu, 3)."""
    rows, columns = (np.arange(n) - (n - 1) / 2 for n in geo.nDetector)
    offsets = np.broadcast_to(geo.offDetector, (len(angles), 2))
    for (source, outward, centre, u, v, _), offset in zip(
        views_of(geo, angles), offsets, strict=True
    ):
        row = centre + columns[:, None] * u
        if geo.detector == "curved":
            radius = np.linalg.norm(centre - source)
            turned = (columns[:, None] * geo.dDetector[1] + offset[1]) / radius
            row = (
                source
                + np.cos(turned) * (centre - source)
                + np.sin(turned) * radius * u / geo.dDetector[1]
            )
            row = row + offset[0] * v / geo.dDetector[0]
        yield source, outward, row + rows[:, None, None] * v


def rays_of(geo, angles):
    """For each pixel in turn: a point, a unit direction, and where the ray starts."""
    for source, outward, pixels in pixels_of(geo, angles):
        for pixel in pixels.reshape(-1, 3):
            if geo.mode == "parallel":
                yield pixel, -outward, -np.inf
            else:
                yield source, (pixel - source) / np.linalg.norm(pixel - source), 0


def voxel_centres(geo):
    """(voxels, 3), as (x, y, z)."""
    index = np.indices(tuple(geo.nVoxel)).reshape(3, -1).T
    return ((index - (np.asarray(geo.nVoxel) - 1) / 2) * geo.dVoxel)[:, ::-1]


def siddon(geo, angles):
    centres, half = voxel_centres(geo), np.asarray(geo.dVoxel)[::-1] / 2
    rows = []
    for point, direction, start in rays_of(geo, angles):
        with np.errstate(divide="ignore"):
            a, b = (centres - half - point) / direction, (centres + half - point) / direction
        enter, leave = np.minimum(a, b).max(1), np.maximum(a, b).min(1)
        rows.append(np.maximum(leave - np.maximum(enter, start), 0))
    return np.array(rows)


def interpolated(geo, angles):
    size, counts = np.asarray(geo.dVoxel)[::-1], np.asarray(geo.nVoxel)[::-1]
    centres, anchor = voxel_centres(geo) / size, -(counts % 2) / 2
    reach = int((np.linalg.norm(counts) / 2 + 3) / geo.accuracy)
    rows = []
    for point, direction, start in rays_of(geo, angles):
        o, d = point / size, direction / size
        step = geo.accuracy / np.linalg.norm(d)
        t = (anchor - o) @ d / (d @ d) + step * np.arange(-reach, reach + 1)
        lit = np.clip((t - start) / step + 0.5, 0, 1)
        hats = np.maximum(1 - np.abs(o + t[:, None, None] * d - centres), 0).prod(2)
        rows.append(step * lit @ hats)
    return np.array(rows)


def joseph(geo, angles):
    size = np.asarray(geo.dVoxel)[::-1]
    centres, rows = voxel_centres(geo) / size, []
    for point, direction, start in rays_of(geo, angles):
        o, d = point / size, direction / size
        major = np.abs(d).argmax()
        t, step = (centres[:, major] - o[major]) / d[major], 1 / abs(d[major])
        hats = np.maximum(1 - np.abs(o + t[:, None] * d - centres), 0).prod(1)
        rows.append(step * np.clip((t - start) / step + 0.5, 0, 1) * hats)
    return np.array(rows)


def voxel_driven(geo, angles):
    """The transpose of Atb "FDK"."""
    centres, (nv, nu) = voxel_centres(geo), geo.nDetector
    blocks = []
    offsets = np.broadcast_to(geo.offDetector, (len(angles), 2)) / geo.dDetector
    for view, offset in zip(views_of(geo, angles), offsets, strict=True):
        source, outward, centre, u, v, dso = view
        column, row = _landings(geo, view, offset, centres)
        weight, normal, depth = 1, np.cross(u, v), (source - centres) @ outward
        if geo.mode != "parallel":
            is_ahead = (centres - source) @ normal * ((centre - source) @ normal) > 0
            weight = (dso / depth) ** 2 * (depth > 0) * is_ahead
        across = np.maximum(1 - np.abs(column - np.arange(nu)[:, None]), 0)
        up = np.maximum(1 - np.abs(row - np.arange(nv)[:, None]), 0)
        blocks.append((up[:, None] * across * weight).reshape(nv * nu, -1))
    return np.concatenate(blocks)


def _landings(geo, view, offset, points):
    """The columns and rows at which points of (..., 3) land. They may be complex."""
    (source, outward, centre, u, v, _), (nv, nu) = view, geo.nDetector
    normal = np.cross(u, v)
    if geo.detector == "curved":
        radius = np.linalg.norm(centre - source)
        a, b, c = ((points - source) @ w / np.linalg.norm(w) for w in (centre - source, u, v))
        column = np.arctan(b / a) * radius / geo.dDetector[1] - offset[1]
        row = c / np.sqrt(a * a + b * b) * radius / geo.dDetector[0] - offset[0]
    else:
        ahead = outward if geo.mode == "parallel" else points - source
        hits = points + ((centre - points) @ normal / (ahead @ normal))[..., None] * ahead
        column, row = ((hits - centre) @ w / (w @ w) for w in (u, v))
    return column + (nu - 1) / 2, row + (nv - 1) / 2


def _trapezoid_shares(middle, edges, count, between_rows, is_line=False):
    """(count, voxels): the pixels' shares of two boxes convolved, from a voxel's three edges."""
    edges = np.sort(np.abs(edges), -1)
    first, second = edges[:, 2], np.hypot(edges[:, 0], edges[:, 1])
    if between_rows:
        second = np.clip(2 * second - first / 2, 0, second)
    wide, narrow = np.maximum(first, second), np.minimum(first, second)

    def ramp(t, power):  # a step that the narrow box has smoothed, or with power 2 its integral
        t = t + narrow / 2
        share = np.clip(t / np.maximum(narrow, 1e-100), 0, 1)
        return share if power == 1 else narrow * share**2 / 2 + np.maximum(t - narrow, 0)

    places = np.arange(count + 1)[:, None] - middle
    if is_line:
        return (ramp(places + wide / 2, 1) - ramp(places - wide / 2, 1))[:-1] / wide
    places = np.clip(places - 0.5, -wide, wide)
    return np.diff(ramp(places + wide / 2, 2) - ramp(places - wide / 2, 2), axis=0) / wide


def footprint(geo, angles):
    centres, size, (nv, nu) = voxel_centres(geo), np.asarray(geo.dVoxel)[::-1], geo.nDetector
    offsets = np.broadcast_to(geo.offDetector, (len(angles), 2)) / geo.dDetector
    blocks = []
    for view, offset, (source, outward, pixels) in zip(
        views_of(geo, angles), offsets, pixels_of(geo, angles), strict=True
    ):
        # A step along the imaginary axis gives the pixels that each edge of a voxel spans.
        column, row = _landings(geo, view, offset, centres[:, None] + 1e-30j * np.diag(size))
        across = _trapezoid_shares(column.real[:, 0], column.imag * 1e30, nu, False)
        is_2d = nv == 1 and 1 in geo.nVoxel
        up = _trapezoid_shares(row.real[:, 0], row.imag * 1e30, nv, True, is_2d)

        # A voxel gives its volume, over the cross-section that the pixel's beam has at its depth.
        _, _, centre, u, v, _ = view
        normal = np.cross(u, v)
        if geo.mode == "parallel":
            weight = np.prod(size) / abs(normal @ outward) * np.ones((1, 1, 1))
        else:
            middle = pixels[0, 0] + pixels[0, -1] - 2 * source
            if geo.detector == "curved":
                normal = middle - v * (middle @ v) / (v @ v)
            normal = normal / np.linalg.norm(normal) * np.sign(normal @ middle)
            depth, distance = (centres - source) @ normal, (pixels[0, 0] - source) @ normal
            lit = depth > np.abs(normal) @ size
            if geo.detector == "curved":
                depth = np.linalg.norm(np.cross(centres - source, v / np.linalg.norm(v)), axis=1)
                distance = np.linalg.norm(centre - source)
            secant = np.linalg.norm(pixels - source, axis=-1, keepdims=True) / distance
            weight = np.prod(size) * secant * lit * (distance / depth) ** 2 / np.prod(geo.dDetector)
        blocks.append((up[:, None] * across * weight).reshape(nv * nu, -1))
    return np.concatenate(blocks)


MATRICES = {
    "Siddon": siddon,
    "interpolated": interpolated,
    "Joseph": joseph,
    "footprint": footprint,
    "FDK": voxel_driven,
}


def disc_chords(geo, angles, centre=(5, -3), radius=20, mu=0.02):
    """Line integrals through an endless cylinder along z, as (views, nv, nu)."""
    views = []
    for source, outward, pixels in pixels_of(geo, angles):
        d = np.broadcast_to(outward, pixels.shape) if geo.mode == "parallel" else pixels - source
        flat = np.hypot(d[..., 0], d[..., 1])
        to_centre = np.array(centre) - pixels[..., :2]
        miss = (d[..., 0] * to_centre[..., 1] - d[..., 1] * to_centre[..., 0]) / flat
        chord = 2 * np.sqrt(np.maximum(radius**2 - miss**2, 0))
        views.append(mu * chord * np.linalg.norm(d, axis=-1) / flat)
    return np.array(views)
