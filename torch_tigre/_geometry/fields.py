"""Reads single fields as people write them, and checks them."""

import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from .._compat.torch_internals import is_ordinary, transforms_are_active, values_of
from .._core.arrays import refuse_mask
from .._core.constants import as_tensor
from .._core.layout import Layout
from .record import GRID_FIELDS, LEARNABLE

MAX_COUNT = 2**20  # of voxels or pixels along an axis: float32 kernels count them exactly
MAX_VIEWS = 2**22  # of one scan
MAX_ROWS = 2**24  # views in all the scans of a batch. Their tables then take about 8 GB.
MIN_ACCURACY = 0.01

_AXES = {3: "(z, y, x)", 2: "(v, u)"}
Fields = Mapping[str, np.ndarray]  # those that are set


def tensors(value: Any) -> list[torch.Tensor]:
    """The tensors in a field, which may be a nested list."""
    if isinstance(value, torch.Tensor):
        return [value]
    if not isinstance(value, (list, tuple)) or set(map(type, value)) <= {int, float, np.float64}:
        return []
    return list(itertools.chain.from_iterable(map(tensors, value)))


def needs_gradient(value: Any) -> bool:
    return any(tensor.requires_grad for tensor in tensors(value))


def has_derivative(tensor: torch.Tensor) -> bool:
    """Whether a derivative, in either mode, may now be taken through it."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return transforms_are_active() and (
        not is_ordinary(tensor) or forward_ad.unpack_dual(tensor).tangent is not None
    )


def is_live(value: Any) -> bool:
    """Whether a field must stay a tensor: reading its numbers would wait, or lose a derivative."""
    if not isinstance(value, torch.Tensor):
        return any(map(is_live, tensors(value)))
    return (
        value.requires_grad or not value.is_cpu or not is_ordinary(value) or has_derivative(value)
    )


def device_of(values: Any) -> torch.device:
    """Where some fields are computed together: on a GPU if any is there."""
    for tensor in tensors(values):
        if not tensor.is_cpu:
            return tensor.device
    return torch.device("cpu")


def joined(name: str, value: Any, device: torch.device) -> torch.Tensor:
    """A field as one tensor on a device, with its graph. It may be the field itself."""
    if isinstance(value, torch.Tensor):
        if value.is_complex() or value.dtype == torch.bool:
            raise TypeError(f"{name} must be a real number or an array of them; got {value.dtype}.")
        return value if value.device == device else as_tensor(value, device, value.dtype)
    if tensors(value):
        return torch.stack([joined(name, item, device).double() for item in value])
    return as_tensor(numbers(name, value).copy(), device)


def check_size(name: str, value: Any) -> None:
    """Refuse too many views before any time or memory is spent on them."""
    shape = getattr(
        value, "shape", (len(value),) if isinstance(value, (list, tuple, range)) else ()
    )
    if max(shape, default=0) > MAX_VIEWS or math.prod(shape) > 16 * MAX_ROWS:
        raise ValueError(
            f"{name} may describe 1 to {MAX_VIEWS} views a scan, and {MAX_ROWS} in a batch; got "
            f"shape {tuple(shape)}. Split the views among several calls, and add the results."
        )


def _without_tensors(name: str, value: Any) -> Any:
    if isinstance(value, (list, tuple)) and not set(map(type, value)) <= {int, float, np.float64}:
        return [_without_tensors(name, item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value.get() if hasattr(value, "__cuda_array_interface__") else value
    array = values_of(value, wait=True)
    if array is None:
        raise NotImplementedError(
            f"{name} must have its values at hand here, so neither vmap nor a tracer can map over "
            "it. Give it as plain numbers."
        )
    moving = value.requires_grad or forward_ad.unpack_dual(value).tangent is not None
    if moving and name not in LEARNABLE:
        raise NotImplementedError(
            f"{name} requires a gradient, and the operators have one only for "
            f"{', '.join(LEARNABLE)}. Pass {name}.detach() to treat it as a constant."
        )
    return array


def numbers(name: str, value: Any) -> np.ndarray:
    """A field as float64, even if that waits for a GPU. It may share the field's memory."""
    plain = _without_tensors(name, value)
    refuse_mask(name, plain, "Leave out the views that it masks, with their data.")
    try:
        array = np.asarray(plain)
    except ValueError:  # rows of different lengths
        array = np.asarray(None)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a real number or an array of them; got {value!r}.")
    return array.astype(np.float64, copy=False)


