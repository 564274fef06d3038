"""Helical scans for the tests: a 64-row scanner with few columns and views, and a tiny one."""

import numpy as np

import torch_tigre as tt

ROW = 0.6  # mm at the axis
DSO, DSD = 595.0, 1085.6


def scanner(detector="curved", rows=64, **changes):
    """Its field of view is 490 mm wide if its panel is curved, and 465 mm if that is flat."""
    fields = {"DSO": DSO, "DSD": DSD, "nVoxel": (24, 48, 48), "dVoxel": (1.5, 7, 7)}
    fields |= {"nDetector": (rows, 92), "dDetector": (ROW * DSD / DSO, 10), "detector": detector}
    return tt.Geometry(**fields | changes)


def feed_of(geo, pitch):
    return (
        pitch
        * geo.nDetector[0]
        * geo.dDetector[0]
        * (1 if geo.mode == "parallel" else geo.DSO / geo.DSD)
    )


def angles_for(geo, pitch, views=120):
    """With so many views a turn, for long enough to cover the volume."""
    turns = geo.nVoxel[0] * geo.dVoxel[0] / abs(feed_of(geo, pitch)) + 1.1
    return 0.3 + np.arange(round(turns * views)) * (2 * np.pi / views)


def helix(geo, pitch, views=120, sense=1):
    return tt.trajectories.helix(geo, sense * angles_for(geo, pitch, views), feed_of(geo, pitch))


def by_offsets(geo, pitch, views=120, **fields):
    """The same in TIGRE's terms. Each of `fields` is repeated from view to view, and added."""
    angles, geo = angles_for(geo, pitch, views), tt.Geometry(**vars(geo))
    lowered = -feed_of(geo, pitch) * (angles - angles.mean()) / (2 * np.pi)
    geo.offOrigin = np.outer(lowered, (1, 0, 0))
    for name, values in fields.items():
        repeated = np.resize(values, (len(angles), *np.shape(values)[1:]))
        setattr(geo, name, repeated + (0 if getattr(geo, name) is None else getattr(geo, name)))
    return geo, angles


def with_flying_spot(geo, pitch, views=240):
    """The source alone jumps sideways from view to view, and up and outwards from pair to pair."""
    aside = np.array([1, -1, 1, -1]) * geo.dDetector[1] / 4 * DSO / (DSD - DSO)
    up = np.array([1, 1, -1, -1]) * geo.dDetector[0] / 4 * DSO / (DSD - DSO)
    out = up / np.tan(np.deg2rad(7)) * geo.DSO / DSO  # along the anode, and less on a small scanner
    jumps = {"COR": aside, "DSO": out, "DSD": out, "offOrigin": np.outer(-up, (1, 0, 0))}
    return by_offsets(geo, pitch, views, offDetector=np.c_[-up, -aside], **jumps)


def small(detector="curved", **changes):
    fields = {"DSO": 41.3, "DSD": 77.1, "nVoxel": (7, 9, 10), "dVoxel": (1.1, 1.7, 1.6)}
    return scanner(detector, **fields | {"nDetector": (6, 17), "dDetector": (2.1, 2.9)} | changes)


def with_affine(vectors, affine, shape):
    fields = {name: getattr(vectors, name) for name in ("source", "centre", "u", "v")}
    return tt.VectorGeometry(
        **fields,
        nDetector=vectors.nDetector,
        detector=vectors.detector,
        nVoxel=shape,
        affine=affine,
    )


def as_in_nifti(vectors, geo):
    """The volume with z as its array's last axis, and x reversed."""
    shape, size = np.array(geo.nVoxel[::-1]), np.array(geo.dVoxel[::-1]) * [-1, 1, 1]
    affine = np.eye(4)
    affine[:3] = np.c_[np.diag(size), -size * (shape - 1) / 2]
    return with_affine(vectors, affine, tuple(shape))


def with_tilted_gantry(geo, pitch, views=120, tilt=0.3):
    angles = angles_for(geo, pitch, views)
    lowered = -feed_of(geo, pitch) * (angles - angles.mean()) / (2 * np.pi)
    circle = tt.VectorGeometry.from_geometry(geo, angles % (2 * np.pi)).moved(rotation=(tilt, 0, 0))
    return circle.moved(translation=np.outer(lowered, (0, 0, 1)))
