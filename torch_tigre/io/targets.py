"""`whole_or_nothing`: a file gets its name only when all of it is written."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from ..errors import flag

_NAME_KEPT = 50  # characters. At four bytes each, the partial file's name stays under 255 bytes.


def as_path(path: str | os.PathLike[str]) -> Path:
    """The path of a file to write, with `~` expanded."""
    if not isinstance(path, (str, os.PathLike)) or not os.fspath(path):
        raise ValueError(f"path must name the file to write; got {path!r}.")
    return Path(os.path.expanduser(path))


def check_free(path: Path, overwrite: bool) -> None:
    """Raise unless a file may be written under this name."""
    overwrite = flag("overwrite", overwrite)
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"{path} must be in a folder that exists; there is no folder {path.parent}. Create it."
        )
    if path.is_dir():
        raise IsADirectoryError(f"{path} must name a file; it is a folder. Choose another name.")
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(
            f"{path} exists already. Choose another name, or pass overwrite=True."
        )
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise PermissionError(
            f"{path} must be in a folder that you may write to; {path.parent} is not. Choose "
            "another folder."
        )


@contextlib.contextmanager
def whole_or_nothing(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield a hidden path in the same folder, and rename it to `path` if the block succeeds.

    The block creates that file, whose name ends in `.partial`. After any exception it is removed,
    and an older file at `path` is as it was.
    """
    path = as_path(path).absolute()
    check_free(path, overwrite)
    partial = path.with_name(f".{path.name[:_NAME_KEPT]}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        check_free(path, overwrite)  # Another program may have taken the name in the meantime.
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
