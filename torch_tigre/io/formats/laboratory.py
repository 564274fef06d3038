"""What the laboratory scanners share: a cone beam, and one numbered TIFF for each view."""

from collections.abc import Sequence
from pathlib import Path

from ..images import AbsentImages, Images
from ..series import Series, series_named
from ..tiffs import TiffImages
from .ini import Section

_STEEPEST = 2.0  # degrees. An axis that leans further was tilted on purpose, not misaligned.


def distances(section: Section, to_axis: str, to_panel: str) -> tuple[float, float]:
    """DSO and DSD, from the keys that hold them."""
    DSO, DSD = section.positive(to_axis), section.positive(to_panel)
    if DSD < DSO:
        raise ValueError(
            f"{section.place(to_panel)} must be at least {to_axis}, which is {DSO:g}; got {DSD:g}. "
            "Correct it, or copy the file again."
        )
    return DSO, DSD


def unsupported(section: Section, key: str, kind: str, remedy: str = "") -> ValueError:
    """The error for a kind of scan that is not one circle about an upright axis."""
    return ValueError(
        f"{section.place(key)} is {section.text(key)[:40]!r}, so this is {kind}, which cannot be "
        "read. " + (remedy or "Reconstruct it with the scanner's own program.")
    )


def check_upright(section: Section, key: str, notes: list[str]) -> None:
    """Refuse an axis that leans far towards the source, and note one that leans a little."""
    if abs(tilt := section.number(key, 0)) > _STEEPEST:
        raise unsupported(section, key, "a scan about a tilted axis (laminography)")
    if tilt:
        notes.append(f"The axis's tilt towards the source ({key}, {tilt:g}°) is ignored.")


def find_series(
    folders: Sequence[Path], prefixes: Sequence[str], digits: int, count: int
) -> Series:
    """The images under the first of these names that has any, in the first such folder."""
    width = digits if len(str(count + 1)) <= digits else None  # Longer numbers outgrow the padding.
    tried = (series_named(folder, prefix, width) for folder in folders for prefix in prefixes)
    return next((series for series in tried if series.files), Series(prefixes[0], []))


def views_of(
    path: Path,
    series: Series,
    shape: tuple[int, int, int],
    notes: list[str],
    first: int = 1,
    may_lack_last: bool = False,
) -> Images:
    """The images of the views that a metadata file states, checked against it.

    Args:
        path: the metadata file.
        shape: the views, rows and columns that it states.
        notes: gains a sentence if there is one image more or less.
        first: the number that the scanner gives to its first image.
        may_lack_last: whether the scanner may write one image less than it states.
    """
    count, paths = shape[0], series.paths
    if not paths:
        return AbsentImages(
            shape,
            f"{path} describes {count} views, but there is no TIFF named {series.name!r} and a "
            "number beside it. Copy the images into its folder.",
        )
    series.check_numbering(step=1)
    if series.files[0][0] > first:
        raise FileNotFoundError(
            f"Image {first} is missing from {paths[0].parent}: the first is {paths[0].name}. Copy "
            "the scan again."
        )
    if len(paths) < count - may_lack_last:
        raise FileNotFoundError(
            f"{path} states {count} views, but there are {len(paths)} images: those after "
            f"{paths[-1].name} are missing. Copy the scan again."
        )
    if len(paths) > count + 1:
        raise ValueError(
            f"{path} states {count} views, but there are {len(paths)} images, up to "
            f"{paths[-1].name}. Move those of other scans out of the folder."
        )
    if len(paths) != count:
        unused = "image" if len(paths) > count else "angle"
        notes.append(
            f"There are {len(paths)} images for {count} stated views: the last {unused} is unused."
        )
    images = TiffImages(paths[:count])
    if images.shape[1:] != shape[1:]:
        raise ValueError(
            f"{paths[0]} must have the {shape[1]} rows and {shape[2]} columns that {path.name} "
            f"states; it has {images.shape[1]} and {images.shape[2]}. Use the images as the "
            "scanner wrote them, and bin or crop as you read."
        )
    return images


def check_rows(table: Path, rows: int, count: int) -> None:
    """A table of views may have one row more than there are views, for the end of the turn."""
    if rows not in (count, count + 1):
        raise ValueError(
            f"{table} must have a row for each of the {count} views; it has {rows}. Copy it again, "
            "or move it out of the folder to use equal steps."
        )
