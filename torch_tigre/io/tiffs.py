"""`TiffImages`: frames that are stored in TIFF files, one or many to a file."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import tiff_pages
from .images import Images, check_shape
from .tiff_pages import Page


class TiffImages(Images):
    """Uncompressed rows go straight from the file into the result. tifffile decodes the others.

    Only the first file and those that look too small are parsed at once. Any other is checked
    when it is first read, and the place of its pixels is kept.

    Args:
        paths: the file of each frame.
        pages: each frame's page if it is known, or None for the first page of its file.
    """

    def __init__(self, paths: Sequence[Path], pages: Sequence[Page | None] | None = None) -> None:
        self.paths, self._pages = list(paths), list(pages or [None] * len(paths))
        self._first = self._pages[0] = self._pages[0] or tiff_pages.first_page(paths[0])
        self.shape = len(paths), *self._first.shape
        self.dtype = self._first.dtype.newbyteorder("=")
        check_shape(paths[0].parent, *self.shape)
        self._layout = tiff_pages.layout_bytes(paths[0])
        for path, page in zip(self.paths, self._pages, strict=True):
            if page is not None:
                self._check_like_first(path, page)
        self._check_small_files()

    def read(self, frames: np.ndarray, rows: slice, out: np.ndarray) -> None:
        for frame, image in zip(frames.tolist(), out, strict=True) if out.size else ():
            path = self.paths[frame]
            with io.FileIO(path) as file:
                page = self._pages[frame] or self._parse(frame, file)
                if page.pixels_at is None:
                    image[...] = tiff_pages.decoded(path, page)[rows]
                    continue
                file.seek(page.pixels_at + rows.start * image[0].nbytes)
                _fill(image, file, path)
            if not page.dtype.isnative:
                image.byteswap(inplace=True)

    def _parse(self, frame: int, file: io.FileIO | None = None) -> Page:
        """Find and keep a frame's page. Two threads that do so at once store the same value."""
        is_plain = self._first.pixels_at is not None
        if file is not None and is_plain and tiff_pages.has_bytes(file, self._layout):
            page = self._first  # This takes a tenth of the time that parsing does.
        else:
            page = tiff_pages.first_page(self.paths[frame])
            self._check_like_first(self.paths[frame], page)
        self._pages[frame] = page
        return page

    def _check_like_first(self, path: Path, page: Page) -> None:
        if page.shape != self.shape[1:] or page.dtype.newbyteorder("=") != self.dtype:
            raise ValueError(
                f"{path} must have the size and type of {self.paths[0].name}, which has "
                f"{self.shape[1]} × {self.shape[2]} pixels of {self.dtype.name}; it has "
                f"{page.shape[0]} × {page.shape[1]} of {page.dtype.name}. Replace the image that "
                "does not belong to the scan."
            )

    def _check_small_files(self) -> None:
        """Parse the smallest file, and any other that has no room for its pixels."""
        sizes = {k: path.stat().st_size for k, path in enumerate(self.paths) if not self._pages[k]}
        least = 0 if self._first.pixels_at is None else self._first.nbytes
        for rank, frame in enumerate(sorted(sizes, key=sizes.__getitem__)):
            if rank == 0 or sizes[frame] < least:
                self._parse(frame)


def _fill(image: np.ndarray, file: io.FileIO, path: Path) -> None:
    """Read until the image is full, since one call may deliver only a part."""
    rest = image.data.cast("B")
    while len(rest):
        count = file.readinto(rest)
        if not count:
            raise ValueError(f"{path} is truncated: it ends within its pixels. Copy it again.")
        rest = rest[count:]
