"""Opens HDF5 files, and takes single items from them. No other item is touched."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..extra import library
from ..images import MOST_VIEWS

_LONGEST_TEXT = 4096  # bytes


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The file, open for reading. HDF5's errors within the block come out naming the file."""
    try:
        with library("h5py").File(path, "r") as file:
            yield file
    except (FileNotFoundError, PermissionError):
        raise
    except BlockingIOError as error:
        raise ValueError(
            f"{path} is locked, because another program is writing it. Wait until it is closed."
        ) from error
    except (OSError, KeyError, RuntimeError) as error:
        cause = "truncated" if "truncated" in str(error) else "damaged, or is no HDF5 file"
        raise ValueError(f"{path} is {cause}. Copy it again. HDF5 says: {error}") from error


def group_at(parent: Any, name: str) -> Any:
    """The group, or None if there is something else, nothing or a broken link."""
    found = _item_at(parent, name)
    return found if isinstance(found, library("h5py").Group) else None


def dataset_at(parent: Any, name: str) -> Any:
    """The dataset, or None if there is something else, nothing or a broken link."""
    found = _item_at(parent, name)
    return found if isinstance(found, library("h5py").Dataset) and found.shape is not None else None


def needed_dataset(parent: Any, *names: str) -> Any:
    """The first of these datasets that there is, or None. A broken link to one is an error."""
    for name in names:
        if (found := dataset_at(parent, name)) is not None:
            return found
        check_link(parent, name)
    return None


def _item_at(parent: Any, name: str) -> Any:
    try:
        return parent.get(name)
    except (OSError, RuntimeError):  # The link leads to a file that cannot be opened, or to itself.
        return None


def check_link(parent: Any, name: str, hops: int = 16) -> None:
    """Raise if this path passes through a link whose target cannot be opened."""
    h5py = library("h5py")
    for part in filter(None, name.split("/")):
        if (child := _item_at(parent, part)) is None:
            break
        if not isinstance(parent := child, h5py.Group):
            return
    else:
        return
    link, file = parent.get(part, getlink=True), Path(parent.file.filename)
    if isinstance(link, h5py.ExternalLink):
        with opened(linked_file(file, link.filename)) as target:
            if hops:
                check_link(target, link.path, hops - 1)
        raise missing_item(file, link.filename, link.path)
    if isinstance(link, h5py.SoftLink):
        if hops:
            check_link(parent.file if link.path.startswith("/") else parent, link.path, hops - 1)
        raise missing_item(file, file.name, link.path)


def linked_file(file: Path, name: str) -> Path:
    """The target of a link in `file`, from the places in which HDF5 looks for it."""
    if name == ".":
        return file
    relative = Path(name).name if os.path.isabs(name) else name
    for place in file.parent / name, file.parent / relative, Path(relative):
        if os.path.isfile(place):
            return place.absolute()
    raise missing_file(file, file.parent / name)


def missing_file(file: Path, target: Path) -> FileNotFoundError:
    return FileNotFoundError(f"{file} links to data in {target}, which is missing. Copy it there.")


def missing_item(file: Path, target: str, name: str) -> ValueError:
    return ValueError(
        f"{file} links to {name} in {target}, which has no such data. Copy the scan's files again."
    )


def label(dataset: Any) -> str:
    """How an error names a dataset."""
    return f"{dataset.name} in {dataset.file.filename}"


def as_text(value: Any) -> str:
    """A string, however HDF5 delivers it: as bytes or not, and alone or in an array of one."""
    items = np.ravel(value).tolist()
    text = items[0] if len(items) == 1 else ""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return text.strip() if isinstance(text, str) else ""


def text_at(parent: Any, name: str) -> str:
    """The string in a dataset, or an empty one."""
    dataset = dataset_at(parent, name)
    return "" if dataset is None or dataset.nbytes > _LONGEST_TEXT else as_text(dataset[()])


def numbers_in(dataset: Any) -> np.ndarray | None:
    """A dataset's numbers as float64, or None unless they are a list no longer than a scan."""
    if dataset is None or dataset.dtype.kind not in "buif" or dataset.size > MOST_VIEWS + 1:
        return None
    if sum(length != 1 for length in dataset.shape) > 1:
        return None
    return np.ravel(dataset[()]).astype(float)
