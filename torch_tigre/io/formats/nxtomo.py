"""Reads NeXus NXtomo files: one dataset of frames, and a key that tells what each frame is."""

from pathlib import Path
from typing import Any

import numpy as np

from ..description import Description
from ..extra import library
from ..stack import Stack
from . import nxtomo_scanner
from .hdf5_images import DatasetImages
from .hdf5_items import as_text, dataset_at, group_at, label, needed_dataset, numbers_in, text_at
from .hdf5_units import angles_in, as_radians

_ALIGNMENT, _VIEW, _FLAT, _DARK, _INVALID = _KEYS = -1, 0, 1, 2, 3


def entries(file: Any) -> dict[str, Any]:
    """The groups that hold a scan, by their paths: entries of the file, or groups within those.

    They are the ones whose `definition` is NXtomo, or if there are none, those with an `image_key`.
    """
    groups = _groups_in(file, "")
    for name, group in list(groups.items()):
        groups |= _groups_in(group, name, follow_links=False)
    found = {name: group for name, group in groups.items() if _is_defined(group)}
    found = found or {name: group for name, group in groups.items() if _detector_name(group)}
    first_names = {group: name for name, group in reversed(found.items())}  # Links add more names.
    return {name: group for name, group in found.items() if first_names[group] == name}


def _groups_in(parent: Any, prefix: str, follow_links: bool = True) -> dict[str, Any]:
    hard_link = library("h5py").HardLink
    names = [
        name
        for name in parent
        if isinstance(name, str)
        and (follow_links or isinstance(parent.get(name, getlink=True), hard_link))
    ]
    groups = {f"{prefix}/{name}": group_at(parent, name) for name in names}
    return {name: group for name, group in groups.items() if group is not None}


def _is_defined(group: Any) -> bool:
    definition = text_at(group, "definition") or as_text(group.attrs.get("definition", ""))
    return definition.lower() == "nxtomo"


def _detector_name(entry: Any) -> str | None:
    """The instrument's group with the `image_key`. It is not always called "detector"."""
    instrument = group_at(entry, "instrument")
    for name in () if instrument is None else ("detector", *instrument):
        group = group_at(instrument, name) if isinstance(name, str) else None
        if group is not None and "image_key" in list(group):
            return name
    return None


def describe(path: Path, file: Any, name: str) -> Description:
    """The scan in the entry of this name."""
    entry, notes = file[name], list[str]()
    detector_name = _detector_name(entry) or "detector"
    places = f"instrument/{detector_name}/data", f"{detector_name}/data", "data/data"
    place = next((place for place in places if needed_dataset(entry, place) is not None), None)
    key_dataset = needed_dataset(entry, f"instrument/{detector_name}/image_key")
    if place is None or key_dataset is None:
        raise ValueError(
            f"{name} in {path} must have instrument/detector/data and its image_key; it has no "
            f"{'data' if place is None else 'image_key'}. The file is incomplete."
        )
    detector = entry[f"instrument/{detector_name}"]
    flips = nxtomo_scanner.flips(entry, detector, notes)
    images = DatasetImages(path, f"{name}/{place}", entry[place], *flips)
    keys = _keys(key_dataset, detector, images.shape[0], notes)
    views, flats, darks = (np.flatnonzero(keys == key) for key in (_VIEW, _FLAT, _DARK))
    if not len(views):
        raise ValueError(
            f"{label(key_dataset)} must mark some frames as views, with 0; it has {len(flats)} "
            f"flats, {len(darks)} darks and no view. Name the file with the projections."
        )
    images.check_stored(np.flatnonzero(np.isin(keys, (_VIEW, _FLAT, _DARK))))
    geo, unit = nxtomo_scanner.scanner(entry, detector, images.shape, views, notes)
    angles = _angles(entry, views, len(keys), notes)
    return Description(
        format="NXtomo",
        path=path,
        geo=geo,
        angles=angles,
        counts=Stack(images, views),
        flats=Stack(images, flats) if len(flats) else None,
        darks=Stack(images, darks) if len(darks) else None,
        unit=unit,
        notes=tuple(notes),
    )


def _keys(dataset: Any, detector: Any, count: int, notes: list[str]) -> np.ndarray:
    """One key for each of `count` frames, or for all but the last."""
    keys = numbers_in(dataset)
    if keys is None or abs(len(keys) - count) > 1:
        raise ValueError(
            f"{label(dataset)} must have a number for each of the {count} frames; got "
            f"{dataset.dtype} of shape {dataset.shape}. The scan may have been interrupted."
        )
    if len(unknown := keys[~np.isin(keys, _KEYS)]):
        raise ValueError(
            f"{label(dataset)} must hold 0 for a view, 1 for a flat, 2 for a dark or 3 for an "
            f"invalid frame; got {unknown[0]:g}. Correct the file."
        )
    # The ESRF takes some angles again to check for drift, and tells them apart in a second list.
    control = numbers_in(dataset_at(detector, "image_key_control"))
    if control is not None and control.shape == keys.shape:
        keys[control == _ALIGNMENT] = _ALIGNMENT
    if len(keys) != count:
        notes.append(f"There are {count} frames and {len(keys)} image keys: the last is unused.")
    keys = keys[:count]
    if unused := np.isin(keys, (_ALIGNMENT, _INVALID)).sum():
        notes.append(f"Frames that are marked invalid or for alignment are left out: {unused}.")
    return keys


def _angles(entry: Any, views: np.ndarray, count: int, notes: list[str]) -> np.ndarray | None:
    """The views' angles, from a list for all `count` frames or for the views alone."""
    dataset = needed_dataset(entry, "sample/rotation_angle", "data/rotation_angle")
    if dataset is None:
        return None
    angles = angles_in(dataset)
    if len(angles) != len(views) and abs(len(angles) - count) <= 1:
        angles = angles[views[views < len(angles)]]
    # NeXus turns the sample anticlockwise from above, and our angles turn the source that way.
    angles = -as_radians(angles, dataset, notes)
    notes.append(
        "The angles are negated, since NeXus has the sample turn anticlockwise as seen from above. "
        "If it turned the other way, a parallel beam gives a mirror image."
    )
    return angles
