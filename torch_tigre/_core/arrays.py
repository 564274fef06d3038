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

_MANAGED = 13  # kDLCUDAManaged, among the kinds of device of DLPack

_cupy_streams: dict[int, Any] = {}  # torch's allocator refers to them for as long as it lives


def apply(function: Callable[[torch.Tensor], Any], x: Any, gpuids: Any = None) -> Any:
    """`function(x)` for any kind of array. Tensors in the result come back as that kind."""
    if isinstance(x, torch.Tensor):
        return function(x)
    function = torch.no_grad()(function)  # no other kind of array could hold the graph
    x = read_whole(x)
    if isinstance(x, np.ndarray):
        device = default_device(gpuids)
        return to_numpy(function(from_numpy(x).to(device)))
    if is_cupy(x):
        return _apply_to_cupy(sys.modules["cupy"], function, x)
    raise TypeError(
        "The data must be a torch tensor, a NumPy array or a CuPy array, or have a shape and slice "
        f"like one; got {type(x).__name__}. Convert it with torch.as_tensor."
    )


def is_stored(x: Any) -> bool:
    """Whether it is host data that only slices like an array, as those of h5py and zarr do."""
    if isinstance(x, (torch.Tensor, np.ndarray, np.generic)) or is_cupy(x):
        return False
    return isinstance(getattr(x, "shape", None), tuple) and hasattr(x, "__getitem__")


def is_cupy(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))


def read_whole(x: Any) -> Any:
    """Stored data as a NumPy array, and anything else as it is."""
    return np.asanyarray(x[(slice(None),) * len(x.shape)]) if is_stored(x) else x


def as_host_tensor(block: Any) -> torch.Tensor:
    """What slicing host data of any kind gave, only to be read."""
    return block.detach().cpu() if torch.is_tensor(block) else numpy_view(np.asanyarray(block))


def like(target: Any, values: Any) -> Any:
    """A tensor or a NumPy array, as what can be assigned to a slice of `target`."""
    if torch.is_tensor(target):
        return torch.as_tensor(values, device=getattr(values, "device", "cpu"))
    return values.numpy(force=True) if torch.is_tensor(values) else values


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
    """Where NumPy data is computed, if on one device: on a GPU if this process can use one."""
    return default_devices(gpuids)[0]


def default_devices(gpuids: Any = None) -> list[torch.device]:
    ids = requested_gpus(gpuids)
    if ids == [] or _forked or torch.utils.data.get_worker_info() or in_bad_fork():
        return [torch.device("cpu")]
    if not (
        torch.cuda.is_available() and (sys.modules.get("cupy") or importlib.util.find_spec("cupy"))
    ):
        return [torch.device("cpu")]
    if ids and max(ids) >= torch.cuda.device_count():
        raise ValueError(
            f"gpuids must name one of this machine's {torch.cuda.device_count()} GPUs, counted "
            f"from 0, or several; got {ids}. Pass gpuids=[] for the CPU."
        )
    return [torch.device("cuda", index) for index in ids or [torch.cuda.current_device()]]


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
            tensor = _from_cupy(forwards)
            result = function(tensor.flip(backwards) if backwards else tensor)
            return _converted(result, lambda t: cupy.from_dlpack(to_dlpack(t)))


def _from_cupy(x: Any) -> torch.Tensor:
    """Uncopied, and with no stream made to wait."""
    if x.__dlpack_device__()[0] != _MANAGED:
        return torch.from_dlpack(x.__dlpack__(stream=-1))
    # Torch refuses managed memory through DLPack, though its kernels read it like any other.
    interface = x.__cuda_array_interface__ | {"stream": None}
    described = SimpleNamespace(__cuda_array_interface__=interface, base=x)
    return torch.as_tensor(described, device=torch.device("cuda", x.device.id))
