"""What both kinds of geometry are: plain mutable records of a volume's grid and a scanner."""

from typing import Any, ClassVar, TypeVar

import numpy as np
import torch

from .._compat.torch_internals import values_of
from ..errors import check_version, suggestion

R = TypeVar("R", bound="Record")

GRIDS = {"Voxel": 3, "Detector": 2}  # each has a count (n), a step (d) and a size (s)
GRID_FIELDS = {kind + grid: axes for grid, axes in GRIDS.items() for kind in "nds"}
PER_VIEW = {"DSO": 1, "DSD": 1, "COR": 1, "offOrigin": 3, "offDetector": 2, "rotDetector": 3}
VECTORS = ("source", "direction", "centre", "u", "v")
LEARNABLE = ("angles", *PER_VIEW, *VECTORS)


def plain(value: Any) -> Any:
    """A tensor as an array, even if that waits for a GPU. Anything else stays as it is."""
    return values_of(value, wait=True) if isinstance(value, torch.Tensor) else value


def is_set(value: Any) -> bool:
    return value is not None and bool(np.any(plain(value)))


class GridField:
    """A count, step or size. While unset, it reads as what the other two imply."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, geo: Any, value: Any) -> None:
        vars(geo)[self.name] = value

    def __delete__(self, geo: Any) -> None:
        vars(geo).pop(self.name, None)

    def __get__(self, geo: Any, owner: type | None = None) -> Any:
        if geo is None:
            return self
        own = vars(geo).get(self.name)
        others = [stored(geo, kind + self.name[1:]) for kind in "nds" if kind != self.name[0]]
        if is_set(own) or not all(map(is_set, others)):
            return own
        first, second = (np.asarray(plain(other), float) for other in others)
        value = first * second if self.name[0] == "s" else second / first
        if self.name[0] == "n":
            value = np.rint(value).astype(np.int64)
        return np.broadcast_to(value, GRID_FIELDS[self.name])  # read-only: a write would be lost


def stored(geo: Any, name: str) -> Any:
    """A field of any geometry object as the user left it: never derived, and None if absent."""
    if isinstance(getattr(type(geo), name, None), GridField):
        return geo._attributes.get(name)
    return getattr(geo, name, None)


class Record:
    FIELDS: ClassVar[tuple[str, ...]]
    _BY_VECTORS: ClassVar[bool] = False
    _attributes: dict[str, Any]  # the same as vars(self): see below

    nVoxel, dVoxel, sVoxel = GridField(), GridField(), GridField()
    detector: Any = "flat"

    def __init__(self, **fields: Any) -> None:
        self.accuracy: Any = 0.5
        self.filter: Any = None
        for name, axes in GRID_FIELDS.items():
            if name in self.FIELDS:
                setattr(self, name, np.zeros(axes, np.int64 if name[0] == "n" else float))
        for name, value in fields.items():
            if name not in self.FIELDS:
                raise TypeError(
                    f"{type(self).__name__} has no field {name!r} (given as {value!r}); its fields "
                    f"are {', '.join(self.FIELDS)}." + suggestion(name, self.FIELDS)
                )
            setattr(self, name, _as_array(name, value))

    def __repr__(self) -> str:
        with np.printoptions(threshold=12):
            lines = [f"    {name}={getattr(self, name, None)!r},\n" for name in self.FIELDS]
        return f"{type(self).__name__}(\n{''.join(lines)})"

    def __getstate__(self) -> dict[str, Any]:
        """Plain state: NumPy values become lists, which default `torch.load` accepts."""
        fields = {name: _encode(value) for name, value in vars(self).items()}
        return {"version": 1, "fields": fields}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(type(self).__name__, state.get("version"), 1)
        vars(self).update({name: _decode(*value) for name, value in state["fields"].items()})

    def __copy__(self: R) -> R:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


# Up to torch 2.11, Dynamo reads vars(geo)[name] as getattr(geo, name), which for a GridField is
# another value. It leaves the same dictionary alone under a second name.
Record._attributes = vars(Record)["__dict__"]


def by_vectors(geo: Any) -> bool:
    """Whether it is a `VectorGeometry`."""
    return isinstance(geo, Record) and geo._BY_VECTORS


def _as_array(name: str, value: Any) -> Any:
    """Numbers as the arrays that TIGRE scripts do arithmetic on. The rest is judged when used."""
    if name in GRID_FIELDS and isinstance(value, (int, float, np.number)):
        value = [value] * GRID_FIELDS[name]
    if not isinstance(value, (list, tuple)):
        return value
    if not all(isinstance(item, (int, float, np.number)) for item in value):
        return value
    return np.array(value, None if name[0] == "n" else float)


def _encode(value: Any) -> tuple[Any, ...]:
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufU":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return kind, value.ravel().tolist(), value.dtype.str, value.shape
    if type(value) in (list, tuple):
        return type(value).__name__, [_encode(item) for item in value]
    return "object", value


def _decode(kind: str, value: Any, dtype: str = "", shape: tuple[int, ...] = ()) -> Any:
    if kind in ("array", "scalar"):
        array = np.array(value, dtype).reshape(shape)
        return array if kind == "array" else array[()]
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(_decode(*item) for item in value)
    return value
