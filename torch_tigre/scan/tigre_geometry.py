"""`Geometry`: a plain mutable record with TIGRE's attribute names."""

from typing import Any

import numpy as np
import torch

from ..errors import check_version, suggestion

GRIDS = {"Voxel": 3, "Detector": 2}  # each has a count (n), a step (d) and a size (s)
PER_VIEW = {"DSO": 1, "DSD": 1, "COR": 1, "offOrigin": 3, "offDetector": 2, "rotDetector": 3}
GRID_FIELDS = {kind + grid: axes for grid, axes in GRIDS.items() for kind in "nds"}
FIELDS = ("mode", *GRID_FIELDS, *PER_VIEW, "accuracy", "filter")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, torch.Tensor) else value


def _is_set(value: Any) -> bool:
    return value is not None and bool(np.any(_plain(value)))


class _GridField:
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
        if _is_set(own) or not all(map(_is_set, others)):
            return own
        first, second = (np.asarray(_plain(other), float) for other in others)
        value = first * second if self.name[0] == "s" else second / first
        if self.name[0] == "n":
            value = np.rint(value).astype(np.int64)
        return np.broadcast_to(value, GRID_FIELDS[self.name])  # read-only: a write would be lost


def stored(geo: Any, name: str) -> Any:
    """A field of any geometry object as the user left it: never derived, and None if absent."""
    if isinstance(getattr(type(geo), name, None), _GridField):
        return vars(geo).get(name)
    return getattr(geo, name, None)


class Geometry:
    """A scanner and a volume, in TIGRE's terms. See docs/conventions.md.

    Give the fields as keywords, or assign them later. Operators read them afresh at each call.

    Args:
        mode: "cone" (the default, which covers fan beams) or "parallel".
        DSO, DSD: distances from the source to the rotation axis and to the panel. Cone beams only.
        nVoxel, dVoxel, sVoxel: the volume's count, step and size, as (z, y, x). Any two suffice.
        nDetector, dDetector, sDetector: likewise for the panel, as (v, u).
        offOrigin: the volume's offset, as (z, y, x).
        offDetector: the panel's offset, as (v, u).
        rotDetector: the panel's roll, pitch and yaw, in radians.
        COR: the sideways shift of source and panel against the rotation axis.
        accuracy: voxels between the samples of the "interpolated" model.
        filter: the default filter of `fdk`.

    `DSO`, `DSD`, `COR`, the offsets and `rotDetector` may be given once, or once a view.
    """

    __module__ = "torch_tigre"

    nVoxel, dVoxel, sVoxel = _GridField(), _GridField(), _GridField()
    nDetector, dDetector, sDetector = _GridField(), _GridField(), _GridField()
    angles: Any = None  # these two are set by `check_geo`, and no operator reads them
    n_proj: int | None = None

    def __init__(self, **fields: Any) -> None:
        self.mode: str | None = None
        self.DSO: Any = None
        self.DSD: Any = None
        self.COR: Any = 0.0
        self.offOrigin: Any = np.zeros(3)
        self.offDetector: Any = np.zeros(2)
        self.rotDetector: Any = np.zeros(3)
        self.accuracy: Any = 0.5
        self.filter: Any = None
        for name, axes in GRID_FIELDS.items():
            setattr(self, name, np.zeros(axes, np.int64 if name[0] == "n" else float))
        for name, value in fields.items():
            if name not in FIELDS:
                raise TypeError(
                    f"Geometry has no field {name!r} (given as {value!r}); its fields are "
                    f"{', '.join(FIELDS)}." + suggestion(name, FIELDS)
                )
            setattr(self, name, _as_array(name, value))

    def check_geo(self, angles: Any, verbose: bool = False) -> None:
        """Check this geometry and, as TIGRE does, write it out for these angles.

        It sets `n_proj` and `angles` (views, 3), and repeats each per-view field for every view.
        The operators do not need it.
        """
        from .reading import read_scan, tigre_fields

        views, fields = read_scan(self, angles).views, tigre_fields(self)
        for name, width in PER_VIEW.items():
            value, own = fields[name], _plain(stored(self, name))
            if width == 1 and own is not None:  # a parallel beam keeps its unused distances
                value = np.ravel(own)
            shape = (views,) if width == 1 else (views, width)
            setattr(self, name, np.broadcast_to(value, shape).astype(float))
        given = np.reshape(_plain(angles), (views, -1))
        self.angles = np.pad(given, ((0, 0), (0, 3 - given.shape[1])))
        self.mode, self.n_proj, self.accuracy = fields["mode"], views, fields["accuracy"]
        if verbose:
            print(self)

    def to_tigre(self) -> Any:
        """This geometry as a `tigre.utilities.geometry.Geometry`, for a real TIGRE's functions."""
        from tigre.utilities.geometry import Geometry as TigreGeometry

        from .reading import tigre_fields

        geo = TigreGeometry()
        vars(geo).update(tigre_fields(self))
        return geo

    def __repr__(self) -> str:
        with np.printoptions(threshold=12):
            lines = [f"    {name}={getattr(self, name, None)!r},\n" for name in FIELDS]
        return f"{type(self).__name__}(\n{''.join(lines)})"

    def __getstate__(self) -> dict[str, Any]:
        """Plain state: NumPy values become lists, which default `torch.load` accepts."""
        fields = {name: _encode(value) for name, value in vars(self).items()}
        return {"version": 1, "fields": fields}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("Geometry", state.get("version"), 1)
        vars(self).update({name: _decode(*value) for name, value in state["fields"].items()})

    def __copy__(self) -> "Geometry":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def _as_array(name: str, value: Any) -> Any:
    """Numbers as the arrays that TIGRE scripts do arithmetic on. The rest is judged when used."""
    if name in GRID_FIELDS and isinstance(value, int | float | np.number):
        value = [value] * GRID_FIELDS[name]
    if not isinstance(value, list | tuple):
        return value
    if not all(isinstance(item, int | float | np.number) for item in value):
        return value
    return np.array(value, None if name[0] == "n" else float)


def _encode(value: Any) -> tuple[Any, ...]:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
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


torch.serialization.add_safe_globals([Geometry])
