"""Lists a folder's files, and sorts its TIFFs into numbered series."""

import collections
import dataclasses
import itertools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

TIFF_SUFFIXES = ".tif", ".tiff"
_NUMBER = re.compile("[0-9]+")


def files_in(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """The files that are not hidden, in order of name. Suffixes match in any letter case."""
    with os.scandir(folder) as entries:
        names = sorted(e.name for e in entries if not e.name.startswith(".") and not e.is_dir())
    paths = (folder / name for name in names)
    return [path for path in paths if suffixes is None or path.suffix.lower() in suffixes]


def folders_in(folder: Path) -> list[Path]:
    """The subfolders that are not hidden and that may be read, in order of name."""
    with os.scandir(folder) as entries:
        names = sorted(e.name for e in entries if not e.name.startswith(".") and e.is_dir())
    return [folder / name for name in names if os.access(folder / name, os.R_OK | os.X_OK)]


def beside(path: Path, suffix: str) -> Path | None:
    """The file of the same name with another suffix, in any letter case."""
    others = files_in(path.parent, [suffix])
    return next((other for other in others if other.stem.lower() == path.stem.lower()), None)


def is_our_output(path: Path) -> bool:
    """Whether `torch-tigre recon` wrote this: it records its settings beside each volume."""
    return os.path.isfile(f"{path}.json")


@dataclasses.dataclass(eq=False)
class Series:
    """Files whose names differ in a number.

    Attributes:
        name: what their names begin with, before that number.
        files: each with its number, in order.
    """

    name: str
    files: list[tuple[int, Path]]

    @property
    def paths(self) -> list[Path]:
        return [path for _, path in self.files]

    def check_numbering(self, step: int | None = None) -> None:
        """Refuse a number that is repeated or missing. By default the step is the smallest one."""
        pairs = list(itertools.pairwise(self.files))
        step = step or min((b - a for (a, _), (b, _) in pairs), default=1)
        for (number, path), (following, other) in pairs:
            if following == number:
                raise ValueError(
                    f"Each image must have its own number; {path} and {other.name} both have "
                    f"{number}. Move one of them out of the folder."
                )
        for (number, path), (following, other) in pairs:
            if following != number + step:
                raise FileNotFoundError(
                    f"Image {number + step} is missing from {path.parent}: {path.name} is followed "
                    f"by {other.name}. Copy the scan again."
                )


def series_named(folder: Path, prefix: str, digits: int | None = None) -> Series:
    """The TIFFs whose names are `prefix` and a number, with or without leading zeros.

    If some numbers are padded to so many `digits`, only those of that width count. That tells
    image 1 of "part1" (part10001.tif) from image 1 of "part10" (part100001.tif).
    """
    pattern = re.compile(re.escape(prefix) + " *([0-9]+)", re.IGNORECASE)
    matches = ((pattern.fullmatch(path.stem), path) for path in files_in(folder, TIFF_SUFFIXES))
    found = [(match[1], path) for match, path in matches if match]
    if any(len(text) == digits and text.startswith("0") for text, _ in found):
        found = [(text, path) for text, path in found if len(text) == digits]
    return Series(prefix, sorted((int(text), path) for text, path in found))


def all_series(paths: Iterable[Path]) -> list[Series]:
    """The series that the files of one folder form. A file with no number is one by itself."""
    alike = collections.defaultdict(list)
    for path in paths:
        alike[_NUMBER.sub("/", path.stem.lower())].append(path)
    return [series for group in alike.values() for series in _split(group)]


def _split(paths: list[Path]) -> list[Series]:
    """Of names that differ only in their numbers, the number that varies most counts the images.

    If it tells all the files apart, the others are angles or times. Otherwise they name scans.
    """
    numbers = [[int(text) for text in _NUMBER.findall(path.stem)] for path in paths]
    if not numbers[0]:
        return [Series(path.stem, [(0, path)]) for path in paths]
    variety = [len(set(column)) for column in zip(*numbers, strict=True)]
    counter = variety.index(max(variety))
    groups = collections.defaultdict(list)
    for path, own in zip(paths, numbers, strict=True):
        scan = () if variety[counter] == len(paths) else (*own[:counter], *own[counter + 1 :])
        groups[scan].append((own[counter], path))
    return [Series(_before(files[0][1], counter), sorted(files)) for files in groups.values()]


def _before(path: Path, counter: int) -> str:
    """A file's name up to one of its numbers."""
    return path.stem[: list(_NUMBER.finditer(path.stem))[counter].start()]
