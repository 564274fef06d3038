"""`write`: saves a volume with its voxel size."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._core.arrays import refuse_mask
from .._geometry.fields import numbers, require
from .._geometry.reading import read_volume
from .._geometry.record import by_vectors, is_set, stored
from ..errors import one_of
from .extra import library
from .formats.volumes import UNITS, WRITERS, Grid, Writer
from .targets import as_path, check_free, whole_or_nothing

__all__ = ["check_target", "whole_or_nothing", "write", "write_slabs"]

_SLAB = 64 << 20  # bytes of a volume that are converted, or copied from a GPU, at once


def write(
    path: str | os.PathLike[str],
    volume: Any,
    geo: Any,
    *,
    unit: str = "mm",
    overwrite: bool = False,
) -> None:
    """Save a volume as float32, with its voxel size. The file appears only when it is whole.

    Args:
        path: its suffix picks the format: .tif or .tiff for an ImageJ stack, .h5 or .hdf5 for HDF5,
            and .nii or .nii.gz for NIfTI. HDF5 and NIfTI also record where the volume is.
        volume: (nz, ny, nx), as a tensor on any device or as a NumPy array.
        geo: the geometry in which it was reconstructed.
        unit: of the geometry's lengths: "mm", "um", "m" or "pixel". Nothing is converted.
        overwrite: whether to replace a file that exists.
    """
    if not isinstance(volume, (torch.Tensor, np.ndarray)):
        raise TypeError(
            f"volume must be a torch tensor or a NumPy array; got {type(volume).__name__}. Convert "
            "it with torch.as_tensor."
        )
    if volume.is_complex() if isinstance(volume, torch.Tensor) else volume.dtype.kind not in "buif":
        raise TypeError(f"volume must hold real numbers; got {volume.dtype}. Convert it to floats.")
    refuse_mask("volume", volume, "Fill them first.")
    shape, given = read_volume(geo).volume_shape, tuple(volume.shape)
    if shape not in (given, (1, *given)):
        raise ValueError(
            f"volume must have the shape of geo.nVoxel, which is {shape}; got {given}. Pass the "
            "geometry that it was reconstructed in, and write a batch one item at a time."
        )
    write_slabs(path, _slabs_of(volume.reshape(shape)), geo, unit=unit, overwrite=overwrite)


def write_slabs(
    path: str | os.PathLike[str],
    slabs: Iterable[np.ndarray],
    geo: Any,
    *,
    unit: str = "mm",
    overwrite: bool = False,
) -> None:
    """As `write`, for a volume that comes as arrays of (some slices, ny, nx), in order of z.

    Each slab is written before the next is asked for, so they may all share one buffer.
    """
    check_target(path, overwrite)
    grid, writer = _grid_of(geo, one_of("unit", unit, UNITS)), _writer_for(as_path(path))
    with whole_or_nothing(path, overwrite) as partial:
        writer(partial, _checked(slabs, grid.shape), grid)


def check_target(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Raise what `write` would raise for this path, before the work of making the volume."""
    path = as_path(path)
    _writer_for(path)
    check_free(path, overwrite)


def _writer_for(path: Path) -> Writer:
    """The writer that the suffix picks. Its library is imported now, in case it is missing."""
    for suffix, (library_name, writer) in WRITERS.items():
        if path.name.lower().endswith(suffix):
            library(library_name)
            return writer
    raise ValueError(
        f"The volume's path must end in one of {', '.join(WRITERS)}; got {path}. The suffix picks "
        "the format."
    )


def _grid_of(geo: Any, unit: str) -> Grid:
    """The volume's place in the frame of docs/conventions.md, or in the world of its `affine`."""
    layout = read_volume(geo)
    centre = layout.centre if by_vectors(geo) else _mean_offset(geo)[::-1]
    affine = np.eye(4)
    affine[:3, :3] = layout.steps[:, ::-1]
    affine[:3, 3] = centre - affine[:3, :3] @ (np.array(layout.volume_shape) - 1) / 2
    return Grid(layout.volume_shape, layout.voxel_size, affine, unit)


def _mean_offset(geo: Any) -> np.ndarray:
    """`offOrigin` as (z, y, x). A volume that moves from view to view is put at its mean place."""
    if not is_set(given := stored(geo, "offOrigin")):
        return np.zeros(3)
    offset = numbers("offOrigin", given)
    is_sound = offset.shape[-1:] == (3,) and np.isfinite(offset).all()
    require("offOrigin", "be finite, as (z, y, x) once or for each view", offset, is_sound)
    return offset.reshape(-1, 3).mean(0)


def _slabs_of(volume: torch.Tensor | np.ndarray) -> Iterator[np.ndarray]:
    """The volume on the host, a few slices at a time."""
    step = max(1, _SLAB // (4 * volume.shape[1] * volume.shape[2]))
    for first in range(0, len(volume), step):
        slab = volume[first : first + step]
        yield slab.detach().float().numpy(force=True) if isinstance(slab, torch.Tensor) else slab


def _checked(slabs: Iterable[np.ndarray], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """The slabs as contiguous float32, with an error unless they make up exactly this shape."""
    count = 0
    for slab in slabs:
        if slab.shape[1:] != shape[1:] or count + len(slab) > shape[0]:
            raise ValueError(
                f"slabs must make up geo.nVoxel, which is {shape}; got one of shape {slab.shape} "
                f"after {count} slices."
            )
        count += len(slab)
        yield np.ascontiguousarray(slab, np.float32)
    if count != shape[0]:
        raise ValueError(
            f"slabs must make up geo.nVoxel, which is {shape}; they ended after {count} slices."
        )
