"""`Recipe`: all that a geometry fixes, and how its tensors complete that to a `Scan`."""

import copy
import dataclasses
import functools
import math
import uuid
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._core.algebra import Numbers, known
from .._core.recent import Recent
from .._core.scan import Scan, Views, pick
from .._formulas import Deferred
from ..errors import warn
from . import checks, free_orbit, orbit, shapes, sight
from .fields import (
    Fields,
    by_value,
    counts,
    device_of,
    from_value,
    grid,
    has_derivative,
    joined,
    numbers,
    volume_layout,
)
from .pending import PendingVectors
from .record import PER_VIEW, VECTORS

Tensors = Mapping[str, torch.Tensor]  # the fields that stay tensors, by name
Rows = dict[str, Numbers]  # per-view fields, each (..., views or 1, width)


class Recipe:
    """It is never changed, and holds no tensor: only the shapes of the fields that are tensors.

    Attributes:
        mode: "cone" or "parallel" for TIGRE's fields, or "vectors".
        given: the other fields, as they were given.
        key: names the recipe in a compiled graph, for as long as it lives.
        layout, batch_shape, views, volume_shape, projection_shape: as a `Scan` has them.
    """

    _whole: "Recipe | None" = None  # if this is a subset, which has these views of it:
    _picked: Views | None = None

    def __init__(
        self, mode: str, curved: bool, given: Fields, live: Mapping[str, shapes.Shape]
    ) -> None:
        self.mode, self.given, self.live = mode, given, live
        parallel = mode == "parallel" or "direction" in given or "direction" in live
        if curved and parallel:
            raise ValueError(
                'A curved detector is centred on a source; got a parallel beam. Use "flat".'
            )
        names = _names_in_use(mode, {*given, *live}, given)
        fixed = {name: given.get(name, np.zeros(())) for name in names if name not in live}
        found = shapes.of_fields({n: live[n] if n in live else fixed[n].shape for n in names})
        self._tensor_shapes = {name: found.rows[name] for name in names if name in live}
        self._rows = {n: shapes.as_rows(n, v, found.rows[n], found.views) for n, v in fixed.items()}
        checks.check_values(self._rows)
        self.warnings = found.warnings + checks.warnings_for(self._rows)

        if mode == "vectors":
            panel_shape, self._pixel_size = counts("nDetector", given["nDetector"]), (0.0, 0.0)
        else:
            panel_shape, self._pixel_size = grid(given, "Detector")  # type: ignore[assignment]
        self.layout = dataclasses.replace(
            volume_layout(given),
            beam="parallel" if parallel else "cone",
            panel_shape=panel_shape,
            curved=curved,
        )
        self.layout = dataclasses.replace(self.layout, circle=self._circle())
        self.batch_shape, self.volume_shape = found.batch, self.layout.volume_shape
        self._name(found.views)

    def _name(self, views: int) -> None:
        self.views, self.projection_shape = views, (views, *self.layout.panel_shape)
        self.key = uuid.uuid4().hex
        _alive[self.key] = self

    @staticmethod
    def of(mode: str, curved: bool, given: Mapping[str, Any], tensors: Tensors) -> "Recipe":
        """From the fields as they were given. Equal ones give the same object for a while."""
        live = (
            tensors.shapes
            if type(tensors) is PendingVectors
            else tuple([(name, tuple(map(int, tensor.shape))) for name, tensor in tensors.items()])
        )
        key = mode, curved, live, by_value(given)
        if recipe := _recent.get(key):
            return recipe
        recipe = Recipe(mode, curved, from_value(key[-1]), dict(live))
        return _recent.add(key, recipe, math.prod(recipe.batch_shape) * recipe.views)

    @staticmethod
    def named(key: str) -> "Recipe | None":
        return _alive.get(key)

    def _circle(self) -> tuple[float, ...] | None:
        """See `Layout.circle`."""
        turns = self._tensor_shapes.get("angles", (0,))[-1] == 1 and len(self._tensor_shapes) == 1
        if not turns or any(row.size > row.shape[-1] for row in self._rows.values()):
            return None
        first = self._vectors(self._rows | {"angles": np.zeros((1, 1))}, True)
        return tuple(first.ravel().tolist())

    def subset(self, views: Views) -> "Recipe":
        """The recipe of some views, which takes the same tensors and reads only their share."""
        part = copy.copy(self)
        part._whole, part._picked = self._whole or self, _composed(self._picked, views)
        part._rows = {name: _of_views(rows, views) for name, rows in self._rows.items()}
        vars(part).pop("fixed_scan", None)
        part._name(len(range(self.views)[views] if isinstance(views, slice) else views))
        return part

    @functools.cached_property
    def fixed_scan(self) -> Scan:
        """The scan of a recipe that takes no tensors."""
        return Scan.fixed(self.layout, self._vectors(self._rows, True))

    @functools.cached_property
    def warnings_when_fixed(self) -> list[str]:
        """Those of its fields, and those of that scan."""
        return self.warnings + sight.warnings_for(self.layout, self.fixed_scan.vectors)

    def rows(self, tensors: Tensors, device: torch.device) -> Rows:
        """The per-view fields. Those that are tensors are on `device`, and are checked if that is
        the host and their values can be read.
        """
        live, readable = {}, {}
        for name, shape in self._tensor_shapes.items():
            rows = shapes.as_rows(name, tensors[name], shape)
            rows = rows if self._picked is None else _of_views(rows, self._picked)
            live[name] = joined(name, rows, device)
            if live[name].requires_grad:  # an optimiser may change it before the backward pass
                live[name] = live[name].clone()
            if (values := known(rows if rows.is_cpu else live[name])) is not None:
                readable[name] = values.astype(np.float64, copy=False)
        if readable:
            checks.check_values(self._rows | readable)
            for message in [] if self._whole else checks.warnings_for(self._rows | readable):
                if message not in self.warnings:
                    warn(message)
        return self._rows | live

    def scan(
        self, tensors: Tensors, data: torch.device | None = None, with_axis: bool = False
    ) -> Scan:
        """The scan that these tensors now describe, for data on the device `data`, if any.

        It is fixed if their values are on the host, and no derivative is being taken. Only
        `with_axis` does it cost the time to give a `VectorGeometry` its isocentres.
        """
        if not self._tensor_shapes:
            return self.fixed_scan
        may_wait = type(tensors) is PendingVectors and not with_axis
        if may_wait and (vectors := tensors.scan_vectors(self.layout, data)):  # type: ignore[attr-defined]
            return Scan(self.layout, vectors)
        if (recipe := self.for_shapes_of(tensors)) is not self:
            return recipe.scan(tensors, data, with_axis)
        if with_axis and self._whole and self.mode == "vectors":  # all the views set the axis
            assert self._picked is not None
            return self._whole.scan(tensors, data, True).subset(self._picked)
        used = [tensors[name] for name in self._tensor_shapes]
        if data is not None and data.type == "cuda":
            refuse_to_capture(used)
        device = device_of(used)
        rows = self.rows(tensors, data if data is not None and device.type == "cuda" else device)
        if all(t.is_cpu for t in rows.values() if torch.is_tensor(t)) and not any(
            map(has_derivative, used)
        ):
            values = {name: known(row) for name, row in rows.items()}
            if all(value is not None for value in values.values()):
                rows = values
        vectors = self._vectors(rows, with_axis)
        readable = None if self._whole or isinstance(vectors, Deferred) else known(vectors)
        for message in [] if readable is None else sight.warnings_for(self.layout, readable):
            warn(message)
        is_fixed = isinstance(vectors, np.ndarray)
        return Scan.fixed(self.layout, vectors).kept() if is_fixed else Scan(self.layout, vectors)

    def present_scan(self, tensors: Tensors) -> Scan:
        """The fixed scan of the tensors' present values, even if that waits for a GPU."""
        if not self._tensor_shapes:
            return self.fixed_scan
        whole = self._whole or self
        given = {**whole.given, **{name: numbers(name, tensors[name]) for name in self.live}}
        recipe = Recipe.of(self.mode, self.layout.curved, given, {})
        for message in recipe.warnings_when_fixed:
            if message not in self.warnings and not self._whole:
                warn(message)
        return recipe.fixed_scan if self._picked is None else recipe.fixed_scan.subset(self._picked)

    def for_shapes_of(self, tensors: Tensors) -> "Recipe":
        """This recipe, or another if parameters have been replaced by others of another shape."""
        if all(tensors[name].shape == shape for name, shape in self.live.items()):
            return self
        recipe = Recipe.of(self.mode, self.layout.curved, self.given, tensors)
        return recipe if self._picked is None else recipe.subset(self._picked)

    def _vectors(self, rows: Rows, with_axis: bool) -> Numbers:
        if self.mode != "vectors":
            vectors = orbit.vectors(self.layout, self._pixel_size, rows)
        else:
            vectors = free_orbit.vectors(self.layout, rows)
            vectors = free_orbit.with_axis(self.layout, vectors) if with_axis else vectors
        if self._whole and self._whole.views == 1:  # which a subset may name more than once
            vectors = vectors.tensor() if isinstance(vectors, Deferred) else vectors
            vectors = pick(vectors, np.zeros(self.views, int))
        if isinstance(vectors, Deferred):
            return vectors
        if self.layout.curved and (values := known(vectors)) is not None:
            checks.check_arc(values, self.layout.panel_shape[1])
        return vectors


