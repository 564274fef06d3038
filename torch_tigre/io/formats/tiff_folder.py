"""Plain TIFFs with no metadata. Views, flats and darks are told apart by their names."""

import collections
import os
import re
from pathlib import Path

from .. import tiff_pages
from ..description import Description
from ..series import TIFF_SUFFIXES, Series, all_series, files_in, folders_in, is_our_output
from ..stack import Stack
from ..tiffs import TiffImages

# The words in a file's or a folder's name that say what it holds. The first kind to match counts.
_KINDS = {
    "other": "(preview|thumb|thumbnail|rec|recon|reconstruction|slice|volume|sino|sinogram|mask)s?",
    "dark": "(dark|darkfield|darkcurrent|df|di|dc)s?",
    "flat": "(flat|white|bright)(field)?s?|(openbeam|open|ff|ob|io|ref|gain)s?",
}
# The words that may accompany those without naming a sample.
_FILLERS = "(field|beam|current|image|img|frame|tif|tiff)s?|before|after|pre|post|start|end|[0-9]+"
# A series under a quarter as long as the longest holds test shots, and is no scan of its own.
_RIVAL = 4
_FEW = 4  # So many files may be stacks, previews or volumes. More are taken for single frames.


def describe(path: Path) -> Description:
    """The scan in a folder or its subfolders, or the scan to which one TIFF belongs."""
    chosen, folder = (None, path) if path.is_dir() else (path, path.parent)
    folders = [folder, *(inner for inner in folders_in(folder) if not is_our_output(inner))]
    found = [series for place in folders for series in _series_in(place, chosen)]
    if not found:
        raise FileNotFoundError(
            f"{folder} must hold a scan: a scanner's metadata file, an HDF5 file, an RTK geometry "
            "or TIFF images. It has none. Name the folder that the scanner wrote."
        )
    views = _only_scan(found, folder) if chosen is None else _holding(found, chosen)
    views.check_numbering()
    counts = Stack(_images([views]))
    others = _without_other_scans(
        [series for series in found if series is not views], views, folder
    )
    notes, fields, used = [f"The views are {_span(views)}."], {}, [views]
    for kind in ("flat", "dark"):
        own = [series for series in others if _kind(series, folder, views) == kind]
        if own := own or _in_parent(folder, kind):
            fields[kind], used = _fields(own, counts), used + own
            notes.append(f"The {kind}s are {' and '.join(map(_span, own))}.")
    if unused := [series for series in found if series not in used]:
        more = f", and {len(unused) - 3} more" if len(unused) > 3 else ""
        notes.append(f"These images are not used: {', '.join(map(_span, unused[:3]))}{more}.")
    return Description(
        format="TIFF",
        path=views.paths[0] if len(views.files) == 1 else folder,
        geo=None,
        angles=None,
        counts=counts,
        flats=fields.get("flat"),
        darks=fields.get("dark"),
        notes=tuple(notes),
    )


def _series_in(folder: Path, chosen: Path | None = None) -> list[Series]:
    """The series in one folder, without the volumes that we wrote, unless the user named one."""
    paths = set(files_in(folder, TIFF_SUFFIXES))
    if chosen is not None and chosen.parent == folder:
        paths.add(chosen)  # It may be hidden.
    return [s for s in all_series(sorted(paths)) if chosen in s.paths or not _is_output(s)]


def _is_output(series: Series) -> bool:
    """Some cameras also write a .json file beside each image, but their series are long."""
    return len(series.files) <= _FEW and all(map(is_our_output, series.paths))


def _holding(found: list[Series], chosen: Path) -> Series:
    """The series of a file that the user named. A file of many pages is a scan by itself."""
    if len(tiff_pages.all_pages(chosen)) > 1:
        return Series(chosen.stem, [(0, chosen)])
    return next(series for series in found if chosen in series.paths)


def _only_scan(found: list[Series], folder: Path) -> Series:
    """The longest series that is not named as something else. A second such is an error."""
    lengths = {series: _length(series, folder) for series in found}
    found = sorted(found, key=lambda series: -lengths[series])
    longest = lengths[found[0]]
    long = [series for series in found if _RIVAL * lengths[series] >= longest]
    unnamed = [series for series in found if _kind(series, folder) is None]
    # A sample may itself be called "white oak", so a series that is named as flats can be views.
    views = next((s for s in unnamed if s in long or lengths[s] > _FEW), found[0])
    for rival in unnamed:
        length = lengths[rival]
        if rival is not views and length > 2 and _RIVAL * length >= lengths[views]:
            raise ValueError(
                f"{folder} must hold one scan; it has {_span(views)}, and also {_span(rival)}. "
                "Name one image of the scan that you want."
            )
    return views


