"""Lets a function of tensors take NumPy and CuPy arrays, and return their kind."""

import importlib.util
import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from .._compat.torch_internals import in_bad_fork, values_of

Array = TypeVar("Array")  # a tensor, a NumPy array or a CuPy array

_FOR_MASKED_DATA = (
    "Replace them, as with .filled(). Or use an iterative method, which leaves masked rays out."
)

_forked: list[bool] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forked.append(True))

_cupy_streams: dict[int, Any] = {}  # torch's allocator refers to them for as long as it lives


def apply(function: Callable[[torch.Tensor], Any], x: Any, gpuids: Any = None) -> Any:
    """`function(x)` for any kind of array. Tensors in the result come back as that kind."""
    if isinstance(x, torch.Tensor):
        return function(x)
    function = torch.no_grad()(function)  # no other kind of array could hold the graph
    if isinstance(x, np.ndarray):
        device = default_device(gpuids)
        return to_numpy(function(from_numpy(x).to(device)))
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(x, cupy.ndarray):
        return _apply_to_cupy(cupy, function, x)
    raise TypeError(
        f"The data must be a torch tensor, a NumPy array or a CuPy array; got {type(x).__name__}. "
        "Convert it with torch.as_tensor."
    )


def on_host(x: torch.Tensor) -> np.ndarray | None:
    """Its values, even if that waits for a GPU. A capture, a tracer and `vmap` leave none."""
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    return values_of(x, wait=True)


def computed_in(x: torch.Tensor) -> torch.dtype:
    """Float32 for all but float64: line integrals and counts overflow float16."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def numpy_type(x: np.ndarray) -> np.dtype:
    """The type that a NumPy array is computed in, by the rule of `computed_in`."""
    return np.dtype(np.float64 if x.dtype.kind == "f" and x.itemsize >= 8 else np.float32)


def as_computed(x: torch.Tensor) -> torch.Tensor:
    return x if x.dtype == computed_in(x) else x.float()


def to_numpy(result: Any) -> Any:
    return _converted(result, lambda t: t.cpu().numpy())


def refuse_mask(name: str, value: Any, remedy: str) -> None:
    """A tensor has no mask, so converting a masked array would use the values that it hides."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(
            f"{name} must have no masked values, as they would be used; got a masked array with "
            f"{np.ma.count_masked(value)}. {remedy}"
        )


def numpy_view(x: np.ndarray) -> torch.Tensor:
    """A CPU tensor, only to be read, that leaves a memory map on its disk where torch allows."""
    refuse_mask("The data", x, _FOR_MASKED_DATA)
    plain = x.dtype.kind in "biuf" and x.dtype.isnative and x.itemsize <= 8 and x.flags.aligned
    if not (plain and x.size and all(s >= 0 and s % x.itemsize == 0 for s in x.strides)):
        return from_numpy(x)
    # Described as writable, since torch warns of any array that is not.
    interface = x.__array_interface__ | {"data": (x.ctypes.data, False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=interface, base=x)))


def from_numpy(x: np.ndarray) -> torch.Tensor:
    """A CPU tensor of the type that `x` is computed in, uncopied where torch allows."""
    refuse_mask("The data", x, _FOR_MASKED_DATA)
    if x.dtype.kind not in "biuf":
        raise TypeError(f"The data must be real numbers; got {x.dtype}. Convert it with astype.")
    x = np.require(x, numpy_type(x), ["C", "A", "W", "E"])
    return torch.from_numpy(x.copy() if min(x.strides, default=0) < 0 else x)


def default_device(gpuids: Any = None) -> torch.device:
    """Where NumPy data is computed: on a GPU if this process can safely use one."""
    ids = requested_gpus(gpuids)
    if ids == [] or _forked or torch.utils.data.get_worker_info() or in_bad_fork():
        return torch.device("cpu")
    if not (
        torch.cuda.is_available() and (sys.modules.get("cupy") or importlib.util.find_spec("cupy"))
    ):
        return torch.device("cpu")
    if ids and ids[0] >= torch.cuda.device_count():
        raise ValueError(
            f"gpuids must name one of this machine's {torch.cuda.device_count()} GPUs, counted "
            f"from 0; got {ids}. Pass gpuids=[] for the CPU."
        )
    return torch.device("cuda", ids[0] if ids else torch.cuda.current_device())


def requested_gpus(gpuids: Any) -> list[int] | None:
    """The listed GPUs, or None for no preference."""
    ids = gpuids._chosen() if hasattr(gpuids, "_chosen") else getattr(gpuids, "devices", gpuids)
    if ids is None:
        return None
    array = np.atleast_1d(ids)
    if array.size and (array.ndim > 1 or array.dtype.kind not in "iu" or array.min() < 0):
        raise ValueError(
            f"gpuids must be a GpuIds, a list of GPU numbers, or [] for the CPU; got {gpuids!r}."
        )
    return array.tolist()


def _converted(result: Any, convert: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(result, tuple):
        return tuple(_converted(part, convert) for part in result)
    return convert(result.detach()) if isinstance(result, torch.Tensor) else result


def _apply_to_cupy(cupy: Any, function: Callable[[torch.Tensor], Any], x: Any) -> Any:
    """Work on CuPy's current stream, so that input and result are in order with its other work."""
    device = x.device.id
    with torch.cuda.device(device):
        theirs = cupy.cuda.get_current_stream(device)
        stream = torch.cuda.default_stream(device)
        if theirs.ptr:
            _cupy_streams[theirs.ptr] = theirs
            stream = torch.cuda.ExternalStream(theirs.ptr, device)
        with torch.cuda.stream(stream):
            backwards = tuple(axis for axis, stride in enumerate(x.strides) if stride < 0)
            forwards = cupy.flip(x, backwards) if backwards else x
            tensor = torch.from_dlpack(forwards.__dlpack__(stream=-1))
            result = function(tensor.flip(backwards) if backwards else tensor)
            return _converted(result, lambda t: cupy.from_dlpack(to_dlpack(t)))
