"""Calls whose data or result need not be in memory: input that only slices, and `out=`.

They go through the pieces of `_execution`, but not through torch's operator, so they have no
derivatives.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from . import _inspection
from ._analytic.field_of_view import field_of_view
from ._compat.torch_internals import untraced
from ._core import arrays
from ._core.scan import Scan
from ._execution import Operator, placement, sweep
from ._execution.placement import Placement
from ._execution.stored import Keep, Stored
from ._geometry.fields import has_derivative
from ._geometry.shapes import common_batch
from ._models import MODELS
from ._ops import helical, operators
from ._ops.filtering import Filtering
from ._ops.slabwise import FdkJob
from .errors import flag, warn

_CPU = torch.device("cpu")


class Task(NamedTuple):
    """One of `operators.project`, `backproject` and `reconstruct`, and what it is to be given.

    Attributes:
        shapes: the geometry's batch, the volume and the projections.
        scan: gives the scan as a fixed one, or None if the call must be made in memory.
        in_memory: the usual call, on a tensor or an array.
    """

    operator: Callable[..., torch.Tensor]
    arguments: tuple[Any, ...]
    shapes: tuple[tuple[int, ...], ...]
    scan: Callable[[], Scan | None]
    places: Placement | None
    gpuids: Any
    in_memory: Callable[[Any], Any]


@untraced
def run(task: Task, data: Any, out: Any) -> Any:
    """`out`, filled with the result. If it is None, the result is a new NumPy array."""
    if not hasattr(data, "shape"):
        return task.in_memory(data)  # which refuses it
    if torch.is_tensor(data) and has_derivative(data):
        raise ValueError(
            "A call with out= has no gradient, and the data require one. Leave out= out, or "
            "detach the data."
        )
    arrays.refuse_mask("The data", data, "Replace them, as with .filled().")
    batch, given, made = task.shapes
    is_forward, is_on_gpu = task.operator is operators.project, _gpu_of(data) is not None
    given, made = (given, made) if is_forward else (made, given)
    dtype = torch.float32 if is_on_gpu else arrays.as_host_tensor(data[_corner(data)]).dtype
    stand_in = torch.empty(tuple(data.shape), dtype=dtype, device="meta")
    check = operators.checked_volumes if is_forward else operators.checked_projections
    dtype = check(stand_in, given).dtype
    shape = (*common_batch({"the data": tuple(data.shape[:-3]), "the geometry": batch}), *made)
    if out is None:
        out = np.empty(shape, f"f{dtype.itemsize}")
    _check_out(out, shape, data)

    with torch.no_grad():
        scan = None if is_on_gpu else task.scan()
        if scan is not None and _goes_in_pieces(task, scan):
            _in_pieces(task, scan, data, out, dtype)
        else:
            result = task.in_memory(arrays.read_whole(data))
            result = result.get() if arrays.is_cupy(result) and not arrays.is_cupy(out) else result
            out[(slice(None),) * len(shape)] = arrays.like(out, result)
    return out


def _gpu_of(x: Any) -> tuple[str, int] | None:
    if arrays.is_cupy(x):
        return "CuPy", x.device.id
    return ("torch", x.get_device()) if torch.is_tensor(x) and not x.is_cpu else None


def _corner(x: Any) -> tuple[slice, ...]:
    return (slice(0, 1),) * len(x.shape)


def _check_out(out: Any, shape: tuple[int, ...], data: Any) -> None:
    if not (hasattr(out, "shape") and hasattr(out, "__setitem__")):
        raise TypeError(
            "out must have a shape and take slices, as a NumPy array, a tensor, an h5py dataset "
            f"or a zarr array does; got {type(out).__name__}."
        )
    if getattr(out, "__dask_graph__", lambda: None)() is not None:
        raise TypeError(
            "out must store what is written to it; got a dask array, which would only note it. "
            "Pass the zarr array or the dataset that is behind it."
        )
    if tuple(out.shape) != shape:
        raise ValueError(f"out must have the result's shape, {shape}; got {tuple(out.shape)}.")
    if _gpu_of(out) not in (None, _gpu_of(data)):
        raise ValueError(
            "out must be on the host, or else be an array of the data's kind on the data's GPU; "
            f"got {type(out).__name__} on {out.device}. Leave it out, and copy the result."
        )
    corner = out[_corner(out)]
    if not str(getattr(corner.dtype, "name", corner.dtype)).endswith(("float32", "float64")):
        raise TypeError(
            f"out must hold float32 or float64, as pieces are added up in it; got {corner.dtype}."
        )
    if torch.is_tensor(out) and out.requires_grad:
        raise ValueError("out must not require a gradient. Pass a new tensor.")
    try:
        out[_corner(out)] = corner
    except Exception as error:  # Each library has its own for this.
        raise ValueError(
            f"out must be writable; writing to it gave {error!r}. Open its file for writing."
        ) from error
    if _gpu_of(data) is None and _overlap(data, out):
        raise ValueError("out must not overlap the data, which it would replace. Pass a new array.")


def _overlap(data: Any, out: Any) -> bool:
    """Whether two host arrays share memory, or are two handles to the same stored values."""
    if all(isinstance(x, (np.ndarray, torch.Tensor)) for x in (data, out)):
        source, target = (x.detach() if torch.is_tensor(x) else x for x in (data, out))
        with contextlib.suppress(TypeError):  # NumPy lacks some of torch's types
            if np.may_share_memory(source, target):
                return True

    def first_of(x: Any) -> torch.Tensor:
        return arrays.as_host_tensor(x[_corner(x)]).clone()

    # No library says which two of its objects are the same array, so one value is changed to see.
    before, kept = first_of(data).double(), first_of(out)
    try:
        out[_corner(out)] = arrays.like(out, (kept != 1).to(kept.dtype))
        return not torch.allclose(first_of(data).double(), before, 0, 0, equal_nan=True)
    finally:
        out[_corner(out)] = arrays.like(out, kept)


def _filtering(task: Task) -> Filtering:
    return Filtering.checked(*task.arguments[:5], ())  # type: ignore[call-arg]


def _goes_in_pieces(task: Task, scan: Scan) -> bool:
    """A helix's rows are padded, or given a user's filter, only once all views are rebinned."""
    if task.operator is not operators.reconstruct:
        return True
    return _filtering(task).named is not None or not helical.has_helix(scan)


def _in_pieces(task: Task, scan: Scan, data: Any, out: Any, dtype: torch.dtype) -> None:
    """Each scan of a batch has its own pieces. They take the last batch axis as their items."""
    places = task.places
    if not torch.is_tensor(data):
        places = placement.for_numpy(places, task.gpuids, math.inf)
    places, batch, lock = places or Placement(), tuple(out.shape[:-3]), threading.Lock()
    has_items, calls = bool(batch) and scan.batch_shape[-1:] in ((), (1,)), []
    for index in np.ndindex(batch[: len(batch) - has_items]):  # Any refusal precedes all writing.
        own = _broadcast_index((*index, 0)[: len(batch)], scan.batch_shape)
        one = scan.with_vectors(scan.vectors[own]) if own else scan
        job_on, order, keep = _jobs(task, one, batch[-1] if has_items else 1, dtype)
        sweep.check_memory(job_on, places)
        calls.append((index, one, job_on, order, keep))

    is_judged, peak = _inspection.is_wanted(data), 0.0
    for index, one, job_on, order, keep in calls:
        first_axes = _broadcast_index(index, data.shape[: max(0, len(data.shape) - 3 - has_items)])
        source, target = Stored(data, first_axes, lock, order), Stored(out, index, lock, keep=keep)
        if task.operator is operators.reconstruct and is_judged and len(source):
            _inspection.check_some_views(source.views_of_first, one, task.arguments)
        sweep.fill(job_on, places, task.operator is not operators.project, source, target)
        target.finish(dtype)
        peak = max(peak, source.peak)
    if is_judged and peak >= _inspection.HUGE:
        warn(
            f"The data have values that are NaN, infinite or over {_inspection.HUGE:g}. Each "
            "spoils much of the result. Replace them."
        )


def _broadcast_index(index: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """An index into a broadcast shape, as one into an array of `shape`."""
    return tuple(i % n for i, n in zip(index[len(index) - len(shape) :], shape, strict=True))


def _jobs(
    task: Task, scan: Scan, items: int, dtype: torch.dtype
) -> tuple[sweep.JobOn, np.ndarray | None, Keep | None]:
    """For one scan: its job, the order in which that takes the views, and the voxels to keep."""
    if task.operator is not operators.reconstruct:
        operators.check_suitability(scan, *task.arguments)
        return sweep.jobs(scan, Operator.of(MODELS[task.arguments[0]]), items, dtype), None, None
    how, mask = _filtering(task), flag("mask", task.arguments[5])
    if helical.has_helix(scan):
        ordered, operator, order = helical.for_pieces(scan, how, mask)
        keep = functools.partial(helical.field_of_view, scan, _CPU) if mask else None
        return sweep.jobs(ordered, operator, items, dtype), order, keep
    FdkJob.warn_of(scan, how)
    keep = functools.partial(field_of_view, scan, _CPU, *how.switches) if mask else None
    return functools.partial(FdkJob, scan, how, items, dtype), None, keep
