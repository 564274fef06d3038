"""Angles and lengths from HDF5 datasets, by their `units` attributes."""

from typing import Any

import numpy as np

from .hdf5_items import as_text, dataset_at, label, numbers_in

_MILLIMETRES = {
    spelling: size
    for size, spellings in {
        1e3: ("m", "meter", "metre"),
        10.0: ("cm", "centimeter", "centimetre"),
        1.0: ("mm", "millimeter", "millimetre"),
        1e-3: ("um", "μm", "micron", "micrometer", "micrometre"),
        1e-6: ("nm", "nanometer", "nanometre"),
    }.items()
    for spelling in spellings
}
_RADIANS = {"rad": 1.0, "radian": 1.0} | dict.fromkeys(("deg", "degree", "°"), np.pi / 180)
_WIDEST_IN_RADIANS = 7.0  # a turn and a little more. No scan spans so few degrees.
_PIXEL_SIZES = 1e-7, 100.0  # mm. What lies outside is a placeholder, such as 0 or 1 m.
NO_PIXEL_SIZE = "The file gives no sound pixel size with a unit, so lengths are in pixels."


def _unit_of(dataset: Any) -> str:
    """In lower case and in the singular. Folding the case also turns the micro sign into a mu."""
    unit = as_text(dataset.attrs.get("units", dataset.attrs.get("unit", ""))).casefold()
    return unit.removesuffix("s") if len(unit) > 2 else unit


def angles_in(dataset: Any) -> np.ndarray:
    """The angles as they are stored."""
    angles = numbers_in(dataset)
    if angles is None:
        raise ValueError(
            f"{label(dataset)} must be a list of angles; got {dataset.dtype} of shape "
            f"{dataset.shape}. Correct the file."
        )
    return angles


def as_radians(angles: np.ndarray, dataset: Any, notes: list[str]) -> np.ndarray:
    """Some angles from this dataset. If it names no unit, their span tells which it is."""
    if len(bad := np.flatnonzero(~(np.abs(angles) < 1e12))):
        raise ValueError(
            f"{label(dataset)} must have a finite angle for each view; got {angles[bad[0]]} for "
            f"view {bad[0]}. Correct the file."
        )
    unit = _unit_of(dataset)
    if not unit:
        span = np.ptp(angles) if len(angles) else 0.0
        unit = "radian" if 0 < span <= _WIDEST_IN_RADIANS else "degree"
        notes.append(f"The angles have no unit. They span {span:.4g}, and are taken for {unit}s.")
    if unit not in _RADIANS:
        raise ValueError(
            f"The units of {label(dataset)} must be degrees or radians; got {unit!r}. Correct that "
            "attribute."
        )
    return angles * _RADIANS[unit]


def lengths_at(parent: Any, name: str) -> np.ndarray | None:
    """A dataset's lengths in mm, or None if there are no numbers with a unit of length."""
    dataset = dataset_at(parent, name)
    lengths = numbers_in(dataset)
    if lengths is None or not len(lengths) or (unit := _unit_of(dataset)) not in _MILLIMETRES:
        return None
    return np.where(np.abs(lengths) < 1e12, lengths, np.nan) * _MILLIMETRES[unit]


def length_at(parent: Any, name: str) -> float | None:
    """One length in mm, which may be stored again for each frame, or None if it is not sound."""
    lengths = lengths_at(parent, name)
    return None if lengths is None or np.isnan(lengths).any() else float(np.median(lengths))


def pixel_size_at(parent: Any, height: str, width: str) -> np.ndarray | None:
    """(dv, du) in mm from these two datasets, or None. One that is sound stands for both."""
    least, most = _PIXEL_SIZES
    sizes = [length_at(parent, name) for name in (height, width)]
    sound = [size for size in sizes if size is not None and least <= size <= most]
    return np.array([sound[0], sound[-1]]) if sound else None
