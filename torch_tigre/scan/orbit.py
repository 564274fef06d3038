"""TIGRE's conventions, as docs/conventions.md states them: from its fields to per-view vectors."""

from .algebra import Numbers, library


def _rotation(axis: int, angles: Numbers) -> Numbers:
    """(views, 3, 3), about the x, y or z axis."""
    xp, first, second = library(angles), (axis + 1) % 3, (axis + 2) % 3
    entries = [xp.zeros_like(angles)] * 9
    entries[4 * axis] = xp.ones_like(angles)
    entries[4 * first] = entries[4 * second] = xp.cos(angles)
    entries[3 * second + first] = xp.sin(angles)
    entries[3 * first + second] = -entries[3 * second + first]
    return xp.stack(entries, 1).reshape(-1, 3, 3)


def view_vectors(
    parallel: bool,
    curved: bool,
    pixel_size: tuple[float, ...],  # (v, u)
    *,
    angles: Numbers,  # (views, 3)
    DSO: Numbers,  # (views,)
    DSD: Numbers,  # (views,)
    COR: Numbers,  # (views,)
    offOrigin: Numbers,  # (views, 3)
    offDetector: Numbers,  # (views, 2)
    rotDetector: Numbers,  # (views, 3)
) -> Numbers:
    """(views, 6, 3), in the order of `Vectors`."""
    turn = _rotation(2, angles[:, 0])
    gantry = turn @ _rotation(1, angles[:, 1]) @ _rotation(2, angles[:, 2])
    roll, pitch, yaw = (_rotation(axis, rotDetector[:, axis]) for axis in range(3))
    panel = gantry @ yaw @ pitch @ roll
    outward, across, up = gantry[:, :, 0], gantry[:, :, 1], gantry[:, :, 2]

    isocentre = -offOrigin[:, [2, 1, 0]]
    pivot = isocentre + COR[:, None] * turn[:, :, 1]
    source = -outward if parallel else pivot + DSO[:, None] * outward
    if curved:  # it turns about the source, and slides along its own arc
        panel = panel @ _rotation(2, -offDetector[:, 1] / DSD)
        centre = source - DSD[:, None] * panel[:, :, 0] + offDetector[:, :1] * panel[:, :, 2]
    else:
        centre = pivot + (DSO - DSD)[:, None] * outward
        centre = centre + offDetector[:, 1:] * across + offDetector[:, :1] * up
    u, v = pixel_size[1] * panel[:, :, 1], pixel_size[0] * panel[:, :, 2]
    return library(angles).stack([source, centre, u, v, pivot, isocentre], 1)
