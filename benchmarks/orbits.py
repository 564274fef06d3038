"""Reads from a scan's vectors the few numbers by which some peers describe a scanner."""

from dataclasses import dataclass

import numpy as np
from numpy.linalg import norm


@dataclass
class Orbit:
    """A circle or helix about z, with an upright panel that is centred on the ray through z."""

    angles: np.ndarray  # (views,), of the source from x towards y, in radians, without jumps
    heights: np.ndarray  # (views,), of the source and of the panel's middle
    DSO: float | None  # both are None for a parallel beam
    DSD: float | None


def upright_orbit(scan):
    """The `Orbit` of a `VectorGeometry`, or None if it is any other kind of scan."""
    parallel = scan.direction is not None
    outward = -scan.direction if parallel else scan.source
    angles, heights = np.unwrap(np.arctan2(outward[:, 1], outward[:, 0])), scan.centre[:, 2]
    radial = np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)
    z = np.array([0.0, 0.0, 1.0])
    lift, (dv, du) = np.outer(heights, z), pixel_size(scan)
    reach, behind = outward[0] @ radial[0], -scan.centre[0] @ radial[0]
    expected = [
        (outward, reach * radial + (0 if parallel else lift)),
        (scan.centre, lift - behind * radial),
        (scan.u, du * np.cross(z, radial)),
        (scan.v, dv * z),
    ]
    if not all(np.allclose(given, ideal, rtol=0, atol=1e-6) for given, ideal in expected):
        return None
    distances = (None, None) if parallel else (float(reach), float(reach + behind))
    return Orbit(angles, heights, *distances)


def pixel_size(scan):
    """(dv, du), as in the first view."""
    return float(norm(scan.v[0])), float(norm(scan.u[0]))


def panel_is_inside_volume(scan):
    """Whether the panel's middle is, as when a scan comes from projection matrices."""
    return bool((abs(scan.centre) < scan.sVoxel[::-1] / 2).all(1).any())
