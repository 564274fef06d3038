"""`Projector`: a scan's operators as a module."""

from typing import Any

import numpy as np
import torch

from . import arrays, operators
from .arrays import Array
from .errors import check_version, whole_number
from .norm import largest_singular_value
from .scan import learned
from .scan.core import Scan
from .scan.fields import LEARNABLE
from .scan.reading import Reading, read_scan
from .scan.record import stored
from .streaming import placement
from .untraced import untraced


class Projector(torch.nn.Module):
    """The forward projector of one scan, with its transpose and FDK: the form for training loops.

    It keeps the geometry as it was when it was built, on the host and in float64. It has no device
    or dtype: each call runs where its input is, unless it has `compute_on`. A field that is an
    `nn.Parameter` is registered under its own name, read at each call, and keeps its dtype.

    Args:
        geo: a `Geometry`, any object with TIGRE's attributes, or a `VectorGeometry`.
        angles: radians, as (views,), or (views, 3) for ZYZ Euler angles. None with vectors.
        projection_type: "Siddon", "interpolated" or "Joseph".
        gpuids, compute_on, max_memory, progress: where host data is computed, as for `Ax`.

    Attributes:
        domain_shape: (nz, ny, nx).
        range_shape: (views, nv, nu).
    """

    __module__ = "torch_tigre"

    # If the geometry is being learned: its other fields and its parameters' names, or else the
    # views that this one takes of its submodule `whole`.
    _fields: dict[str, Any] | None = None
    _learned: tuple[str, ...] = ()
    _views: list[int] | None = None
    whole: "Projector"
    _where = ""  # the name of its `Placement`. This is for pickles without one.

    @untraced
    def __init__(
        self,
        geo: Any,
        angles: Any = None,
        projection_type: str = "Siddon",
        *,
        gpuids: Any = None,
        compute_on: Any = None,
        max_memory: float | None = None,
        progress: bool = False,
    ) -> None:
        super().__init__()
        window = operators.checked_window(stored(geo, "filter"))
        if isinstance(window, torch.Tensor) and not isinstance(window, torch.nn.Parameter):
            if window.requires_grad:
                raise ValueError(
                    "geo.filter requires a gradient but is no nn.Parameter, so a Projector cannot "
                    "follow it. Make it one, or pass it to each call as A.fdk(y, filter=...)."
                )
            window = window.clone()
        self.filter = window
        self.projection_type = operators.projection_model(projection_type)
        self._gpuids = arrays.requested_gpus(gpuids)
        self._where = placement.name(compute_on, max_memory, progress, gpuids)
        self._scan = read_scan(geo, angles)
        self._fields, parameters = learned.split(geo, angles)
        self._learned = tuple(parameters)
        for name, parameter in parameters.items():
            self.register_parameter(name, parameter)

    @property
    def domain_shape(self) -> tuple[int, ...]:
        return self._scan.volume_shape

    @property
    def range_shape(self) -> tuple[int, ...]:
        return self._scan.projection_shape

    def _on_any(self, function: Any, x: Any, copies: float = 2.5) -> Any:
        """`function(tensor, where)` for any kind of array: see `placement.apply`."""
        return placement.apply(function, x, self._scan, self._gpuids, self._where, copies)

    def _run(self, operator: Any, x: Any, *arguments: Any) -> Any:
        def run(tensor: torch.Tensor, where: str) -> torch.Tensor:
            return operators.call(operator, tensor, self._scan.key, where, *arguments)

        if self._fields or self._views:
            return self._run_learned(operator, x, *arguments)
        return self._on_any(run, x)

    @untraced
    def _run_learned(self, operator: Any, x: Any, *arguments: Any) -> Any:
        if torch.is_tensor(x) and x.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "A CUDA graph cannot follow a geometry that is being learned: it would replay the "
                "present one. Capture a Projector that is built on detached values."
            )

        def run(tensor: torch.Tensor, where: str) -> torch.Tensor:
            scan, table = self._read()
            return operator(tensor, scan.key, where, *arguments, table)

        return self._on_any(run, x)

    def _read(self) -> Reading:
        """The scan as it is now. `_scan` is as it was at first."""
        if self._views:
            scan, table = self.whole._read()
            table = None if table is None else table[self._views]
            return Reading(scan.with_table(scan.table[self._views]), table)
        if self._fields is None:
            return Reading(self._scan, None)
        parameters = {name: getattr(self, name) for name in self._learned}
        return learned.current(self._fields | parameters)

    def _of(self, scan: Scan) -> "Projector":
        """One with the same settings for another scan, which is fixed."""
        other = Projector.__new__(Projector)
        torch.nn.Module.__init__(other)
        other.filter, other.projection_type = self.filter, self.projection_type
        other._gpuids, other._where, other._scan = self._gpuids, self._where, scan
        return other

    def _placed(self, where: str, gpuids: list[int] | None = None) -> "Projector":
        """This projector under another `Placement`, or a twin that shares its parameters."""
        if where == self._where and gpuids in (None, self._gpuids):
            return self
        other = object.__new__(type(self))
        vars(other).update(vars(self), _where=where, _compiled_call_impl=None)
        other._gpuids = self._gpuids if gpuids is None else gpuids
        return other

    def _gathered(self, value: torch.Tensor) -> torch.Tensor:
        """A value from each process that has some of the views, along a new first axis."""
        return value[None]

    def _local(self, value: torch.Tensor) -> torch.Tensor:
        """A value that all those processes hold, for use on this one's views."""
        return value

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        if name in LEARNABLE and name not in self._learned:
            raise AttributeError(
                f"This Projector was built with a fixed {name}, and would ignore a parameter of "
                f"that name. Put the parameter in the geometry, and build it again."
            )
        super().register_parameter(name, param)

    def _apply(self, fn: Any, recurse: bool = True) -> "Projector":
        """Parameters follow the module to a device, but `.half()` would ruin a geometry."""

        def keeping_dtype(tensor: torch.Tensor) -> torch.Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        return super()._apply(keeping_dtype, recurse)

    def forward(self, x: Array) -> Array:
        """Project (..., nz, ny, nx) to (..., views, nv, nu)."""
        return self._run(operators.project, x, operators.projection_model(self.projection_type))

    @property
    def T(self) -> "TransposedProjector":
        """The exact transpose, as a module."""
        return TransposedProjector(self)

    def Atb(
        self, y: Array, backprojection_type: str = "FDK", *, projection_type: str | None = None
    ) -> Array:
        """As `torch_tigre.Atb`. "matched" transposes this projector's model by default."""
        own = operators.projection_model(self.projection_type)
        model = operators.backprojection_model(backprojection_type, projection_type, own)
        return self._run(operators.backproject, y, model)

    def fdk(
        self,
        y: Array,
        *,
        filter: Any = None,
        cutoff: float = 1.0,
        parker: bool | None = None,
        dowang: bool | None = None,
    ) -> Array:
        """As `torch_tigre.fdk`."""
        window = self.filter if filter is None else filter
        return self._run(operators.reconstruct, y, window, cutoff, parker, dowang)

    @untraced
    def __getitem__(self, views: Any) -> "Projector":
        """The projector of some views: a slice, an index list, a mask, or one index."""
        index = views.tolist() if isinstance(views, torch.Tensor) else views
        chosen = np.arange(self._scan.views)[index]
        if chosen.ndim > 1 or not chosen.size:
            raise IndexError(
                f"views must pick at least one of the {self._scan.views} views, as a slice, one "
                f"index or a flat list; got {views!r}."
            )
        chosen = chosen.reshape(-1)
        part = self._of(self._scan.with_table(self._scan.table[chosen]))
        if self._fields or self._views:
            part.whole, part._views = self, chosen.tolist()
        return part

    @untraced
    @torch.no_grad()
    def norm(self, *, iterations: int = 30, device: torch.device | str | None = None) -> float:
        """The largest singular value, from below.

        It is a power iteration from a volume of ones, sped up by Lanczos's method. It stops once a
        step adds less than 1e-6, or after `iterations`. It runs on `device`, by default where NumPy
        data would.
        """
        iterations = whole_number("iterations", iterations, 1)

        def there(tensor: torch.Tensor, where: str) -> float:
            A = self._placed(placement.without_bar(where))
            return largest_singular_value(A, iterations, tensor.device)

        sample = np.zeros(1, np.float32) if device is None else torch.empty(0, device=device)
        return self._on_any(there, sample, 4)

    def extra_repr(self) -> str:
        beam = "parallel" if self._scan.parallel else "cone"
        shapes = f"{self.domain_shape} -> {self._scan.projection_shape}"
        return f"{beam}, {shapes}, {self.projection_type!r}"

    def __getstate__(self) -> dict[str, Any]:
        module = super().__getstate__()
        return {"version": 1, "scan": module.pop("_scan").text, "module": module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("Projector", state.get("version"), 1)
        super().__setstate__(state["module"])
        self._scan = Scan.named(state["scan"])


class TransposedProjector(torch.nn.Module):
    """What `Projector.T` returns."""

    __module__ = "torch_tigre"

    def __init__(self, projector: Projector) -> None:
        super().__init__()
        self.projector = projector

    @property
    def T(self) -> Projector:
        return self.projector

    @property
    def domain_shape(self) -> tuple[int, ...]:
        return self.projector.range_shape

    @property
    def range_shape(self) -> tuple[int, ...]:
        return self.projector.domain_shape

    def forward(self, y: Array) -> Array:
        """Backproject (..., views, nv, nu) to (..., nz, ny, nx)."""
        return self.projector.Atb(y, "matched")

    def __getstate__(self) -> dict[str, Any]:
        return {"version": 1, "module": super().__getstate__()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("transposed Projector", state.get("version"), 1)
        super().__setstate__(state["module"])


torch.serialization.add_safe_globals([Projector, TransposedProjector])
