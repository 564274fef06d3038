"""Reads a geometry as people write it, checks it, and turns it into a `Scan`."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from ..errors import one_of, warn
from .core import Scan
from .orbit import view_vectors
from .tigre_geometry import GRID_FIELDS, GRIDS, PER_VIEW, stored

MAX_COUNT = 2**20  # of voxels or pixels along an axis: float32 kernels count them exactly
MAX_VIEWS = 2**22
MIN_ACCURACY = 0.01

_NUMERIC = (*GRID_FIELDS, *PER_VIEW, "accuracy")
_AXES = {3: "(z, y, x)", 2: "(v, u)"}
Fields = dict[str, np.ndarray]  # those that are set


def read_scan(geo: Any, angles: Any) -> Scan:
    """The scan that `geo` describes at this moment. Equal values give the same object."""
    if angles is None:
        raise TypeError("angles must be given, in radians, as (views,) or (views, 3); got None.")
    fields = _fields(geo)
    fields["angles"] = _numbers("angles", angles)
    by_value = tuple((name, value.shape, value.tobytes()) for name, value in fields.items())
    scan, doubts = _build(_mode(geo), by_value)
    for doubt in doubts:
        warn(doubt)
    return scan


def tigre_fields(geo: Any) -> dict[str, Any]:
    """Every field, in the types and shapes that a real TIGRE insists on."""
    fields = _fields(geo)
    result: dict[str, Any] = {"mode": _mode(geo), "filter": stored(geo, "filter")}
    for grid in GRIDS:
        count, step = map(np.array, _grid(fields, grid))
        result |= {"n" + grid: count, "d" + grid: step, "s" + grid: count * step}
    if result["mode"] == "parallel":  # TIGRE's rays start at DSO and end at DSD
        reach = np.linalg.norm(result["sVoxel"]) + np.abs(fields.get("offOrigin", 0)).max()
        fields |= {"DSO": np.array(2 * reach), "DSD": np.array(4 * reach)}
    _require_distances(fields)
    for name, width in PER_VIEW.items():
        value = fields.get(name, np.zeros(width))
        rows = len(value) if value.ndim == 2 or (width == 1 and value.ndim == 1) else 1
        value = _per_view(name, value, rows).copy()
        result[name] = value if rows > 1 else value[0] if width > 1 else float(value[0])
    return result | {"accuracy": _accuracy(fields)}


def counts(name: str, value: Any) -> tuple[int, ...]:
    """`nVoxel` or `nDetector`, checked."""
    given = _grid_field(name, _numbers(name, value))
    whole = np.rint(given)
    if (np.abs(given - whole) > 1e-6 * whole).any() or whole.max() > MAX_COUNT:
        raise ValueError(
            f"{name} must hold whole numbers of at most {MAX_COUNT}; got {given.tolist()}."
        )
    return tuple(int(count) for count in whole)


def _mode(geo: Any) -> str:
    mode = stored(geo, "mode")
    mode = "cone" if mode is None else one_of("geo.mode", mode, ("cone", "parallel", "fan"))
    return "parallel" if mode == "parallel" else "cone"


def _fields(geo: Any) -> Fields:
    values = ((name, stored(geo, name)) for name in _NUMERIC)
    fields = {name: _numbers(name, value) for name, value in values if value is not None}
    if not fields:
        raise TypeError(
            "geo must be a Geometry, or an object with TIGRE's attributes (nVoxel, DSO, ...); "
            f"got {type(geo).__name__}. The geometry comes before the angles."
        )
    return fields


def _without_tensors(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_tensors(name, item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value.get() if hasattr(value, "__cuda_array_interface__") else value
    if value.requires_grad or forward_ad.unpack_dual(value).tangent is not None:
        raise NotImplementedError(
            f"{name} requires a gradient, and the operators have none for the geometry. "
            f"Pass {name}.detach() to treat it as a constant."
        )
    if torch._C._functorch.is_batchedtensor(value):
        raise NotImplementedError(
            f"vmap cannot map over {name}: a batch shares one geometry. Loop over the geometries."
        )
    return value.tolist()


def _numbers(name: str, value: Any) -> np.ndarray:
    plain = _without_tensors(name, value)
    try:
        array = np.asarray(plain)
    except ValueError:  # rows of different lengths
        array = np.asarray(None)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a real number or an array of them; got {value!r}.")
    return array.astype(np.float64, copy=False)


@functools.lru_cache(maxsize=32)
def _build(
    mode: str, by_value: tuple[tuple[str, tuple[int, ...], bytes], ...]
) -> tuple[Scan, list[str]]:
    fields = {name: np.frombuffer(data).reshape(shape) for name, shape, data in by_value}
    angles = _angles(fields["angles"])
    if mode == "cone":
        _require_distances(fields)
    else:
        fields |= {"DSO": np.zeros(()), "DSD": np.zeros(())}
    per_view = {
        name: _per_view(name, fields.get(name, np.zeros(())), len(angles)) for name in PER_VIEW
    }
    volume_shape, voxel_size = _grid(fields, "Voxel")
    panel_shape, pixel_size = _grid(fields, "Detector")
    _require("rotDetector", "leave the panel facing the source (it is in radians)",
             per_view["rotDetector"], _facing(per_view["rotDetector"]))  # fmt: skip
    vectors = view_vectors(mode == "parallel", angles, pixel_size, **per_view)
    scan = Scan.create(
        mode == "parallel", volume_shape, voxel_size, panel_shape, _accuracy(fields), vectors
    )
    doubts = []
    if _look_like_degrees(angles[:, 0]):
        doubts.append(
            f"angles run from {angles[:, 0].min():g} to {angles[:, 0].max():g}, which looks like "
            "degrees. They are read as radians: convert them with numpy.deg2rad."
        )
    if (per_view["DSD"] < per_view["DSO"]).any():
        doubts.append(
            f"DSD ({per_view['DSD'].min():g}) is less than DSO ({per_view['DSO'].max():g}), which "
            "puts the panel before the axis. DSD is measured from the source: are they swapped?"
        )
    return scan, doubts


def _require(name: str, rule: str, value: np.ndarray, holds: np.ndarray) -> None:
    if holds.all():
        return
    if value.size <= 6:
        raise ValueError(f"{name} must {rule}; got {value.tolist()}.")
    first = np.argwhere(~holds)[0, 0]
    raise ValueError(f"{name} must {rule}; got {value[first].tolist()} at index {first}.")


def _require_distances(fields: Fields) -> None:
    for name in ("DSO", "DSD"):
        if name not in fields:
            raise ValueError(f"A cone beam needs {name}, which is unset. Set it, or geo.mode.")
        _require(name, "be positive in a cone beam", fields[name], fields[name] > 0)


def _facing(rotation: np.ndarray) -> np.ndarray:
    return np.abs(np.cos(rotation[:, 1]) * np.cos(rotation[:, 2])) > 1e-6


def _accuracy(fields: Fields) -> float:
    value = fields.get("accuracy", np.zeros(()))
    if not value.any():
        return 0.5
    if value.size != 1 or not MIN_ACCURACY <= value.item() < math.inf:
        raise ValueError(
            f"accuracy must be one number of voxels, at least {MIN_ACCURACY}; got {value.tolist()}."
        )
    return value.item()


def _angles(angles: np.ndarray) -> np.ndarray:
    """As (views, 3)."""
    given = angles.shape
    angles = angles.reshape(-1, 1) if angles.ndim < 2 else angles
    if angles.ndim > 2 or angles.shape[1] not in (1, 3) or not 0 < len(angles) <= MAX_VIEWS:
        raise ValueError(
            f"angles must have shape (views,) or (views, 3), with 1 to {MAX_VIEWS} views; "
            f"got {given}." + (" Transpose it." if len(given) == 2 and given[0] in (1, 3) else "")
        )
    _require("angles", "be finite", angles, np.isfinite(angles))
    return angles if angles.shape[1] == 3 else angles * [1.0, 0.0, 0.0]


def _per_view(name: str, value: np.ndarray, views: int) -> np.ndarray:
    """As (views,) for a number, and (views, width) for a vector."""
    width, given = PER_VIEW[name], value.shape
    _require(name, "be finite", value, np.isfinite(value))
    if name == "offDetector" and value.shape[-1:] == (3,) and value.shape != (2, views):
        _require(name, "be (v, u), or (v, u, 0)", value, value[..., 2] == 0)
        value = value[..., :2]
    if value.size == 1 and not value.any():
        value = np.zeros(width)
    if width == 1 and value.size in (1, views) and value.size == max(value.shape, default=1):
        return np.broadcast_to(value.reshape(-1), views)
    if width > 1 and value.shape in ((width,), (1, width), (views, width)):
        return np.broadcast_to(value, (views, width))
    shapes = f"() or ({views},)" if width == 1 else f"({width},) or ({views}, {width})"
    raise ValueError(
        f"{name} must be given once or for each of the {views} views, with shape {shapes}; "
        f"got shape {given}." + (" Transpose it." if given == (width, views) else "")
    )


def _grid_field(name: str, value: np.ndarray) -> np.ndarray:
    axes = GRID_FIELDS[name]
    if value.size not in (1, axes):
        raise ValueError(
            f"{name} must be one number, or {axes} as {_AXES[axes]}; got {value.tolist()}. "
            "A 2D scan has one slice and one row."
        )
    _require(name, "be positive and finite", value, (value > 0) & np.isfinite(value))
    return np.broadcast_to(value.reshape(-1), axes)


def _grid(fields: Fields, grid: str) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The count and the step, from any two of count, step and size."""
    names = [kind + grid for kind in "nds"]
    given = {n[0]: _grid_field(n, fields[n]) for n in names if n in fields and fields[n].any()}
    if len(given) < 2:
        raise ValueError(
            f"The geometry needs {names[0]}, and {names[1]} or {names[2]}; "
            f"got {' and '.join(kind + grid for kind in given) or 'none of them'} only."
        )
    count = counts(names[0], given["n"] if "n" in given else given["s"] / given["d"])
    step = given["d"] if "d" in given else given["s"] / count
    if "s" in given and not np.allclose(step * count, given["s"], rtol=1e-5, atol=0):
        raise ValueError(
            f"{names[0]} * {names[1]} must equal {names[2]}; got {list(count)} * {step.tolist()} "
            f"and {given['s'].tolist()}. Correct one of them, or set it to None."
        )
    return count, tuple(step.tolist())


def _look_like_degrees(angles: np.ndarray) -> bool:
    """Long scans in radians exist, but their angles are not round, nor their steps ragged."""
    span = np.ptp(angles)
    if span < 4.1 * math.pi:
        return False
    steps = np.diff(np.sort(angles))
    step = np.median(steps)

    def whole(x: Any) -> bool:
        return bool(np.all(np.abs(x - np.rint(x)) < 2e-3))

    if whole(20 * angles):
        return True
    if whole(span / math.pi) or whole((span + step) / math.pi):
        return False
    measured = 150 < span <= 361 and step > 0.09 and np.ptp(steps) > 1e-3 * step
    return whole(span / 5) or whole((span + step) / 5) or bool(measured)
