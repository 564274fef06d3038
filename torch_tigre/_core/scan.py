"""`Scan`: a `Layout` and the vectors of its views. It is the only geometry that operators know."""

import base64
import dataclasses
import functools
import hashlib
import json
import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from .._compat import format1
from ..errors import check_version
from .algebra import Number, Numbers, Vec, cos, library, sin
from .constants import as_tensor
from .deriving import Deriving
from .layout import FORMAT, Layout
from .recent import Recent, lock

Views = slice | np.ndarray  # some of a scan's views: a run with a positive step, or their numbers

VIEW = 18  # numbers
CIRCLE_SAMPLES = 720
_KEY_LENGTH = 32


class View(NamedTuple):
    """A view's six vectors, from the volume's centre in the user's unit."""

    source: Vec  # in a parallel beam, the rays' direction
    centre: Vec  # of the panel
    u: Vec  # from one column to the next
    v: Vec  # from one row to the next
    pivot: Vec  # on the central ray, DSO from the source: it sets FDK's distance weight
    isocentre: Vec  # on the rotation axis

    @staticmethod
    def of(numbers: Sequence[Number] | Numbers) -> "View":
        """From 18 numbers, or from an array or a tensor that has them on its last axis."""
        if isinstance(numbers, (np.ndarray, torch.Tensor)):
            numbers = [numbers[..., i] for i in range(VIEW)]
        return View(*(Vec(*numbers[i : i + 3]) for i in range(0, VIEW, 3)))

    @property
    def numbers(self) -> list[Number]:
        return [number for vector in self for number in vector]

    def bend_and_lift(self) -> tuple[Number, Number]:
        """On a curved panel: radians a column, and rows from the source's level to the middle."""
        ray = self.centre - self.source
        lift = ray.dot(self.v) / self.v.dot(self.v)
        return self.u.length() / (ray - self.v * lift).length(), lift

    def along_row(self, columns: Number, curved: bool) -> tuple[Vec, Vec]:
        """The point that many columns from the panel's centre, and `u` there."""
        if not curved:
            return self.centre + self.u * columns, self.u
        bend, lift = self.bend_and_lift()
        radius = self.centre - self.source - self.v * lift
        cosine, sine = cos(columns * bend), sin(columns * bend)
        point = self.centre + radius * (cosine - 1) + self.u * (sine / bend)
        return point, self.u * cosine - radius * (sine * bend)

    def central_ray(self, parallel: bool) -> Vec:
        """Its direction."""
        return (self.source if parallel else self.pivot - self.source).unit()

    def edge_planes(self, layout: Layout, first: Number, end: Number) -> list[tuple[Vec, Number]]:
        """The planes that bound what the view sees, each as a normal and a level.

        A point p is seen if normal · p >= level for all. They pass through the two sides, which are
        `first` and `end` columns from the centre, and then through the first and the last row's
        outer edges. On a curved panel those two count as straight, as they are at its middle.
        """
        edges = []  # each as a point on it, its direction, and the way into the panel
        for column, sign in (first, 1), (end, -1):
            point, u = self.along_row(column, layout.curved)
            edges.append((point, self.v, u * sign))
        middle, u = self.along_row((first + end) / 2, layout.curved)
        for sign in 1, -1:
            edges.append((middle - self.v * (sign * layout.panel_shape[0] / 2), u, self.v * sign))
        planes = []
        for point, along, inward in edges:
            normal = along.cross(self.source if layout.parallel else point - self.source).unit()
            normal = normal * library(normal.x).sign(normal.dot(inward))
            planes.append((normal, normal.dot(point)))
        return planes


class Part(NamedTuple):
    """Some of a scan's slices, seen in some rows of some of its views: a block of its matrix."""

    slices: slice
    views: slice
    rows: slice

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(axis.stop - axis.start for axis in self)


def runs(count: int, length: int, first: int = 0) -> list[slice]:
    """`count` indices from `first` on, in runs of `length`."""
    return [slice(first + k, first + min(k + length, count)) for k in range(0, count, length)]


class Later(Protocol):
    """Vectors on a GPU that are not computed yet: see `Deferred` in _formulas/."""

    shape: tuple[int, ...]
    device: torch.device
    tensors: list[torch.Tensor]

    def tensor(self) -> torch.Tensor: ...


