"""Writes a volume as TIFF, HDF5 or NIfTI, one slab at a time.

Every format gets the same bytes in the same order: float32, with x running fastest and z slowest.
"""

import dataclasses
import gzip
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ..extra import library

_NIFTI_UNITS = {"m": "meter", "mm": "mm", "um": "micron", "pixel": "unknown"}
_MICROMETRES = {"m": 1e6, "mm": 1e3, "um": 1.0}
UNITS = tuple(_NIFTI_UNITS)

_TIFF_BYTES = 1 << 32  # A TIFF's offsets have 32 bits.
_PAGE_BYTES = 1024  # This is more than the tags of one slice take.
_NIFTI_1_SIDE = 32767  # NIfTI-1 counts voxels in 16 bits.


@dataclasses.dataclass(frozen=True)
class Grid:
    """Where a volume's voxels are.

    Attributes:
        shape, voxel_size: as (z, y, x).
        affine: (4, 4), from the array's index (first, second and third axis) to (x, y, z).
        unit: of those lengths, one of `UNITS`.
    """

    shape: tuple[int, ...]
    voxel_size: tuple[float, ...]
    affine: np.ndarray
    unit: str


def write_tiff(path: Path, slabs: Iterator[np.ndarray], grid: Grid) -> None:
    """An ImageJ stack, which is the form of TIFF whose slice spacing ImageJ reads.

    Past 4 GiB only the first slice has tags, and the others follow it. ImageJ saves them so too.
    """
    (nz, ny, nx), (dz, dy, dx) = grid.shape, grid.voxel_size
    with library("tifffile").TiffWriter(path, imagej=True) as file:
        file.write(
            (image for slab in slabs for image in slab),
            shape=(1, nz, 1, ny, nx, 1),  # With all six axes, a side of 1 or 3 is never a colour.
            dtype=np.float32,
            resolution=(_resolution(dx), _resolution(dy)),
            metadata={"axes": "TZCYXS", "spacing": dz, "unit": grid.unit},
            truncate=4 * math.prod(grid.shape) + (nz + 1) * _PAGE_BYTES >= _TIFF_BYTES,
        )


def _resolution(size: float) -> tuple[int, int]:
    """Pixels a unit, as a TIFF's ratio of 32-bit integers. Older tifffiles would lose digits."""
    return Fraction(1 / size).limit_denominator(int((2**32 - 1) * min(size, 1))).as_integer_ratio()


def write_hdf5(path: Path, slabs: Iterator[np.ndarray], grid: Grid) -> None:
    """One dataset, `volume`. Fiji's HDF5 plugin takes the voxel size from `element_size_um`."""
    with library("h5py").File(path, "x") as file:
        volume = file.create_dataset("volume", grid.shape, np.float32)
        volume.attrs.update(
            axes="z:y:x", voxel_size=grid.voxel_size, unit=grid.unit, affine=grid.affine
        )
        if grid.unit in _MICROMETRES:
            volume.attrs["element_size_um"] = np.multiply(grid.voxel_size, _MICROMETRES[grid.unit])
        first = 0
        for slab in slabs:
            volume[first : first + len(slab)] = slab
            first += len(slab)


def write_nifti(path: Path, slabs: Iterator[np.ndarray], grid: Grid) -> None:
    """One file with the header and the voxels."""
    with path.open("xb") as file:
        _fill_nifti(file, slabs, grid)


def write_gzipped_nifti(path: Path, slabs: Iterator[np.ndarray], grid: Grid) -> None:
    """As `write_nifti`, at the quickest level of compression: noise gains little from more."""
    with path.open("xb") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
        _fill_nifti(packed, slabs, grid)


def _fill_nifti(file: Any, slabs: Iterator[np.ndarray], grid: Grid) -> None:
    """NIfTI's first axis runs fastest, so its axes are the array's in reverse."""
    nibabel, affine = library("nibabel"), grid.affine[:, [2, 1, 0, 3]]
    header = nibabel.Nifti1Header() if max(grid.shape) <= _NIFTI_1_SIDE else nibabel.Nifti2Header()
    header.set_data_shape(grid.shape[::-1])
    header.set_data_dtype(np.float32)
    header.set_xyzt_units(_NIFTI_UNITS[grid.unit])
    header.set_sform(affine, "scanner")
    # The header's second form of the affine has no shear, so it is marked unknown if there is any.
    directions = affine[:3, :3] / grid.voxel_size[::-1]
    is_square = np.allclose(directions.T @ directions, np.eye(3), atol=1e-5)
    header.set_qform(affine, "scanner" if is_square else "unknown")
    header.write_to(file)
    for slab in slabs:
        for image in slab:
            file.write(image.data.cast("B"))


Writer = Callable[[Path, Iterator[np.ndarray], Grid], None]
WRITERS: dict[str, tuple[str, Writer]] = {  # for each suffix, the library and the function
    ".tif": ("tifffile", write_tiff),
    ".tiff": ("tifffile", write_tiff),
    ".h5": ("h5py", write_hdf5),
    ".hdf5": ("h5py", write_hdf5),
    ".nii": ("nibabel", write_nifti),
    ".nii.gz": ("nibabel", write_gzipped_nifti),
}
