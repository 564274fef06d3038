"""Finds the scan in a folder, and the reader for its format."""

import os
from pathlib import Path

from .description import Description
from .formats import hdf5, nikon, rtk, skyscan, tiff_folder, waygate
from .series import TIFF_SUFFIXES, beside, files_in, folders_in, is_our_output
from .tiffs import TiffImages

_VENDORS = nikon, skyscan, waygate
_READERS = {
    **{suffix: vendor.describe for vendor in _VENDORS for suffix in vendor.SUFFIXES},
    **dict.fromkeys(hdf5.SUFFIXES, hdf5.describe),
    **dict.fromkeys((".xml", ".mha", ".mhd"), rtk.describe),
}


def describe(path: str | os.PathLike[str]) -> Description:
    """The scan in a folder, or the scan to which a metadata file or a TIFF belongs."""
    if not isinstance(path, (str, os.PathLike)) or not os.fspath(path):
        raise ValueError(f"path must name a scan's folder or its metadata file; got {path!r}.")
    path = Path(os.path.expanduser(path))
    if path.is_dir():
        return _in_folder(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file or folder {path}. Check its spelling.")
    suffix = path.suffix.lower()
    if suffix in TIFF_SUFFIXES:
        return _with_image(path)
    if suffix in waygate.COMPANIONS:
        if (settings := beside(path, ".pca")) is None:
            raise FileNotFoundError(f"{path} needs the .pca file of its name. Copy that beside it.")
        return waygate.describe(settings)
    if suffix not in _READERS:
        known = ", ".join((*_READERS, *TIFF_SUFFIXES))
        raise ValueError(
            f"path must be a folder, or a file that ends in {known}; got {path}. Name the scan's "
            "folder, or export its views as TIFFs."
        )
    return _READERS[suffix](path)


def _in_folder(folder: Path) -> Description:
    scans = _scans_in(folder)
    if not scans and not files_in(folder, TIFF_SUFFIXES):
        scans = [scan for inner in folders_in(folder) for scan in _scans_in(inner)]
    if len(scans) > 1:
        names = [str(scan.relative_to(folder)) for scan in scans]
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        raise ValueError(
            f"{folder} must hold one scan; it has {len(scans)}: {', '.join(names[:5])}{more}. Name "
            "the file of the one that you want."
        )
    return _READERS[scans[0].suffix.lower()](scans[0]) if scans else tiff_folder.describe(folder)


def _scans_in(folder: Path) -> list[Path]:
    """One metadata file for each scan that has any."""
    containers = [path for path in files_in(folder, hdf5.SUFFIXES) if not is_our_output(path)]
    return [
        *_vendors_scans(folder),
        *filter(hdf5.is_scan, containers),
        *filter(rtk.is_geometry, files_in(folder, [".xml"])),
    ]


def _vendors_scans(folder: Path) -> list[Path]:
    return [scan for vendor in _VENDORS for scan in vendor.scans(files_in(folder, vendor.SUFFIXES))]


def _with_image(image: Path) -> Description:
    """The vendor's scan that has this image among its views, or else plain TIFFs."""
    scans = _vendors_scans(image.parent)
    # The faults of a scan that has another name are of no concern.
    for scan in [scan for scan in scans if image.name.startswith(scan.stem)] or scans:
        found = _READERS[scan.suffix.lower()](scan)
        if isinstance(found.counts.images, TiffImages) and image in found.counts.images.paths:
            return found
    return tiff_folder.describe(image)
