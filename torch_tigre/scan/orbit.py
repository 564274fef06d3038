"""TIGRE's conventions, as docs/conventions.md states them: from its fields to per-view vectors."""

import numpy as np


def _rotation(axis: int, angles: np.ndarray) -> np.ndarray:
    """(views, 3, 3), about the x, y or z axis."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.zeros((len(angles), 3, 3))
    matrix[:, axis, axis] = 1
    matrix[:, first, first] = matrix[:, second, second] = np.cos(angles)
    matrix[:, second, first] = np.sin(angles)
    matrix[:, first, second] = -matrix[:, second, first]
    return matrix


def view_vectors(
    parallel: bool,
    angles: np.ndarray,  # (views, 3)
    pixel_size: tuple[float, ...],  # (v, u)
    *,
    DSO: np.ndarray,  # (views,)
    DSD: np.ndarray,  # (views,)
    COR: np.ndarray,  # (views,)
    offOrigin: np.ndarray,  # (views, 3)
    offDetector: np.ndarray,  # (views, 2)
    rotDetector: np.ndarray,  # (views, 3)
) -> np.ndarray:
    """(views, 6, 3), in the order of `Vectors`."""
    turn = _rotation(2, angles[:, 0])
    gantry = turn @ _rotation(1, angles[:, 1]) @ _rotation(2, angles[:, 2])
    roll, pitch, yaw = (_rotation(axis, rotDetector[:, axis]) for axis in range(3))
    panel = gantry @ yaw @ pitch @ roll
    outward, across, up = gantry[:, :, 0], gantry[:, :, 1], gantry[:, :, 2]

    isocentre = -offOrigin[:, ::-1]
    pivot = isocentre + COR[:, None] * turn[:, :, 1]
    source = -outward if parallel else pivot + DSO[:, None] * outward
    centre = pivot + (DSO - DSD)[:, None] * outward
    centre = centre + offDetector[:, 1:] * across + offDetector[:, :1] * up
    u, v = pixel_size[1] * panel[:, :, 1], pixel_size[0] * panel[:, :, 2]
    return np.stack([source, centre, u, v, pivot, isocentre], axis=1)