_alive: "weakref.WeakValueDictionary[str, Recipe]" = weakref.WeakValueDictionary()
# So that the functions, which read their geometry at each call, find its scan and tables again. A
# view and its tables take about 1 KB, so these come to 256 MB at most, besides the newest.
_recent: Recent[Recipe] = Recent(count=32, room=1 << 18)


def refuse_to_capture(tensors: list[torch.Tensor]) -> None:
    """For fields that may change, on their way to a GPU."""
    if any(tensor.is_cpu for tensor in tensors) and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "A CUDA graph cannot follow a geometry that is learned on the CPU: it would replay the "
            "present one. Move its tensors to the GPU, as A.cuda() does."
        )


def _names_in_use(mode: str, present: set[str], given: Fields) -> list[str]:
    """The per-view fields that this kind of geometry reads."""
    if mode == "parallel":
        return ["angles", *(name for name in PER_VIEW if name not in ("DSO", "DSD"))]
    if mode == "cone":
        checks.require_distances(present)
        return ["angles", *PER_VIEW]
    names = [name for name in VECTORS if name in present]
    has_counts = bool(np.any(given.get("nDetector", 0)))
    if names[1:] != ["centre", "u", "v"] or not has_counts:
        raise ValueError(
            "A VectorGeometry needs either source or direction, and centre, u, v and nDetector; "
            f"got {', '.join(names + ['nDetector'] * has_counts) or 'none'}."
        )
    return names


def _of_views(rows: Numbers, views: Views) -> Numbers:
    """Some views of a field, which may be given once for all of them."""
    return pick(rows, views) if rows.shape[-2] > 1 else rows


def _composed(first: Views | None, then: Views) -> Views:
    """The views that `then` picks of those that `first` picked."""
    if first is None:
        return then
    if not isinstance(first, slice):
        return first[then]
    if not isinstance(then, slice):
        return first.start + first.step * then
    run = range(first.start, first.stop, first.step)[then]
    return slice(run.start, run.stop, run.step)
