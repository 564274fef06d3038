"""What an NXtomo entry says of the scanner: its beam, its pixels and how its images are flipped."""

from typing import Any

import numpy as np

from ..._geometry.tigre_geometry import Geometry
from .hdf5_items import as_text, dataset_at, group_at, label, numbers_in
from .hdf5_units import NO_PIXEL_SIZE, as_radians, length_at, lengths_at, pixel_size_at

_UNSEEN = 0.5  # pixels. A cone or a motion that displaces nothing by more is not modelled.
_DRIFT = 10  # pixels. A sample that moves further between views was moved on purpose.


def scanner(
    entry: Any, detector: Any, shape: tuple[int, int, int], views: np.ndarray, notes: list[str]
) -> tuple[Geometry, str]:
    """The geometry for frames of this shape, of which these are the views, and its unit."""
    # NeXus counts distances from the sample along the beam, so the source's is usually negative.
    to_source = abs(length_at(entry, "instrument/source/distance") or 0)
    to_panel = abs(length_at(detector, "distance") or 0)
    magnification = 1 + to_panel / to_source if to_source else 1
    panel = shape[1:]

    # The size at the sample allows for the camera's optics, and the detector's own may not.
    pixel = pixel_size_at(entry, "sample/y_pixel_size", "sample/x_pixel_size")
    if pixel is None:
        pitch = pixel_size_at(detector, "y_pixel_size", "x_pixel_size")
        if pitch is None:
            notes.append(NO_PIXEL_SIZE + " The beam is taken to be parallel.")
            return Geometry(mode="parallel", nDetector=panel, dDetector=1.0), "pixel"
        pixel = pitch / magnification
    _check_still(entry, shape[0], views, pixel.min(), notes)
    if dataset_at(detector, "x_rotation_axis_pixel_position") is not None:
        notes.append(
            "x_rotation_axis_pixel_position is not used, since some programs count it from the "
            "panel's edge and others from its middle."
        )

    # A point r from the axis, and up to r before or behind it, is displaced by up to r² / DSO.
    radius = (pixel * panel).max() / 2
    if not to_source or radius**2 / to_source < _UNSEEN * pixel.min():
        if to_source:
            notes.append(
                f"The source is {to_source:g} mm away, so the beam is as good as parallel."
            )
        return Geometry(mode="parallel", nDetector=panel, dDetector=pixel), "mm"
    if not to_panel:
        notes.append("The file gives no distance to the panel, which is taken to be at the axis.")
    distances = {"DSO": to_source, "DSD": to_source + to_panel}
    return Geometry(**distances, nDetector=panel, dDetector=pixel * magnification), "mm"


def _check_still(entry: Any, count: int, views: np.ndarray, pixel: float, notes: list[str]) -> None:
    """The sample may move aside for the flats, but not from one view to another."""
    for name in "sample/x_translation", "sample/y_translation", "sample/z_translation":
        places = lengths_at(entry, name)
        if places is None or len(places) != count:
            continue
        moved = np.ptp(places[views]) / pixel
        if moved > _DRIFT:
            raise ValueError(
                f"{label(entry[name])} must be the same in every view; it changes by {moved:.0f} "
                "pixels, as in a helical, stitched or multi-height scan. Split the scan into its "
                "positions."
            )
        if moved > _UNSEEN:
            notes.append(f"{name} changes by {moved:.2g} pixels, which is not corrected.")


def flips(entry: Any, detector: Any, notes: list[str]) -> tuple[bool, bool]:
    """Whether the images are stored upside down, and whether left and right are swapped.

    Older files have two flags. Newer ones have half turns of the detector, about axes of the world.
    """
    flags = [numbers_in(dataset_at(detector, name)) for name in ("y_flipped", "x_flipped")]
    flipped = np.array([flag is not None and (flag == 1).any() for flag in flags])
    if (group := group_at(detector, "transformations")) is not None and not flipped.any():
        for name in group:
            flipped ^= _flips_of(dataset_at(group, name), _vertical_and_sideways(entry), notes)
    upside_down, mirrored = flipped.tolist()
    if ways := ["top to bottom"] * upside_down + ["left to right"] * mirrored:
        notes.append(f"The images are flipped {' and '.join(ways)}, as the file asks.")
    return upside_down, mirrored


def _flips_of(step: Any, axes: list[int], notes: list[str]) -> np.ndarray:
    """A half turn reverses each of these axes that it is not about. Other steps reverse none."""
    none, value = np.zeros(2, bool), numbers_in(step)
    if value is None or as_text(step.attrs.get("transformation_type", "")) != "rotation":
        return none
    if not value.size or not np.isfinite(value).all() or not value.any():
        return none
    half_turns = as_radians(value, step, notes)[0] / np.pi
    vector = np.ravel(step.attrs.get("vector", ()))
    is_about_an_axis = vector.shape == (3,) and vector.dtype.kind in "uif" and sum(vector != 0) == 1
    if is_about_an_axis and abs(half_turns - round(half_turns)) < 1e-4:
        return (vector[axes] == 0) & (round(half_turns) % 2 == 1)
    notes.append(f"The detector's turn of {180 * half_turns:.4g}° in {step.name} is not applied.")
    return none


def _vertical_and_sideways(entry: Any) -> list[int]:
    """NeXus has y up and z along the beam. Before version 2, the ESRF had z up and x along it."""
    system = as_text(entry.attrs.get("NeXus_Coordinate_System", "")).lower()
    version = np.ravel(entry.attrs.get("version", ()))
    is_old = version.shape == (1,) and version.dtype.kind in "uif" and version[0] < 2
    return [2, 1] if system == "esrf" or (not system and is_old) else [1, 0]
