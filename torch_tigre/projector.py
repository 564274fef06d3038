"""`Projector`: a scan's operators as a module."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parametrize

from . import _inspection, _out_of_core
from ._adapters import Projector2D, TransposedProjector
from ._compat import format1
from ._compat.torch_internals import twin_of, untraced
from ._core import arrays
from ._core.arrays import Array
from ._core.scan import Scan, Views
from ._execution import placement
from ._execution.placement import Placement
from ._geometry import conversions, names, rays, selection
from ._geometry.fields import device_of, tensors
from ._geometry.held import HeldFields
from ._geometry.reading import given_fields, read, recipe_of, stored_fields
from ._geometry.recipe import Recipe
from ._geometry.record import LEARNABLE, stored
from ._geometry.vector_geometry import VectorGeometry
from ._ops import operators
from ._ops.filtering import checked_window
from ._ops.norm import largest_singular_values, norm
from .errors import check_version, whole_number

FORMAT = 2


class Projector(torch.nn.Module):
    """The forward projector of a scan, with its transpose and FDK: the form for training loops.

    It keeps the geometry as it was when it was built. It has no device or dtype: a tensor is
    computed where it is, unless there is `compute_on`. A field that is an `nn.Parameter` is
    registered under its own name, read at each call, and keeps its dtype. Fields on a GPU stay
    there.

    Args:
        geo: a `Geometry`, any object with TIGRE's attributes, or a `VectorGeometry`.
        angles: radians, as (views,), or (views, 3) for ZYZ Euler angles. For a batch of scans,
            (..., views, 1) or (..., views, 3). None with vectors.
        projection_type: "Siddon", "interpolated", "Joseph" or "footprint".
        gpuids, compute_on, max_memory, progress: where host data is computed, as for `Ax`.

    Attributes:
        domain_shape: (nz, ny, nx).
        range_shape: (views, nv, nu).
        batch_shape: that of the geometry, which broadcasts against the data's leading axes.
    """

    __module__ = "torch_tigre"

    _source: Scan | Recipe  # the scan, or if it has tensors, the recipe that they complete
    _learned: tuple[str, ...] = ()  # the names of those that are parameters
    _held: HeldFields | None = None  # the others
    _views: Views | None = None  # a subset of a learned scan has these views of `whole`
    whole: "Projector"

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
        self.filter = _kept_window(stored(geo, "filter"))
        self.projection_type = operators.projection_model(projection_type)
        self._gpuids = arrays.requested_gpus(gpuids)
        self._placement = placement.requested(compute_on, max_memory, progress, gpuids)
        recipe, live = read(geo, angles)
        given = given_fields(geo, angles)
        parameters = {
            n: v for n, v in given.items() if isinstance(v, torch.nn.Parameter) and n in live
        }
        for name in live.keys() - parameters:
            if any(isinstance(tensor, torch.nn.Parameter) for tensor in tensors(given[name])):
                raise ValueError(
                    f"{name} is a list with an nn.Parameter in it, which a Projector cannot "
                    "follow. Make the whole field one, or build the geometry at each step."
                )
        self._source = recipe if live else recipe.fixed_scan
        self._learned = tuple(parameters)
        for name, parameter in parameters.items():
            self.register_parameter(name, parameter)
        if len(live) > len(parameters):
            self._held = HeldFields({n: t for n, t in live.items() if n not in parameters})
        if device_of(list(live.values())).type == "cpu":  # so that bad values are refused now
            with torch.no_grad():
                recipe.scan(live)

    @property
    def domain_shape(self) -> tuple[int, ...]:
        return self._source.volume_shape

    @property
    def range_shape(self) -> tuple[int, ...]:
        return self._present_source().projection_shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._present_source().batch_shape

    def forward(self, x: Array, *, out: Any = None) -> Array:
        """Project (..., nz, ny, nx) to (..., views, nv, nu). `out` is as for `torch_tigre.Ax`."""
        model = operators.projection_model(self.projection_type)
        return self._run_into(out, operators.project, x, model)

    @property
    def T(self) -> TransposedProjector:
        """The exact transpose, as a module."""
        return TransposedProjector(self)

    def Atb(
        self,
        y: Array,
        backprojection_type: str = "FDK",
        *,
        projection_type: str | None = None,
        out: Any = None,
    ) -> Array:
        """As `torch_tigre.Atb`. "matched" transposes this projector's model by default."""
        own = operators.projection_model(self.projection_type)
        model = operators.backprojection_model(backprojection_type, projection_type, own)
        return self._run_into(out, operators.backproject, y, model)

    def fdk(
        self,
        y: Array,
        *,
        filter: Any = None,
        cutoff: float = 1.0,
        parker: bool | None = None,
        dowang: bool | None = None,
        pad: bool = False,
        mask: bool = False,
        out: Any = None,
    ) -> Array:
        """As `torch_tigre.fdk`."""
        window = self.filter if filter is None else filter
        settings = window, cutoff, parker, dowang, pad, mask
        return self._run_into(out, operators.reconstruct, y, *settings)

    def fdk_filter(
        self,
        y: Array,
        *,
        filter: Any = None,
        cutoff: float = 1.0,
        parker: bool | None = None,
        dowang: bool | None = None,
        pad: bool = False,
    ) -> Array:
        """The first half of `fdk`: the weighted and filtered views, as (..., views, rows, columns).

        They have the shape of `y`, but that a half fan gains columns, and that a helix is sorted
        into parallel views. See docs/fdk.md.
        """
        window = self.filter if filter is None else filter
        return self._run(operators.fdk_filter, y, window, cutoff, parker, dowang, pad)

    def fdk_backproject(
        self,
        q: Array,
        *,
        parker: bool | None = None,
        dowang: bool | None = None,
        mask: bool = False,
    ) -> Array:
        """The second half of `fdk`. `parker` and `dowang` must be those that `fdk_filter` had."""
        return self._run(operators.fdk_backproject, q, parker, dowang, mask)

    @untraced
    def field_of_view(self, *, device: Any = None) -> torch.Tensor:
        """Which voxels the scan can reconstruct, as booleans of (*batch_shape, nz, ny, nx).

        On a circle, those are the ones that every view sees. A half fan counts with its mirror
        image. On a helix, they are the ones that are seen from every direction.

        Args:
            device: by default that of the geometry.
        """
        place = (
            device_of(list(self._tensors().values())) if device is None else torch.device(device)
        )
        with torch.no_grad():
            return operators.field_of_view(self._whole_scan(place), place)

    @untraced
    def __getitem__(self, views: Any) -> "Projector":
        """The projector of some views: a slice, an index list, a mask, or one index.

        It is of this one's class, and shares its other attributes. If the geometry is learned, it
        holds this one as its submodule `whole`, and follows it.
        """
        source, part = self._present_source(), twin_of(self)
        chosen = selection.views_picked(views, source.views)
        part._source = source.subset(chosen)
        if self._is_learned():
            for name in self._learned:  # which it reads from `whole`
                part._parameters.pop(name, None)
            if parametrize.is_parametrized(self) and set(self.parametrizations) <= {*self._learned}:  # type: ignore[arg-type]
                part.__class__ = parametrize.type_before_parametrizations(self)
                del part.parametrizations
            part.whole, part._views, part._learned, part._held = self, chosen, (), None
        return part

    def rays(
        self, index: Any = None, *, device: Any = None, dtype: torch.dtype = torch.float64
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The origin and the unit direction of each ray, as `project_rays` takes them.

        A cone ray starts at the source, and a parallel one outside the volume. They have the
        derivatives of a learned geometry.

        Args:
            index: rays to pick, counted as in `y.flatten()` for one item's projections.
            device: by default that of `index` or of the geometry, if either is on a GPU.
            dtype: that of the results. They are computed in float64.

        Returns:
            Two tensors, (*batch_shape, views, nv, nu, 3) or (*batch_shape, *index.shape, 3).
        """
        if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
            raise TypeError(f"dtype must be a float type of torch, such as float32; got {dtype!r}.")
        index = None if index is None else rays.checked_index(index)
        live = self._tensors()
        place = device_of([index, *live.values()]) if device is None else torch.device(device)
        if torch.compiler.is_dynamo_compiling():
            from ._ops import tracing

            origins, directions = tracing.rays(self._source.key, live, index, place)
        else:
            origins, directions = rays.rays_of(self._scan(place), index, place)
        return origins.to(dtype), directions.to(dtype)

    @untraced
    def geometry(self) -> VectorGeometry:
        """The scan as it is now, as a new `VectorGeometry` with the same rays.

        Its vectors are tensors, with their graph, if this one's are learned or on a GPU.
        """
        geo = VectorGeometry(**conversions.of_scan(self._scan(), list(self._tensors().values())))
        geo.filter = self.filter
        return geo

    def as_2d(self) -> Projector2D:
        """For one slice and one row: the same module on (..., ny, nx) and (..., views, nu)."""
        return Projector2D(self)

    @untraced
    def norm(self, *, iterations: int = 30, device: torch.device | str | None = None) -> float:
        """The largest singular value, from below. A batch of scans gives the greatest of theirs.

        It is a power iteration from a volume of ones, sped up by Lanczos's method. It stops once a
        step adds less than 1e-6, or after `iterations`. It runs on `device`, by default where NumPy
        data would.
        """
        iterations = whole_number("iterations", iterations, 1)

        @torch.no_grad()
        def there(tensor: torch.Tensor, places: Placement | None) -> float:
            A, shape = (
                self._placed(placement.without_bar(places)),
                self.batch_shape + self.domain_shape,
            )
            ones = torch.ones((), dtype=torch.float32, device=tensor.device).expand(shape)
            return float(
                largest_singular_values(A, A.T, A._data_norm, ones, iterations, False)[0].max()
            )

        sample = np.zeros(1, np.float32) if device is None else torch.empty(0, device=device)
        return self._on_any_array(there, sample, 4)

    def _data_norm(self, y: torch.Tensor) -> torch.Tensor:
        return norm(y)

    def _is_learned(self) -> bool:
        follows = self._held is not None and not self._held.are_constant
        return bool(self._learned) or self._views is not None or follows

    def _tensors(self) -> dict[str, torch.Tensor]:
        """The fields that complete the recipe, as they are now. A fixed scan has none."""
        if self._views is not None:
            return self.whole._tensors()
        parameters = {name: getattr(self, name) for name in self._learned}
        if self._held is None:
            return parameters
        if not torch.compiler.is_dynamo_compiling():
            self._held.check()
        return {**parameters, **self._held.tensors}

    def _present_source(self) -> Scan | Recipe:
        """It has the present shapes, even if a parameter has been replaced by one of another."""
        source, has_parameters = self._source, self._learned or self._views is not None
        if isinstance(source, Scan) or not has_parameters or torch.compiler.is_dynamo_compiling():
            return source
        return source.for_shapes_of(self._tensors())

    def _scan(self, data: torch.device | None = None, with_axis: bool = False) -> Scan:
        """The scan as it is now: see `Recipe.scan`."""
        source = self._source
        return source if isinstance(source, Scan) else source.scan(self._tensors(), data, with_axis)

    def _whole_scan(self, data: torch.device | None = None) -> Scan:
        """That with its rotation axis, and with the views of every process."""
        return self._scan(data, with_axis=True)

    def _fixed_scan(self) -> Scan | None:
        """Its present values, for data that are read in pieces. None has them read whole."""
        source = self._present_source()
        return source if isinstance(source, Scan) else source.present_scan(self._tensors())

    def _run_into(
        self, out: Any, operator: Callable[..., torch.Tensor], x: Any, *arguments: Any
    ) -> Any:
        if out is None and not arrays.is_stored(x):
            return self._run(operator, x, *arguments)
        shapes = self.batch_shape, self._source.volume_shape, self.range_shape
        where = self._fixed_scan, self._placement, self._gpuids
        task = _out_of_core.Task(
            operator, arguments, shapes, *where, lambda data: self._run(operator, data, *arguments)
        )
        return _out_of_core.run(task, x, out)

    def _run(self, operator: Callable[..., torch.Tensor], x: Any, *arguments: Any) -> Any:
        # The quotes keep torch 2.6's Dynamo from evaluating the union, which it cannot.
        def run(tensor: torch.Tensor, places: "Placement | None") -> torch.Tensor:
            if torch.compiler.is_dynamo_compiling():
                from ._ops import tracing

                scan = self._source.key, self._tensors(), places and tuple(places)
                return tracing.operator(operator.__name__, tensor, *scan, *arguments)
            now = self._scan(tensor.device, operator in operators.FDK_OPERATORS)
            if _inspection.is_wanted(x):
                _inspection.check_input(operator, tensor, now, arguments)
            return operator(tensor, now, places, *arguments)

        return self._on_any_array(run, x)

    # The rest of these private methods are what the iterative methods need of a projector.

    def _on_any_array(self, function: Any, x: Any, copies: float = 2.5) -> Any:
        """`function(tensor, placement)` for any kind of array: see `placement.on_any_array`."""
        if isinstance(x, torch.Tensor):
            return function(x, self._placement)
        return placement.on_any_array(
            function, x, self._source, self._gpuids, self._placement, copies
        )

    def _placed(self, places: Placement | None, gpuids: list[int] | None = None) -> "Projector":
        """This projector under another placement, or a twin that shares its parameters."""
        if places == self._placement and gpuids in (None, self._gpuids):
            return self
        twin = twin_of(self)
        twin._placement, twin._gpuids = places, self._gpuids if gpuids is None else gpuids
        return twin

    def _placed_by(
        self, gpuids: Any, compute_on: Any, max_memory: Any, progress: Any
    ) -> "Projector":
        """As `_placed`, by a call's keywords, which override this projector's own."""
        gpus = arrays.requested_gpus(gpuids)
        wanted = placement.requested(compute_on, max_memory, progress, gpuids)
        return self._placed(placement.overridden(self._placement, wanted, gpus), gpus)

    def _resampled(self, shape: tuple[int, ...], data: torch.device) -> "Projector":
        """A plain projector of the present views, with the volume cut into other voxels."""
        other, scan = Projector.__new__(Projector), self._scan(data)
        torch.nn.Module.__init__(other)
        other.filter, other.projection_type = self.filter, self.projection_type
        other._gpuids, other._placement = self._gpuids, self._placement
        other._source = scan.with_vectors(scan.vectors, scan.layout.resampled(shape))
        return other

    def _with_scan(self, scan: Scan) -> "Projector":
        """A twin for one run of a method, on a scan that was derived from the present one."""
        twin = twin_of(self)
        twin._source = scan
        return twin

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        names.check_assignment("Projector", name, ("filter", "projection_type", *self._learned))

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

    def extra_repr(self) -> str:
        batch = f", a batch of {self.batch_shape}" if self.batch_shape else ""
        shapes = f"{self.domain_shape} -> {self.range_shape}{batch}"
        return f"{self._source.layout.beam}, {shapes}, {self.projection_type!r}"

    def __getstate__(self) -> dict[str, Any]:
        """One of "scan", "fields" and "views" is set: for a fixed scan, a learned one, or a subset
        of one. A scan that is merely on a GPU is stored as a fixed one.
        """
        module = super().__getstate__()
        source, held, views = (
            module.pop("_source"),
            module.pop("_held", None),
            module.pop("_views", None),
        )
        places = module.pop("_placement")
        state = {"scan": None, "fields": None, "views": None, "placement": places and tuple(places)}
        if views is not None:
            state["views"] = np.arange(self.whole.range_shape[0])[views].tolist()
        elif self._is_learned():
            state["fields"] = stored_fields(source) | (held.tensors if held else {})
        else:
            state["scan"] = (source.present_scan(held.tensors) if held else source).text
        return {"version": FORMAT, **state, "module": module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("Projector", state.get("version"), FORMAT)
        state = format1.projector(state) if state["version"] == 1 else state
        super().__setstate__(state["module"])
        self._placement = state["placement"] and Placement(*state["placement"])
        if state["views"] is not None:
            self._views = np.array(state["views"])
            vars(self.whole).setdefault("_loading", []).append(self)
            self.whole._load_subsets()
        elif state["fields"] is not None:
            parameters = {name: getattr(self, name) for name in self._learned}
            self._source, live = recipe_of(state["fields"] | parameters)
            if len(live) > len(parameters):
                self._held = HeldFields({n: t for n, t in live.items() if n not in parameters})
        else:
            self._source = Scan.named(state["scan"])
        self._load_subsets()

    def _load_subsets(self) -> None:
        """Completes loaded subsets, which come first if their whole holds them too."""
        for part in vars(self).pop("_loading", []) if "_source" in vars(self) else []:
            part._source = self._source.subset(part._views)
            part._load_subsets()


def _kept_window(given: Any) -> str | torch.Tensor:
    window = checked_window(given)
    if isinstance(window, (str, torch.nn.Parameter)):
        return window
    if window.requires_grad:
        raise ValueError(
            "geo.filter requires a gradient but is no nn.Parameter, so a Projector cannot follow "
            "it. Make it one, or pass it to each call as A.fdk(y, filter=...)."
        )
    return window.clone()


torch.serialization.add_safe_globals([Projector])
