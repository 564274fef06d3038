"""Reads Data Exchange files, in which synchrotrons such as the APS store parallel-beam scans."""

from pathlib import Path
from typing import Any

import numpy as np

from ..._geometry.tigre_geometry import Geometry
from ..description import Description
from ..stack import Stack
from .hdf5_images import DatasetImages
from .hdf5_items import as_text, dataset_at, group_at, label, needed_dataset
from .hdf5_units import NO_PIXEL_SIZE, angles_in, as_radians, pixel_size_at

# The pixel's (height, width) at the sample. The camera's own pixel size leaves out the optics.
_PIXEL_SIZES = (
    ("detection_system/objective/resolution",) * 2,
    ("detector/actual_pixel_size_y", "detector/actual_pixel_size_x"),
)


def has_projections(file: Any) -> bool:
    """Whether there is `exchange/data`, and it is not marked as the slices of a volume."""
    group = group_at(file, "exchange")
    return group is not None and "data" in list(group) and "z" not in _axes(group)


def is_scan(file: Any) -> bool:
    """As `has_projections`, with some further sign of a scan: not every volume is marked."""
    if not has_projections(file):
        return False
    group = file["exchange"]
    return "theta" in _axes(group) or bool({"theta", "data_white", "data_dark"} & set(group))


def _axes(group: Any) -> list[str]:
    """The names of the data's axes, from an attribute such as "theta:y:x"."""
    data = dataset_at(group, "data")
    return [] if data is None else as_text(data.attrs.get("axes", "")).lower().split(":")


def describe(path: Path, file: Any) -> Description:
    """The scan in an open file for which `has_projections` holds."""
    data, notes = needed_dataset(file, "exchange/data"), list[str]()
    if data is None:
        raise ValueError(f"exchange/data in {path} must be a dataset of images; it is not.")
    if "theta" in (axes := _axes(file["exchange"]))[1:]:
        raise ValueError(
            f"{label(data)} must hold projections, with the axes theta:y:x; got sinograms, with "
            f"{':'.join(axes)}. Save it with its axes swapped."
        )
    counts = Stack(views := DatasetImages(path, "exchange/data", data))
    views.check_stored(counts.frames)
    flats, darks = (_frames(path, file, name, views, notes) for name in ("data_white", "data_dark"))

    angles = None
    if (theta := needed_dataset(file, "exchange/theta")) is not None:
        angles = as_radians(angles_in(theta), theta, notes)
        notes.append(
            "The angles are used as they are stored. The format does not say which way the sample "
            "turns, and the other way gives a mirror image."
        )
    pitch = _pixel_size(file)
    if pitch is None:
        notes.append(NO_PIXEL_SIZE)
    return Description(
        format="Data Exchange",
        path=path,
        geo=Geometry(
            mode="parallel",
            nDetector=views.shape[1:],
            dDetector=np.ones(2) if pitch is None else pitch,
        ),
        angles=angles,
        counts=counts,
        flats=flats,
        darks=darks,
        unit="pixel" if pitch is None else "mm",
        notes=tuple(notes),
    )


def _frames(
    path: Path, file: Any, name: str, views: DatasetImages, notes: list[str]
) -> Stack | None:
    """The flats or the darks. A camera may set their dataset up, and then take fewer or none."""
    dataset = needed_dataset(file, f"exchange/{name}")
    if dataset is None or not dataset.size:
        return None
    images = DatasetImages(path, f"exchange/{name}", dataset)
    stored = np.flatnonzero(images.is_stored)
    if len(stored) and images.shape[1:] != views.shape[1:]:
        raise ValueError(
            f"{label(dataset)} must have the views' rows and columns, {views.shape[1:]}; got "
            f"{images.shape[1:]}. Correct the file."
        )
    if unwritten := images.shape[0] - len(stored):
        notes.append(
            f"{unwritten} of the {images.shape[0]} frames of {name} were never written, and are "
            "left out."
        )
    return Stack(images, stored) if len(stored) else None


def _pixel_size(file: Any) -> np.ndarray | None:
    instrument = group_at(file, "measurement/instrument")
    for height, width in () if instrument is None else _PIXEL_SIZES:
        if (size := pixel_size_at(instrument, height, width)) is not None:
            return size
    return None
