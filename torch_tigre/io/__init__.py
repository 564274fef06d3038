"""Reads scanners' files, and writes volumes. See docs/measured.md.

It needs the `io` extra. Each format's library is imported when that format is first used.
"""

from .reading import read
from .scan import MeasuredScan
from .writing import write

__all__ = ["MeasuredScan", "read", "write"]