class Scan(Deriving):
    """One scan, or a batch of scans of one layout. It is never changed.

    Attributes:
        vectors: (*batch_shape, views, 18), in the order of `View`. A list of rays has 6 numbers for
            each instead: an origin and a direction in the user's frame. In a fixed scan it is a
            float64 array, which has been checked. Otherwise it is a tensor on any device, which
            goes to the torch operators as an argument, and so has derivatives.
        deferred: what will compute them, if they were given so. Reading `vectors` then runs it.
        tensors: what the scan's derivatives are for: its vectors, or what they are computed from.
        key: a digest that names a fixed scan in a graph, for as long as the scan lives.
    """

    def __init__(self, layout: Layout, vectors: "Numbers | Later", key: str = "") -> None:
        self.layout, self.key, self.is_fixed = layout, key, isinstance(vectors, np.ndarray)
        self.deferred: Any = None
        self.tensors: Sequence[torch.Tensor] = ()
        if self.is_fixed:
            self.vectors = vectors
        elif isinstance(vectors, torch.Tensor):
            self.vectors, self.tensors = vectors, (vectors,)
        else:
            self.deferred, self.tensors = vectors, vectors.tensors
        self.batch_shape, self.views = tuple(vectors.shape[:-2]), vectors.shape[-2]
        self.volume_shape, self.panel_shape = layout.volume_shape, layout.panel_shape
        self.projection_shape = (self.views, *layout.panel_shape)
        self._derived = {}

    @functools.cached_property
    def vectors(self) -> Numbers:
        return self.deferred.tensor()

    @staticmethod
    def fixed(layout: Layout, vectors: np.ndarray) -> "Scan":
        """Equal values give the same object, which shares what is derived from it.

        It takes over `vectors`, which nothing may write to afterwards.
        """
        layout = layout if layout.circle is None else dataclasses.replace(layout, circle=None)
        vectors = np.ascontiguousarray(vectors, "<f8")
        digest = hashlib.sha256(f"{layout.text}{vectors.shape}".encode())
        digest.update(vectors.data)
        key = digest.hexdigest()[:_KEY_LENGTH]
        with lock:
            return _alive.setdefault(key, Scan(layout, vectors, key))

    def kept(self) -> "Scan":
        """This fixed scan, kept alive for a while, for a caller that will soon ask for it again."""
        return _recent.add(self.key, self, self.vectors.size // VIEW)

    @functools.cached_property
    def text(self) -> str:
        """A fixed scan's key, and then all of it: the form for pickles and for traced graphs."""
        header = [FORMAT, dataclasses.astuple(self.layout), self.vectors.shape[:-1]]
        return f"{self.key};{json.dumps(header)};{base64.b64encode(self.vectors.data).decode()}"

    @staticmethod
    def named(text: str) -> "Scan":
        """The fixed scan with this `text`, or the living one with this `key`."""
        key = text[:_KEY_LENGTH]
        if scan := _alive.get(key) or _recent.get(key):
            return scan
        if text == key:
            raise RuntimeError(
                "This graph was traced with real tensors, and the Projector it used is gone. "
                "Keep the Projector, or use torch.export, which stores the scan in the graph."
            )
        _, header, data = text.split(";")
        fields = json.loads(header)
        check_version("scan", fields[0], FORMAT)
        _, layout, shape = format1.scan_header(fields) if fields[0] == 1 else fields
        vectors = np.frombuffer(base64.b64decode(data), "<f8").reshape(*shape, VIEW)
        return _recent.add(key, Scan.fixed(Layout.of(layout), vectors), vectors.size // VIEW)

    @property
    def whole(self) -> Part:
        return Part(
            slice(0, self.volume_shape[0]), slice(0, self.views), slice(0, self.panel_shape[0])
        )

    def with_vectors(self, vectors: Numbers, layout: Layout | None = None) -> "Scan":
        """The same volume in other views. With an array of them, it is fixed."""
        make = Scan.fixed if isinstance(vectors, np.ndarray) else Scan
        return make(layout or self.layout, vectors)

    def subset(self, views: Views) -> "Scan":
        return self.with_vectors(pick(self.vectors, views))


_alive: "weakref.WeakValueDictionary[str, Scan]" = weakref.WeakValueDictionary()
# Scans that only a loaded graph or a tensor's present values describe. A view and its tables take
# about 1 KB, so these come to 64 MB at most, besides the newest.
_recent: Recent[Scan] = Recent(count=32, room=1 << 16)


def pick(rows: Numbers, views: Views) -> Numbers:
    """Some views of (..., views, width)."""
    if isinstance(rows, torch.Tensor) and not isinstance(views, slice):
        return rows.index_select(-2, as_tensor(views, rows.device, torch.int64))
    return rows[..., views, :]


def pick_each(rows: Numbers, views: np.ndarray) -> Numbers:
    """As `pick`, with (..., views) of its own for each scan."""
    if isinstance(rows, torch.Tensor):
        return rows.take_along_dim(as_tensor(views[..., None], rows.device, torch.int64), -2)
    return np.take_along_axis(rows, views[..., None], -2)


@functools.lru_cache(maxsize=32)
def sampled_circle(layout: Layout) -> Scan:
    """A fixed scan of a whole turn, which stands for a layout's `circle` at any angles."""
    assert layout.circle is not None
    angles = np.arange(CIRCLE_SAMPLES) * (2 * math.pi / CIRCLE_SAMPLES)
    first, zero = View.of(layout.circle), Vec(0.0, 0.0, 0.0)

    def turned(vector: Vec, about: Vec) -> Vec:
        (x, y, z), cosine, sine = vector - about, np.cos(angles), np.sin(angles)
        return about + Vec(cosine * x - sine * y, sine * x + cosine * y, z + 0 * angles)

    axis = first.isocentre
    centres = zero if layout.parallel else axis, axis, zero, zero, axis, axis
    return Scan.fixed(layout, np.stack(View(*map(turned, first, centres)).numbers, -1))
