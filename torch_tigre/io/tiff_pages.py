"""Asks tifffile where a TIFF's pixels lie, and has it decode those that are compressed."""

import contextlib
import contextvars
import json
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .extra import library
from .images import check_shape

_STRIP_TAGS = 273, 279  # StripOffsets and StripByteCounts
_NEAR = 1 << 14  # bytes. One read of so many costs no more than a second call would.
_is_parsing = contextvars.ContextVar("is_parsing", default=False)

# tifffile logs what is wrong with a file and carries on. Our own error says it in one line.
logging.getLogger("tifffile").addFilter(lambda record: not _is_parsing.get())


class Page(NamedTuple):
    """One image in a TIFF file.

    Attributes:
        shape: (rows, columns).
        dtype: in the file's byte order.
        tags_at: the place in the file of the page's list of tags.
        pixels_at: the place of its pixels, if they are uncompressed and in one piece. Else None.
    """

    shape: tuple[int, int]
    dtype: np.dtype
    tags_at: int
    pixels_at: int | None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def first_page(path: Path) -> Page:
    with _opened(path) as tiff:
        return _page(path, tiff.pages[0])


def all_pages(path: Path) -> list[Page]:
    """Every image in the file but its thumbnails."""
    with _opened(path) as tiff:
        first = _page(path, tiff.pages[0])
        pages = [first, *(_page(path, page) for page in tiff.pages[1:] if not page.is_reduced)]
        stated = _stated_count(tiff, first)
        check_shape(path, max(stated, len(pages)), *first.shape)
        if len(pages) == 1 < stated and first.pixels_at is not None:
            # ImageJ lists only the first page of a stack over 4 GiB. The others follow it.
            _check_end(path, tiff, first.pixels_at + stated * first.nbytes)
            places = range(first.pixels_at, first.pixels_at + stated * first.nbytes, first.nbytes)
            return [first._replace(pixels_at=place) for place in places]
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise ValueError(
                f"{path} is truncated or damaged: its list of pages breaks off after "
                f"{len(pages)}. Copy it again."
            )
        return pages


def decoded(path: Path, page: Page) -> np.ndarray:
    with _opened(path) as tiff:
        tiff.filehandle.seek(page.tags_at)
        found = library("tifffile").TiffPage(tiff, index=0)
        return found.asarray(maxworkers=1).reshape(page.shape)


def layout_bytes(path: Path) -> list[tuple[int, bytes]]:
    """The bytes that settle the first page's size, type and place, each run with its own place.

    Another file that has the same bytes there has the same `Page`, and need not be parsed.
    """
    with _opened(path) as tiff:
        page, sizes = tiff.pages[0], tiff.tiff
        spans = [(0, 2 * sizes.offsetsize)]  # the header
        spans += [(page.offset, sizes.tagnosize + len(page.tags) * sizes.tagsize)]
        spans += [(t.valueoffset, t.valuebytecount) for t in page.tags if t.code in _STRIP_TAGS]
        runs = []
        for place, length in sorted(spans):
            tiff.filehandle.seek(place)
            runs.append((place, tiff.filehandle.read(length)))
        return runs


def has_bytes(file: Any, runs: list[tuple[int, bytes]]) -> bool:
    """Whether an open file has what `layout_bytes` found in another."""
    start, block = 0, b""
    for place, expected in runs:
        if place + len(expected) > start + len(block):
            start = file.seek(place)
            block = file.read(max(_NEAR, len(expected)))
        if not block.startswith(expected, place - start):
            return False
    return True


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The `TiffFile`. A damaged one makes tifffile raise almost anything, so that is renamed."""
    tifffile = library("tifffile")
    if not path.stat().st_size:
        raise ValueError(f"{path} must be a TIFF image; it is empty. Copy it again.")
    token = _is_parsing.set(True)
    try:
        with tifffile.TiffFile(path) as tiff:
            yield tiff
    except Exception as error:
        if isinstance(error, PermissionError) or str(error).startswith(str(path)):
            raise  # It already names the file and the cause.
        raise ValueError(
            f"{path} is truncated, damaged or no TIFF ({type(error).__name__}: {error}). Copy it "
            "again."
        ) from error
    finally:
        _is_parsing.reset(token)


def _page(path: Path, page: Any) -> Page:
    if page.samplesperpixel != 1:
        raise ValueError(
            f"{path} must be a grey image; it has {page.samplesperpixel} samples a pixel, as an "
            "RGB image does. Export the scanner's raw counts."
        )
    if page.dtype is None or page.dtype.kind not in "uif" or page.imagedepth != 1:
        raise ValueError(
            f"{path} must have one integer or real number a pixel; it has {page.dtype} in shape "
            f"{page.shape}. Export the scanner's raw counts."
        )
    shape = int(page.imagelength), int(page.imagewidth)
    check_shape(path, 1, *shape)
    is_plain = page.is_contiguous and page.predictor == 1 and page.fillorder == 1
    dtype = page.dtype.newbyteorder(page.parent.byteorder)
    found = Page(shape, dtype, page.offset, int(page.dataoffsets[0]) if is_plain else None)
    if found.pixels_at is None:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        _check_end(path, page.parent, max(ends))
    else:
        _check_end(path, page.parent, found.pixels_at + found.nbytes)
    return found


def _stated_count(tiff: Any, first: Page) -> int:
    """The number of images that ImageJ or tifffile noted in the file, or else 1."""
    if tiff.is_imagej:
        return int(tiff.imagej_metadata.get("images", 1))
    if (text := tiff.pages[0].shaped_description) and text.startswith("{"):
        return int(math.prod(json.loads(text)["shape"])) // math.prod(first.shape)
    return 1


def _check_end(path: Path, tiff: Any, end: int) -> None:
    if end > tiff.filehandle.size:
        raise ValueError(
            f"{path} is truncated: its pixels need {end} bytes, and it has {tiff.filehandle.size}. "
            "Copy it again."
        )
