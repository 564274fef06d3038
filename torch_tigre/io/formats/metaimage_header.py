"""Parses the text header of a MetaImage, which is ITK's .mha or .mhd file."""

import dataclasses
import math
from pathlib import Path

import numpy as np

from ..images import check_shape

SUFFIXES = ".mha", ".mhd"
_LONGEST_HEADER = 1 << 20  # bytes
_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


@dataclasses.dataclass(frozen=True)
class Header:
    """What a MetaImage of three dimensions says of itself.

    Attributes:
        path: the header's file.
        shape: (frames, rows, columns).
        dtype: of a pixel, in the file's byte order.
        origin: (3,), the position of the first pixel's centre.
        steps: (3, 3), whose columns are the steps to the next column, row and frame.
        data_path: the file with the pixels, which for an .mha is `path`.
        start: the byte at which they begin, or -1 if they are the end of that file.
        is_compressed: whether they are one stream of zlib.
        stored_bytes: how many bytes they take in the file, or 0 if that is not stated.
    """

    path: Path
    shape: tuple[int, int, int]
    dtype: np.dtype
    origin: np.ndarray
    steps: np.ndarray
    data_path: Path
    start: int
    is_compressed: bool
    stored_bytes: int


class _Fields:
    """The header's `key = value` lines. Keys match in any case, and some have several names."""

    def __init__(self, path: Path) -> None:
        self.path, self.values = path, dict[str, str]()
        with path.open("rb") as file:
            while "elementdatafile" not in self.values:  # The format makes this the last line.
                line = file.readline(_LONGEST_HEADER)
                if not line or file.tell() >= _LONGEST_HEADER:
                    raise ValueError(
                        f"{path} must begin with a MetaImage header, which ends in a line for "
                        "ElementDataFile; it has none. It is truncated or of another format."
                    )
                key, _, value = line.decode("utf-8-sig", "surrogateescape").partition("=")
                self.values[key.strip().lower()] = value.strip()
            self.end = file.tell()

    def text(self, *keys: str, default: str = "") -> str:
        return next((self.values[k.lower()] for k in keys if k.lower() in self.values), default)

    def error(self, rule: str, *keys: str, remedy: str = "Correct the header.") -> ValueError:
        got = repr(text[:80]) if (text := self.text(*keys)) else "none"
        return ValueError(f"{keys[0]} in {self.path} must {rule}; got {got}. {remedy}")

    def numbers(self, count: int, *keys: str, default: str = "") -> np.ndarray:
        try:
            values = np.array(self.text(*keys, default=default).split(), float)
        except ValueError:
            values = np.empty(0)
        if len(values) != count or not (np.abs(values) < 1e18).all():
            raise self.error(f"be {count} finite number{'s' * (count > 1)}", *keys)
        return values

    def whole_numbers(self, count: int, key: str, default: str = "") -> list[int]:
        values = self.numbers(count, key, default=default)
        if (values % 1).any():
            raise self.error("have no fractions", key)
        return [int(value) for value in values]

    def flag(self, *keys: str, default: str = "False") -> bool:
        text = self.text(*keys, default=default).lower()
        if text not in ("true", "t", "1", "false", "f", "0"):
            raise self.error("be True or False", *keys)
        return text in ("true", "t", "1")


def read_header(path: Path) -> Header:
    """Parse the header alone. Whether the pixels are there is not looked at."""
    fields = _Fields(path)
    _check_supported(fields)
    columns, rows, frames = fields.whole_numbers(3, "DimSize")
    check_shape(path, frames, rows, columns)
    order = ">" if fields.flag("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    dtype = np.dtype(order + _TYPES[fields.text("ElementType").upper()])

    spacing = fields.numbers(3, "ElementSpacing", "ElementSize", default="1 1 1")
    if not spacing[:2].all():
        raise fields.error("give the pixels a size", "ElementSpacing", "ElementSize")
    directions = fields.numbers(
        9, "TransformMatrix", "Rotation", "Orientation", default="1 0 0 0 1 0 0 0 1"
    )

    name, is_compressed = fields.text("ElementDataFile"), fields.flag("CompressedData")
    is_local = name.upper() == "LOCAL"
    (skipped,) = fields.whole_numbers(1, "HeaderSize", "0")
    if skipped < (0 if is_compressed else -1):
        raise fields.error("be a count of bytes, or -1 for uncompressed pixels", "HeaderSize")
    if is_compressed:
        (stored_bytes,) = fields.whole_numbers(1, "CompressedDataSize", "0")
    else:
        stored_bytes = math.prod((frames, rows, columns, dtype.itemsize))
    return Header(
        path=path,
        shape=(frames, rows, columns),
        dtype=dtype,
        origin=fields.numbers(3, "Offset", "Position", "Origin", default="0 0 0"),
        steps=directions.reshape(3, 3).T * spacing,  # The file lists one axis after the other.
        data_path=(path if is_local else path.parent / name).absolute(),
        start=skipped or (fields.end if is_local else 0),
        is_compressed=is_compressed,
        stored_bytes=stored_bytes,
    )


def _check_supported(fields: _Fields) -> None:
    """Refuse the forms of MetaImage that are not one binary stack of grey images."""
    remedy = "Save the projections as one .mha file, as rtkprojections does."
    if fields.whole_numbers(1, "NDims") != [3]:
        raise fields.error("be 3, for columns, rows and views", "NDims", remedy=remedy)
    if fields.whole_numbers(1, "ElementNumberOfChannels", "1") != [1]:
        raise fields.error("be 1", "ElementNumberOfChannels", remedy="Save each channel by itself.")
    if fields.text("ElementType").upper() not in _TYPES:
        raise fields.error(f"be one of {', '.join(_TYPES)}", "ElementType")
    if not fields.flag("BinaryData", default="True"):
        raise fields.error("be True", "BinaryData", remedy=remedy)
    words = fields.text("ElementDataFile").split()
    is_pattern = len(words) > 1 and "%" in words[0] and words[-1].isdigit()
    if not words or words[0] == "LIST" or is_pattern:
        raise fields.error("be LOCAL or the name of one file", "ElementDataFile", remedy=remedy)
