"""Where host data is computed: `compute_on`, `max_memory` and `progress`."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from .._core import arrays

_ALWAYS_FITS = 4 << 20  # bytes for which it is not worth asking the driver
# Torch takes memory for tensors of 1 to 10 MiB in blocks of 20 MiB, and for smaller ones of 2 MiB.
_BLOCKS = 24 << 20
_WORKSPACE = 48 << 20  # the most that a small call takes beyond its share: see docs/performance.md


class Shaped(Protocol):
    """A `Scan`, or the `Recipe` for one."""

    batch_shape: tuple[int, ...]
    volume_shape: tuple[int, ...]
    projection_shape: tuple[int, ...]


class Placement(NamedTuple):
    """The three keywords, checked. Where none is given, there is None in place of one.

    Attributes:
        compute_on: the names of the devices, joined by "+".
    """

    compute_on: str = ""
    max_memory: int | None = None
    progress: bool = False

    def devices(self) -> list[torch.device]:
        """Each with its index, if it is a GPU."""
        return [_existing(name) for name in (self.compute_on or "cpu").split("+")]


def _existing(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cpu":
        return device
    count = torch.cuda.device_count()
    if (device.index or 0) >= count:
        raise ValueError(
            f"compute_on must name the CPU or a GPU, counted from 0, and torch sees {count} "
            f"GPUs; got {name!r}. Leave it out to compute where the data is."
        )
    return torch.device(
        "cuda", torch.cuda.current_device() if device.index is None else device.index
    )


def current(device: torch.device) -> torch.cuda.device:
    """A context in which this device is current, if it is a GPU."""
    return torch.cuda.device(device if device.type == "cuda" else -1)


def requested(
    compute_on: Any, max_memory: Any, progress: Any, gpuids: Any = None
) -> Placement | None:
    """The placement that these keywords ask for. Checking them does not initialise CUDA."""
    if compute_on is None and max_memory is None and progress is False:
        return None
    if compute_on is not None and arrays.requested_gpus(gpuids) is not None:
        raise ValueError(
            f"compute_on and gpuids each choose a device, so give one of them; got {compute_on!r} "
            f"and {gpuids!r}."
        )
    if not isinstance(progress, (bool, np.bool_, int)):
        raise ValueError(f"progress must be True or False; got {progress!r}.")
    return _unless_empty(Placement(_device_names(compute_on), _bytes(max_memory), bool(progress)))


def overridden(
    old: Placement | None, new: Placement | None, gpuids: list[int] | None
) -> Placement | None:
    """`old`, but for what a call's own keywords say."""
    old, new = old or Placement(), new or Placement()
    device = new.compute_on or (old.compute_on if gpuids is None else "")
    return _unless_empty(
        Placement(device, new.max_memory or old.max_memory, new.progress or old.progress)
    )


def without_bar(placement: Placement | None) -> Placement | None:
    """For a loop of calls, each of which would draw its own."""
    return placement and _unless_empty(placement._replace(progress=False))


def _unless_empty(placement: Placement) -> Placement | None:
    return None if placement == Placement() else placement


def _device_names(compute_on: Any) -> str:
    if compute_on is None:
        return ""
    is_list = isinstance(compute_on, (list, tuple, range)) or np.ndim(compute_on) == 1
    return "+".join(map(_device_name, compute_on if is_list and len(compute_on) else [compute_on]))


def _device_name(compute_on: Any) -> str:
    numbered = isinstance(compute_on, Integral) and not isinstance(compute_on, bool)
    text = f"cuda:{compute_on}" if numbered else str(compute_on).lower()
    kind, colon, index = text.partition(":")
    if kind not in ("cuda", "cpu") or (colon and not (index.isdecimal() and int(index) < 128)):
        raise ValueError(
            f"compute_on must be one device, or a list of one or more: 'cuda', a GPU such as "
            f"'cuda:1', or 'cpu'; got {compute_on!r}."
        )
    return f"cuda:{int(index)}" if colon and kind == "cuda" else kind


def _bytes(max_memory: Any) -> int | None:
    number = max_memory.item() if getattr(max_memory, "shape", None) == () else max_memory
    if number is None or (isinstance(number, Real) and number == math.inf):
        return None
    if isinstance(number, bool) or not isinstance(number, Real) or not float(number) >= 1:
        raise ValueError(
            f"max_memory must be a number of bytes, such as 2 * 2**30 for 2 GiB, or None for what "
            f"is free; got {max_memory!r}."
        )
    return int(float(number))


def for_data(placement: Placement | None, x: torch.Tensor) -> Placement | None:
    """The placement, if `x` is to be computed in pieces under it."""
    if placement is None or x.is_meta:
        return None
    if x.is_cpu:
        return placement
    if not {"", "cuda", str(x.device)} & set(placement.compute_on.split("+")):
        raise ValueError(
            f"Data on a GPU is computed there, so compute_on={placement.compute_on!r} cannot apply "
            f"to data on {x.device}. Leave compute_on out, or move the data to the host."
        )
    return None


def on_any_array(
    function: Callable[[torch.Tensor, Placement | None], Any],
    x: Any,
    scan: Shaped,
    gpuids: Any,
    placement: Placement | None,
    copies: float = 2.5,
) -> Any:
    """`arrays.apply` for a `function(tensor, placement)`. NumPy data may stay on the host.

    In one piece, the function would take `copies` times the memory of its volumes and projections.
    """
    if isinstance(x, torch.Tensor):
        return function(x, placement)
    if isinstance(x := arrays.read_whole(x), np.ndarray):
        size = (
            max(math.prod(scan.batch_shape), math.prod(x.shape[:-3]))
            * arrays.numpy_type(x).itemsize
        )
        size *= math.prod(scan.volume_shape) + math.prod(scan.projection_shape)
        if placement := for_numpy(placement, gpuids, copies * size):
            with torch.no_grad():
                return arrays.to_numpy(function(arrays.numpy_view(x), placement))
    return arrays.apply(lambda tensor: function(tensor, placement), x, gpuids)


def for_numpy(placement: Placement | None, gpuids: Any, need: float) -> Placement | None:
    """The placement with its devices filled in, or None if the data is to go to one whole."""
    if placement and placement.compute_on:
        return placement
    device, *others = devices = arrays.default_devices(gpuids)
    if not (placement or others):
        if device.type == "cpu" or need <= _ALWAYS_FITS:
            return None
        if need + min(2 * need, _WORKSPACE) <= free_memory(device):
            return None
    return (placement or Placement())._replace(compute_on="+".join(map(str, devices)))


def free_memory(device: torch.device) -> int:
    """The bytes that torch could allocate on a GPU now."""
    with torch.cuda.device(device):  # torch 2.6 to 2.9 leave it current after the third query
        (free, total), held = torch.cuda.mem_get_info(device), torch.cuda.memory_stats(device)
        allowed = torch.cuda.get_per_process_memory_fraction(device) * total
    # What is left over in a block that is partly in use may be too small to serve.
    taken = held["allocated_bytes.all.current"] + held["inactive_split_bytes.all.current"]
    room = min(free + held["reserved_bytes.all.current"], allowed) - taken
    # The rest is for loading kernels, and for gaps in blocks, which count most in a small room.
    return max(0, int(room - max(room / 10, _BLOCKS, min(room / 2, 3 * _BLOCKS))))
