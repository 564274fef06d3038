"""`Scan`: two grids and a few vectors a view. Immutable, on the host, and known by its value."""

import base64
import dataclasses
import hashlib
import json
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..errors import check_version
from .algebra import Numbers

T = TypeVar("T")
_KEY_LENGTH = 32

_live: "weakref.WeakValueDictionary[str, Scan]" = weakref.WeakValueDictionary()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


class Vectors(NamedTuple):
    """Each is (views, 3), as (x, y, z) from the volume's centre in the user's unit."""

    source: Numbers  # in a parallel beam, the rays' direction
    centre: Numbers  # of the panel
    u: Numbers  # from one column to the next
    v: Numbers  # from one row to the next
    pivot: Numbers  # on the central ray, DSO from the source: it sets FDK's distance weight
    isocentre: Numbers  # on the rotation axis


class Part(NamedTuple):
    """Some of a scan's slices, seen in some rows of some of its views: a block of its matrix."""

    slices: slice
    views: slice
    rows: slice

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(axis.stop - axis.start for axis in self)


# Not `frozen`: torch.compile would try to make tensors of a frozen dataclass's arrays.
@dataclasses.dataclass(eq=False, repr=False)
class Scan:
    """Made by `create`, so that equal scans are one object and share what is derived from them."""

    parallel: bool
    volume_shape: tuple[int, ...]  # (nz, ny, nx)
    voxel_size: tuple[float, ...]  # (z, y, x)
    panel_shape: tuple[int, ...]  # (nv, nu)
    accuracy: float
    curved: bool  # whether the panel is a cylinder about the source. Its vectors are at its middle.
    views: int  # apart from the table, which torch.compile must not look at
    table: np.ndarray  # (views, 6, 3) float64
    key: str  # a digest, which names the scan while it lives
    text: str  # the key, then the whole scan: the form for pickles and for traced graphs
    _derived: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    @staticmethod
    def create(
        parallel: bool,
        volume_shape: tuple[int, ...],
        voxel_size: tuple[float, ...],
        panel_shape: tuple[int, ...],
        accuracy: float,
        table: np.ndarray,
        curved: bool = False,
    ) -> "Scan":
        data = table.astype("<f8").tobytes()
        grids = parallel, tuple(volume_shape), tuple(voxel_size), tuple(panel_shape), accuracy
        header = json.dumps([1, *grids, *[True] * curved])
        key = hashlib.sha256(header.encode() + data).hexdigest()[:_KEY_LENGTH]
        text = f"{key};{header};{base64.b64encode(data).decode()}"
        table = np.frombuffer(data, "<f8").reshape(-1, 6, 3)
        scan = Scan(*grids, curved, len(table), table, key, text)
        with _lock:
            return _live.setdefault(key, scan)

    @staticmethod
    def named(text: str) -> "Scan":
        """The scan with this `text`, or the live one with this `key`."""
        scan = _live.get(text[:_KEY_LENGTH])
        if scan is not None:
            return scan
        if len(text) == _KEY_LENGTH:
            raise RuntimeError(
                "This graph was traced with real tensors, and the Projector it used is gone. "
                "Keep the Projector, or use torch.export, which stores the scan in the graph."
            )
        _, header, data = text.split(";")
        version, *grids = json.loads(header)
        check_version("scan", version, 1)
        parallel, volume_shape, voxel_size, panel_shape, accuracy, *curved = grids
        table = np.frombuffer(base64.b64decode(data), "<f8")
        return Scan.create(
            parallel, volume_shape, voxel_size, panel_shape, accuracy, table, *curved
        )

    @property
    def projection_shape(self) -> tuple[int, ...]:
        return (self.views, *self.panel_shape)

    @property
    def whole(self) -> Part:
        return Part(
            slice(0, self.volume_shape[0]), slice(0, self.views), slice(0, self.panel_shape[0])
        )

    @property
    def vectors(self) -> Vectors:
        return Vectors(*self.table.transpose(1, 0, 2))

    def with_table(self, table: np.ndarray, panel_shape: tuple[int, ...] | None = None) -> "Scan":
        """The same volume, seen from other views."""
        panel_shape = panel_shape or self.panel_shape
        return Scan.create(
            self.parallel,
            self.volume_shape,
            self.voxel_size,
            panel_shape,
            self.accuracy,
            table,
            self.curved,
        )

    def derived(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(self, *arguments)`, computed once. The result must not be changed."""
        key = function, arguments
        if key not in self._derived:
            self._derived.setdefault(key, function(self, *arguments))
        return self._derived[key]
