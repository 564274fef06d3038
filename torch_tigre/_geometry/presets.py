"""TIGRE's ready-made geometries."""

from typing import Any

import numpy as np

from ..errors import one_of
from .fields import counts
from .tigre_geometry import Geometry


def geometry(
    mode: str = "cone", nVoxel: Any = None, default: bool = False, high_resolution: bool = True
) -> Geometry:
    """A geometry for `mode`, as TIGRE's function of this name makes it.

    "cone" gives an empty one to fill in, or with `default=True` that of `geometry_default`.
    "fan" gives that of `fan_geometry_default`. "parallel" needs `nVoxel`, and gives voxels and
    pixels of size 1.
    """
    mode = one_of("mode", mode, ("cone", "fan", "parallel"))
    if mode == "fan":
        return fan_geometry_default(high_resolution, nVoxel)
    if mode == "cone":
        return geometry_default(high_resolution, nVoxel) if default else Geometry(nVoxel=nVoxel)
    if nVoxel is None:
        raise ValueError("A parallel geometry needs nVoxel, such as nVoxel=(64, 64, 64); got None.")
    nz, ny, nx = counts("nVoxel", nVoxel)
    return _preset((nz, ny, nx), (nz, ny, nx), (nz, max(ny, nx)), 1.0, "parallel", nz, 2 * nz)


def geometry_default(high_resolution: bool = True, nVoxel: Any = None) -> Geometry:
    """TIGRE's default cone-beam scan of a 256 mm cube.

    It has 512³ voxels and 512² pixels, or 64³ and 128² without `high_resolution`. Given `nVoxel`,
    the panel has ny x nx pixels of 0.8 mm, as in TIGRE, which may be narrower than the volume.
    """
    if nVoxel is not None:
        nz, ny, nx = counts("nVoxel", nVoxel)
        return _preset((nz, ny, nx), (256, 256, 256), (ny, nx), 0.8)
    voxels, pixels, pitch = (512, 512, 0.8) if high_resolution else (64, 128, 3.2)
    return _preset((voxels,) * 3, (256, 256, 256), (pixels, pixels), pitch)


def fan_geometry_default(high_resolution: bool = True, nVoxel: Any = None) -> Geometry:
    """The central slice of `geometry_default`: a fan beam, with `nVoxel[0] = nDetector[0] = 1`."""
    if nVoxel is not None:
        nz, ny, nx = counts("nVoxel", nVoxel)
        if nz != 1:
            raise ValueError(f"A fan beam has one slice: nVoxel must be (1, ny, nx); got {nVoxel}.")
        width = 256 * 1536 / 1000
        return _preset((1, ny, nx), (256, 256, 256), (1, ny), (width, width / ny))
    voxels, pixels, pitch = (512, 512, 0.8) if high_resolution else (64, 128, 3.2)
    return _preset((1, voxels, voxels), (0.5, 256, 256), (1, pixels), pitch)


def _preset(
    voxels: tuple[int, ...],
    size: tuple[float, ...],
    pixels: tuple[int, int],
    pitch: float | tuple[float, float],
    mode: str = "cone",
    to_axis: float = 1000,
    to_panel: float = 1536,
) -> Geometry:
    # All of count, step and size are stored: scripts change one and recompute either other.
    return Geometry(
        mode=mode,
        DSO=float(to_axis),
        DSD=float(to_panel),
        nVoxel=voxels,
        sVoxel=size,
        dVoxel=np.divide(size, voxels),
        nDetector=pixels,
        dDetector=pitch,
        sDetector=np.multiply(pixels, pitch),
    )
