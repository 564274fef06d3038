"""The pixels of a MetaImage, read with little memory however large the file is."""

import math
import mmap
import os
import tempfile
import threading
import weakref
import zlib
from typing import IO, Any

import numpy as np

from ..images import AbsentImages, Images
from .metaimage_header import Header

_PIECE = 1 << 20  # bytes that are read, and that are inflated, at once
_BEST_RATIO = 1032  # zlib needs at least 2 bits for a run of 258 bytes.


def images_of(header: Header) -> Images:
    """The images that a header describes, or an error if their file is too short for them."""
    if not os.path.isfile(header.data_path):
        return AbsentImages(
            header.shape,
            f"{header.path} keeps its pixels in {header.data_path}, which is missing. Copy it "
            "there.",
        )
    size = header.data_path.stat().st_size
    start = max(size - header.stored_bytes, 0) if header.start == -1 else header.start
    needed = max(header.stored_bytes, _pixel_bytes(header) // _BEST_RATIO)
    if size - start < needed:
        raise _truncated(header, f"has {max(size - start, 0)} bytes of at least {needed}")
    return CompressedImages(header) if header.is_compressed else RawImages(header, start)


class RawImages(Images):
    """Frames that lie one after the other in a file, from byte `start` on."""

    top_row_first = False  # The header's origin and steps say where each row is.

    def __init__(self, header: Header, start: int) -> None:
        self.header, self.start = header, start
        self.shape, self.dtype = header.shape, header.dtype.newbyteorder("=")

    def read(self, frames: np.ndarray, rows: slice, out: np.ndarray) -> None:
        with self.header.data_path.open("rb") as file:
            self._read_from(file, frames, rows, out)

    def _read_from(self, file: IO[bytes], frames: np.ndarray, rows: slice, out: np.ndarray) -> None:
        """Map one frame's rows at a time. That uses no file position, which threads would share."""
        size = os.fstat(file.fileno()).st_size - self.start
        if size < _pixel_bytes(self.header):
            raise _truncated(self.header, f"has {size} bytes of {_pixel_bytes(self.header)}")
        for frame, image in zip(frames.tolist(), out, strict=True) if out.size else ():
            first = self.start + (frame * self.shape[1] + rows.start) * image[0].nbytes
            before = first % mmap.ALLOCATIONGRANULARITY
            with mmap.mmap(
                file.fileno(), before + image.nbytes, access=mmap.ACCESS_READ, offset=first - before
            ) as mapped:
                image[...] = np.ndarray(image.shape, self.header.dtype, mapped, before)


class CompressedImages(RawImages):
    """Frames in one stream of zlib, which cannot be entered in the middle.

    The first read inflates it into a temporary file without a name, which goes when this object
    does. A forked child shares that file, and an unpickled copy makes its own.
    """

    def __init__(self, header: Header) -> None:
        super().__init__(header, 0)
        self._inflated: IO[bytes] | None = None
        # Each process has its own lock, since a fork may copy one while a thread holds it.
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.header,)

    def read(self, frames: np.ndarray, rows: slice, out: np.ndarray) -> None:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._inflated is None:
                file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                close = weakref.finalize(self, file.close)
                try:
                    _inflate(self.header, file)
                except BaseException:
                    close()
                    raise
                self._inflated = file
        self._read_from(self._inflated, frames, rows, out)


def _inflate(header: Header, target: IO[bytes]) -> None:
    """Write the pixels to `target`. It stops as soon as there are more than the header states."""
    stream, missing = zlib.decompressobj(zlib.MAX_WBITS | 32), _pixel_bytes(header)  # or gzip
    with header.data_path.open("rb") as source, open(target.fileno(), "wb", closefd=False) as file:
        source.seek(header.start)
        while not stream.eof and missing >= 0:
            packed = stream.unconsumed_tail or source.read(_PIECE)
            try:
                piece = stream.decompress(packed, _PIECE)
            except zlib.error as error:
                raise ValueError(
                    f"{header.data_path} is damaged: its pixels cannot be inflated ({error}). "
                    "Copy it again."
                ) from error
            if not (packed or piece):
                raise _truncated(header, "ends within them")
            missing -= file.write(piece)
    if missing:
        raise ValueError(
            f"{header.data_path} must inflate to {_pixel_bytes(header)} bytes, as DimSize and "
            f"ElementType have it; it holds {'fewer' if missing > 0 else 'more'}. Correct the "
            "header."
        )


def _pixel_bytes(header: Header) -> int:
    return math.prod(header.shape) * header.dtype.itemsize


def _truncated(header: Header, finding: str) -> ValueError:
    frames, rows, columns = header.shape
    return ValueError(
        f"{header.data_path} is truncated: it must hold {frames} images of {rows} × {columns} "
        f"{header.dtype.name}, and {finding}. Copy it again."
    )
