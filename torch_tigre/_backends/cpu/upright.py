"""Which scans the drivers of csrc/cpu/upright/ can take, and which are their own mirror image."""

import math

import numpy as np

from ..._core.scan import Scan
from ..._models import FDK, FOOTPRINT, JOSEPH, SIDDON, Model
from .. import tables
from ..cuda import bounds, footprint

_MODELS = SIDDON, JOSEPH, FDK  # those of csrc/cpu/upright/models.h


def serves(scan: Scan, model: Model) -> bool:
    """Whether every panel's columns are parallel to z, and the model's other needs are met."""
    if model is FOOTPRINT:  # csrc/cpu/upright/footprint.h needs what the GPU's kernels do
        own = scan.derived(bounds.Bounds, 1.0)
        return bounds.is_upright(own, model) and footprint.casts_boxes(own)
    if model not in _MODELS:
        return False
    poses = _poses(scan)
    origin, direction = _fields(poses)
    if origin[:, 2, :2].any() or direction[:, 2, :2].any():
        return False
    if model.follows_rays:
        return _is_shallow(scan)
    # FDK's weight must be the same all the way up a column of voxels.
    return bool((np.abs(poses[:, tables.DEPTH][:, 2]) * scan.volume_shape[0] <= tables.SNAP).all())


def _is_shallow(scan: Scan) -> bool:
    """Whether every ray rises by less than a slice in each slab of its major axis, x or y."""
    poses, (nv, nu) = _poses(scan), scan.panel_shape
    centre, per_u, per_v = _fields(poses)[1].transpose(1, 2, 0)
    across, up, bend = (nu - 1) / 2, (nv - 1) / 2, poses[:, tables.BEND]
    if scan.layout.curved:  # its corners are at these places on the flat panel
        lift = np.abs(poses[:, tables.LIFT])
        across, up = np.tan(across * bend) / bend, (up + lift) / np.cos(across * bend) + lift
    rise = np.abs(centre[2]) + across * np.abs(per_u[2]) + up * np.abs(per_v[2])
    # Seen from above, the directions end on a line. None is shorter than that line is distant, and
    # its longer component is at least 1 / √2 of its length.
    if scan.layout.parallel:
        run = np.hypot(centre[0], centre[1])
    else:
        run = np.abs(centre[0] * per_u[1] - centre[1] * per_u[0]) / np.hypot(per_u[0], per_u[1])
    return bool((rise < 0.99 * run / math.sqrt(2)).all())


def is_mirrored(scan: Scan, model: Model) -> bool:
    """Whether the lower half of each upright view is the mirror image in z of its upper half.

    The upper rows then see the upper slices alone, and one walk can serve both halves.
    """
    if model is FOOTPRINT:  # whose voxels may reach more than a row across the middle
        return False
    poses, nz, nv = _poses(scan), scan.volume_shape[0], scan.panel_shape[0]
    origin, direction = (field[..., 2] for field in _fields(poses))
    middle = nz % 2 / 2
    is_centred = (origin[:, 0] == middle) & (np.abs(poses[:, tables.LIFT]) <= tables.SNAP * nv)
    if not is_centred.all() or origin[:, 1].any() or direction[:, :2].any():
        return False
    if not scan.layout.parallel:
        return bool((direction[:, 2] > 0).all())
    if not (origin[:, 2] > 0).all():
        return False
    if model is not SIDDON:
        return True
    # A ray along a face belongs to the voxel above, which in the mirror is the voxel below. The
    # middle row is its own image, and is computed only once.
    ups = np.arange((nv + 1) // 2, nv) - (nv - 1) / 2
    heights = (middle + step * ups for step in np.unique(origin[:, 2]))
    return all((np.abs(height - np.rint(height)) > 1e-6).all() for height in heights)


def _poses(scan: Scan) -> np.ndarray:
    return scan.derived(tables.poses).array.reshape(-1, tables.POSE)


def _fields(poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rays' origins and directions, each as (views, centre or per_u or per_v, axis)."""
    return poses[:, tables.ORIGIN].reshape(-1, 3, 3), poses[:, tables.DIRECTION].reshape(-1, 3, 3)