def _length(series: Series, folder: Path) -> int:
    """The frames of a series, taking all its files to have as many pages as the first."""
    if len(series.files) > _FEW or _kind(series, folder) is not None:
        return len(series.files)
    try:
        return len(series.files) * len(tiff_pages.all_pages(series.paths[0]))
    except ValueError:  # A colour preview is no fault. If these are the views, that is found later.
        return len(series.files)


def _words(name: str) -> list[str]:
    """The words and numbers in a name such as "oakFlat_01", in lower case."""
    return re.findall(r"[^\W\d_]+|[0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _label(series: Series, folder: Path) -> list[str]:
    """The words in the name of a series' first file, and of its subfolder."""
    return _words(str(series.paths[0].relative_to(folder).with_suffix("")))


def _kind_of(words: list[str]) -> str | None:
    kinds = (kind for kind in _KINDS if any(re.fullmatch(_KINDS[kind], word) for word in words))
    return next(kinds, None)


def _kind(series: Series, folder: Path, views: Series | None = None) -> str | None:
    """What a series' name says that it holds, apart from the words that the views have too."""
    words = collections.Counter(_label(series, folder))
    return _kind_of(list(words - collections.Counter(_label(views, folder) if views else ())))


def _without_other_scans(others: list[Series], views: Series, folder: Path) -> list[Series]:
    """Leave out the flats and darks whose names begin as another scan's does."""
    scans = [views, *(series for series in others if _kind(series, folder, views) is None)]
    names = [_words(str(s.paths[0].parent.relative_to(folder) / s.name)) for s in scans]

    def is_own(series: Series) -> bool:
        label = _label(series, folder)
        owners = [name for name in names if name and label[: len(name)] == name]
        return not owners or max(owners, key=len) == names[0]

    return [series for series in others if is_own(series)]


def _in_parent(folder: Path, kind: str) -> list[Series]:
    """The flats or darks beside the views' folder, unless they are named for another sample."""
    folder = Path(os.path.abspath(folder))
    if not os.access(folder.parent, os.R_OK):
        return []

    def is_ours(name: str) -> bool:
        words, own = _words(name), _words(folder.name)
        if words[: len(own)] == own:
            words = words[len(own) :]
        known = f"{_KINDS[kind]}|{_FILLERS}"
        return _kind_of(words) == kind and all(re.fullmatch(known, word) for word in words)

    found = [series for series in _series_in(folder.parent) if is_ours(series.paths[0].stem)]
    beside = [other for other in folders_in(folder.parent) if is_ours(other.name)]
    return found + [series for other in beside if other != folder for series in _series_in(other)]


def _images(found: list[Series]) -> TiffImages:
    """All the frames of these series. Every file is opened only if the first has several pages."""
    frames: list[tuple[Path, tiff_pages.Page | None]] = []
    for series in found:
        if len(tiff_pages.all_pages(series.paths[0])) > 1:
            frames += [(path, page) for path in series.paths for page in tiff_pages.all_pages(path)]
        else:
            frames += [(path, None) for path in series.paths]
    return TiffImages([path for path, _ in frames], [page for _, page in frames])


def _fields(found: list[Series], counts: Stack) -> Stack:
    """The flats or the darks, which must fit the views."""
    fields = Stack(_images(found))
    if fields.shape[1:] != counts.shape[1:]:
        raise ValueError(
            f"{found[0].paths[0]} is named as a flat or a dark, so it must have the views' "
            f"{counts.shape[1]} × {counts.shape[2]} pixels; it has {fields.shape[1]} × "
            f"{fields.shape[2]}. Move it away, or rename it."
        )
    return fields


def _span(series: Series) -> str:
    """A series in words, such as "flats/a_01.tif to a_20.tif"."""
    first, last = series.paths[0], series.paths[-1]
    return os.path.join(first.parent.name, first.name) + f" to {last.name}" * (first != last)
