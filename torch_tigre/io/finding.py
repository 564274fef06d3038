"""Finds the scan in a folder, and the reader for its format."""

import os

from .description import Description


def describe(path: str | os.PathLike[str]) -> Description:
    raise NotImplementedError
