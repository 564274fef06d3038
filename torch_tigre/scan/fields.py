"""Reads single fields as people write them, and checks them."""

import math
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from .algebra import listed
from .record import GRID_FIELDS
from .tigre_geometry import PER_VIEW
from .vector_geometry import VECTORS

MAX_COUNT = 2**20  # of voxels or pixels along an axis: float32 kernels count them exactly
MAX_VIEWS = 2**22
MIN_ACCURACY = 0.01
LEARNABLE = ("angles", *PER_VIEW, *VECTORS)

_AXES = {3: "(z, y, x)", 2: "(v, u)"}
Fields = dict[str, np.ndarray]  # those that are set


def tensors(value: Any) -> list[torch.Tensor]:
    """Those in a field, which may be a list."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def needs_gradient(value: Any) -> bool:
    return any(tensor.requires_grad for tensor in tensors(value))


def as_tensor(value: Any) -> torch.Tensor:
    """A checked field as a new float64 tensor on the CPU, with its graph."""
    if isinstance(value, list | tuple) and tensors(value):
        return torch.stack([as_tensor(item) for item in value])
    if isinstance(value, torch.Tensor):
        return value.to("cpu", torch.float64, copy=True)
    return torch.tensor(np.array(numbers("value", value)), device="cpu")


def _without_tensors(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_tensors(name, item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value.get() if hasattr(value, "__cuda_array_interface__") else value
    if value.requires_grad and name not in LEARNABLE:
        raise NotImplementedError(
            f"{name} requires a gradient, and the operators have one only for "
            f"{', '.join(LEARNABLE)}. Pass {name}.detach() to treat it as a constant."
        )
    if forward_ad.unpack_dual(value).tangent is not None:
        raise NotImplementedError(
            f"{name} has a forward-mode tangent, and the geometry has reverse-mode derivatives "
            "only. Use backward, grad or jacrev."
        )
    if torch._C._functorch.is_batchedtensor(value):
        raise NotImplementedError(
            f"vmap cannot map over {name}: a batch shares one geometry. Loop over the geometries."
        )
    return listed(value)


def numbers(name: str, value: Any) -> np.ndarray:
    plain = _without_tensors(name, value)
    try:
        array = np.asarray(plain)
    except ValueError:  # rows of different lengths
        array = np.asarray(None)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a real number or an array of them; got {value!r}.")
    return array.astype(np.float64, copy=False)


def counts(name: str, value: Any) -> tuple[int, ...]:
    """`nVoxel` or `nDetector`, checked."""
    given = _grid_field(name, numbers(name, value))
    whole = np.rint(given)
    if (np.abs(given - whole) > 1e-6 * whole).any() or whole.max() > MAX_COUNT:
        raise ValueError(
            f"{name} must hold whole numbers of at most {MAX_COUNT}; got {given.tolist()}."
        )
    return tuple(int(count) for count in whole)


def require(name: str, rule: str, value: np.ndarray, holds: np.ndarray) -> None:
    if holds.all():
        return
    if value.size <= 6:
        raise ValueError(f"{name} must {rule}; got {value.tolist()}.")
    first = np.argwhere(~holds)[0, 0]
    raise ValueError(f"{name} must {rule}; got {value[first].tolist()} at index {first}.")


def accuracy(fields: Fields) -> float:
    value = fields.get("accuracy", np.zeros(()))
    if not value.any():
        return 0.5
    if value.size != 1 or not MIN_ACCURACY <= value.item() < math.inf:
        raise ValueError(
            f"accuracy must be one number of voxels, at least {MIN_ACCURACY}; got {value.tolist()}."
        )
    return value.item()


def euler_angles(angles: np.ndarray) -> np.ndarray:
    """As (views, 3)."""
    given = angles.shape
    angles = angles.reshape(-1, 1) if angles.ndim < 2 else angles
    if angles.ndim > 2 or angles.shape[1] not in (1, 3) or not 0 < len(angles) <= MAX_VIEWS:
        raise ValueError(
            f"angles must have shape (views,) or (views, 3), with 1 to {MAX_VIEWS} views; "
            f"got {given}." + (" Transpose it." if len(given) == 2 and given[0] in (1, 3) else "")
        )
    require("angles", "be finite", angles, np.isfinite(angles))
    return angles if angles.shape[1] == 3 else angles * [1.0, 0.0, 0.0]


def per_view(name: str, value: np.ndarray, views: int) -> np.ndarray:
    """As (views,) for a number, and (views, width) for a vector."""
    width, given = PER_VIEW.get(name, 3), value.shape
    require(name, "be finite", value, np.isfinite(value))
    if name == "offDetector" and value.shape[-1:] == (3,) and value.shape != (2, views):
        require(name, "be (v, u), or (v, u, 0)", value, value[..., 2] == 0)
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
    require(name, "be positive and finite", value, (value > 0) & np.isfinite(value))
    return np.broadcast_to(value.reshape(-1), axes)


def grid(fields: Fields, grid: str) -> tuple[tuple[int, ...], tuple[float, ...]]:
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