def by_value(fields: Mapping[str, Any]) -> tuple[Hashable, ...]:
    """Fields as a key for a cache. The functions make one at each call, so most go unconverted."""
    key: list[Hashable] = []
    for name, value in fields.items():
        if type(value) is float:
            key.append((name, value))
            continue
        if not (
            type(value) is np.ndarray and value.dtype.kind in "iuf" and value.size <= MAX_VIEWS
        ):
            check_size(name, value)
            value = numbers(name, value)
        key.append((name, value.tobytes(), value.dtype, value.shape))
    return tuple(key)


def from_value(key: tuple[Any, ...]) -> dict[str, np.ndarray]:
    """The fields that such a key was made from, as float64 arrays that nothing can change."""
    return {
        name: numbers(name, np.frombuffer(data, form[0]).reshape(form[1]) if form else data)
        for name, data, *form in key
    }


def counts(name: str, value: Any) -> tuple[int, ...]:
    """`nVoxel` or `nDetector`, checked."""
    given = _grid_field(name, numbers(name, value))
    whole = np.rint(given)
    if (np.abs(given - whole) > 1e-6 * whole).any() or whole.max() > MAX_COUNT:
        raise ValueError(
            f"{name} must hold whole numbers of at most {MAX_COUNT}; got {given.tolist()}."
        )
    return tuple(int(count) for count in whole)


def require(name: str, rule: str, value: np.ndarray, holds: Any, hint: str = "") -> None:
    """Raise unless the rule `holds` everywhere. That has the leading axes of `value`."""
    if np.all(holds):
        return
    if value.size <= 6 or not np.ndim(holds):
        raise ValueError(f"{name} must {rule}; got {value.squeeze().tolist()}.{hint}")
    first = tuple(np.argwhere(~holds)[0].tolist())
    place = first[0] if len(first) == 1 else first
    found = value[first].squeeze().tolist()
    raise ValueError(f"{name} must {rule}; got {found} at index {place}.{hint}")


def accuracy(fields: Fields) -> float:
    value = fields.get("accuracy", np.zeros(()))
    if not value.any():
        return 0.5
    if value.size != 1 or not MIN_ACCURACY <= value.item() < math.inf:
        raise ValueError(
            f"accuracy must be one number of voxels, at least {MIN_ACCURACY}; got {value.tolist()}."
        )
    return value.item()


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
        found = f"{next(iter(given))}{grid} only" if given else "none of them"
        raise ValueError(
            f"The geometry needs {names[0]}, and {names[1]} or {names[2]}; got {found}."
        )
    count = counts(names[0], given["n"] if "n" in given else given["s"] / given["d"])
    step = given["d"] if "d" in given else given["s"] / count
    if "s" in given and not np.allclose(step * count, given["s"], rtol=1e-5, atol=0):
        raise ValueError(
            f"{names[0]} * {names[1]} must equal {names[2]}; got {list(count)} * {step.tolist()} "
            f"and {given['s'].tolist()}. Correct one of them, or set it to None."
        )
    return count, tuple(step.tolist())


def volume_layout(fields: Fields) -> Layout:
    """The volume's grid, as the layout for a list of rays through it."""
    if "affine" not in fields:
        return Layout("rays", *grid(fields, "Voxel"), (1, 1), accuracy(fields))
    affine = fields["affine"]
    if affine.shape != (4, 4):
        raise ValueError(
            "affine must be one 4 x 4 matrix, from the array's index to the world; got shape "
            f"{affine.shape}. To pose each item of a batch, use moved(matrix=)."
        )
    require("affine", "be finite", affine, np.isfinite(affine).all())
    closed = np.allclose(affine[3], (0, 0, 0, 1), rtol=0, atol=1e-6)
    require("affine", "end in the row (0, 0, 0, 1)", affine, closed, " Is it transposed?")
    size = np.linalg.norm(affine[:3, :3], axis=0)
    solid = size.all() and abs(np.linalg.det(affine[:3, :3] / size)) > 1e-3
    require("affine", "have three axes that are not zero, nor in one plane", affine, solid)
    if not np.any(fields.get("nVoxel", 0)):
        raise ValueError("A geometry with an affine needs nVoxel, the array's shape; got none.")
    shape = counts("nVoxel", fields["nVoxel"])
    for name, implied in ("dVoxel", size), ("sVoxel", size * shape):
        if np.any(fields.get(name, 0)):
            rule = f"be unset, or {implied.tolist()} as the affine has it"
            given = _grid_field(name, fields[name])
            require(name, rule, given, np.isclose(given, implied, rtol=1e-5, atol=0))
    rows = tuple(affine[:3].ravel().tolist())
    return Layout("rays", shape, tuple(size.tolist()), (1, 1), accuracy(fields), affine=rows)
