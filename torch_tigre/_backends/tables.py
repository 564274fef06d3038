"""A scan's views in the kernels' terms: `Pose` of csrc/core.h, and `Pencil` of csrc/cuda/pencil.h.

A table has one of those for each view. Lengths in it are in voxels, in the kernels' coordinates.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from .._core.algebra import Number, Row, Vec, rounded, value, where, with_value
from .._core.constants import Constant
from .._core.layout import Layout
from .._core.scan import VIEW, Part, Scan, View, sampled_circle
from .._formulas import Formula
from .._geometry import free_orbit, motion, orbit
from .._models import FDK, Model

POSE, PENCIL = 40, 12  # the numbers in each
ORIGIN, DIRECTION, START, BEND, LIFT = slice(0, 9), slice(9, 18), 18, 19, 20  # fields of a Pose
COLUMN, ROW, SCALE, DEPTH = (slice(first, first + 4) for first in range(24, POSE, 4))
SNAP = 1e-14  # `snapped` moves a number by up to this share of its magnitude
_LEVEL_ROW = 9  # in a Pencil
_SETTINGS = 17  # the layout's frame, and the panel's shape
_ZERO = Vec(0.0, 0.0, 0.0)


def snapped(number: Number, magnitude: Number) -> Number:
    """Removes float64's own rounding: cos(π/2) is 0, and a ray on a face is exactly on it.

    A number within about 50 roundings of a multiple of ½ becomes that, and keeps its derivative.
    """
    bare = value(number)
    half = rounded(2 * bare) / 2
    return with_value(number, where(abs(bare - half) <= SNAP * value(magnitude), half, bare) + 0.0)


def _snapped(vector: Vec, magnitude: Number) -> Vec:
    return Vec(*(snapped(number, magnitude) for number in vector))


class _Frame:
    """From the user's unit to voxels: see `Layout.frame`."""

    def __init__(self, settings: Row) -> None:
        *self.rows, self.size, self.shift = (Vec(*settings[i : i + 3]) for i in range(0, 15, 3))

    def step(self, w: Vec) -> Vec:
        return Vec(*(row.dot(w) / size for row, size in zip(self.rows, self.size, strict=True)))

    def point(self, p: Vec) -> Vec:
        return self.step(p) + self.shift

    def gradient(self, w: Vec) -> Vec:
        """That of the function p -> w · p, as a function of voxel coordinates."""
        a, b, c = self.rows
        columns = b.cross(c), c.cross(a), a.cross(b)  # of the rows' inverse, times `scale`
        scale = a.dot(columns[0])
        return Vec(*(w.dot(k) * (n / scale) for k, n in zip(columns, self.size, strict=True)))


class _Rays(NamedTuple):
    """The fields of a Pose, and the source."""

    origin: Sequence[Vec]  # at the panel's centre, for each column, and for each row
    direction: Sequence[Vec]  # likewise
    start: Number
    arc: Row
    functions: Sequence[Row]  # column, row, scale and depth
    source: Vec

    def pose(self, unusable: Number = 0.0) -> Row:
        vectors = (number for vector in (*self.origin, *self.direction) for number in vector)
        functions = (number for function in self.functions for number in function)
        return [*vectors, self.start, *self.arc, unusable, 0.0, 0.0, *functions]


def _rays(kind: str, vectors: Row, settings: Row) -> _Rays:
    world, frame, (nv, nu) = View.of(vectors), _Frame(settings), settings[15:]
    u, v = (_snapped(w, w.length()) for w in (frame.step(world.u), frame.step(world.v)))
    centre = frame.point(world.centre)
    magnitude = centre.length() + 1
    if kind == "parallel":
        source, ahead = centre, frame.step(world.source)
    else:
        source = frame.point(world.source)
        ahead, magnitude = centre - source, magnitude + source.length()
    distance = ahead.length()
    ahead = _snapped(ahead / distance, 1.0)

    def from_source(gradient: Vec) -> list[Number]:
        """The coefficients of gradient · (point - source)."""
        return [*gradient, -gradient.dot(source)]

    # Solve point - source = a u + b v + t ahead for (a, b, t).
    normals = v.cross(ahead), ahead.cross(u), u.cross(v)
    volume = normals[2].dot(ahead)
    column, row, along = (from_source(normal / volume) for normal in normals)
    to_middle = along[3]  # t at the point (0, 0, 0)
    nearest = _snapped(source + ahead * to_middle, magnitude)
    if kind == "parallel":
        origin, direction, start = (nearest, u, v), (ahead, _ZERO, _ZERO), -1e30
        scale = depth = [0.0, 0.0, 0.0, 1.0]
    else:
        direction = ahead, u / distance, v / distance
        origin, start = (nearest, direction[1] * to_middle, direction[2] * to_middle), -to_middle
        scale, inward = [number / distance for number in along], world.pivot - world.source
        depth = from_source(frame.gradient(inward) / inward.dot(inward))
    column, row = (  # counted from the first pixel
        [a + (count - 1) / 2 * b for a, b in zip(function, scale, strict=True)]
        for function, count in ((column, nu), (row, nv))
    )
    arc: tuple[Number, Number] = 0.0, 0.0
    if kind == "curved":
        bend, lift = world.bend_and_lift()
        arc = bend, snapped(lift, magnitude / v.length())  # or a level ray could leave its face
    functions = column, row, scale, depth
    return _Rays(origin, direction, start, arc, functions, _snapped(source, magnitude))


def _pencil(kind: str, rays: _Rays, settings: Row, lattice: Number) -> Row:
    """It means something only if the panel stands upright."""
    (o, o_per_u, _), (d, d_per_u, d_per_v) = rays.origin, rays.direction

    def area(a: Vec, b: Vec) -> Number:
        return a.x * b.y - a.y * b.x

    level_row, source_z = 0.0, rays.source.z
    if kind != "parallel":
        level_row = (settings[15] - 1) / 2 - d.z / d_per_v.z
        source_z = rounded(value(source_z / lattice)) * lattice
    line = d.x, d.y, area(d, o), d_per_u.x, d_per_u.y, area(d, o_per_u) + area(d_per_u, o)
    return [*line, rays.source.x, rays.source.y, source_z, level_row, d_per_v.z, rays.arc[0]]


def _is_usable(kind: str, vectors: Row, settings: Row, half_columns: Number) -> Number:
    """Whether a view is finite and not degenerate, by margins far wider than those of the checks.

    Within these bounds no square of a ray's numbers overflows float32. NaN fails every comparison.
    """
    world, frame = View.of([value(number) for number in vectors]), _Frame(settings)
    source, centre, u, v = (frame.step(vector) for vector in world[:4])
    ahead = source if kind == "parallel" else centre - source
    usable = abs(u.unit().cross(v.unit()).dot(ahead.unit())) > 1e-12
    usable = usable & (centre.length() + source.length() < 1e12)
    for step in u, v:
        size = step.length() if kind == "parallel" else step.length() / ahead.length()
        usable = usable & (size > 1e-15) & (size < 1e6)
    if kind != "parallel":
        usable = usable & (ahead.length() > 1e-12)
        usable = usable & (frame.step(world.pivot - world.source).length() > 1e-12)
    if kind == "curved":  # its rays are those of a flat panel, which ends at 90°
        usable = usable & (world.bend_and_lift()[0] * half_columns < math.radians(89))
    return usable


def _guarded(kind: str, vectors: Row, settings: Row, stand_in: Row, extras: Row) -> list[Row]:
    """A Pose and a Pencil, which are those of `stand_in` if the view is unusable."""
    usable = _is_usable(kind, vectors, settings, extras[0])
    safe = [where(usable, a, b) for a, b in zip(vectors, stand_in, strict=True)]
    rays = _rays(kind, safe, settings)
    return [rays.pose(where(usable, 0.0, 1.0)), _pencil(kind, rays, settings, extras[1])]


class _Formulas:
    def __init__(self, kind: str) -> None:
        def pose(*rows: Row) -> list[Row]:
            return [_rays(kind, *rows).pose()]

        def pencil(vectors: Row, settings: Row, lattice: Row) -> list[Row]:
            return [_pencil(kind, _rays(kind, vectors, settings), settings, lattice[0])]

        def usable(vectors: Row, settings: Row, extras: Row) -> list[Row]:
            return [[where(_is_usable(kind, vectors, settings, extras[0]), 1.0, 0.0)]]

        self.pose = Formula(pose, VIEW, _SETTINGS)
        self.pencil = Formula(pencil, VIEW, _SETTINGS, 1, on_gpus=False)
        self.usable = Formula(usable, VIEW, _SETTINGS, 1, on_gpus=False)
        self.guarded = Formula(
            functools.partial(_guarded, kind), VIEW, _SETTINGS, VIEW, 2, differentiable=False
        )


_FORMULAS = {kind: _Formulas(kind) for kind in ("flat", "curved", "parallel")}


def _declare_fused_kernels() -> None:
    """Every formula that a scan's vectors can be waiting for, followed by each of those above."""
    for kind, tables in _FORMULAS.items():
        placed = free_orbit.FORMULAS[kind == "parallel"]
        moved = (formula.then(placed) for formula in motion.FORMULAS.values())
        for first in (orbit.FORMULAS[kind], placed, *moved):
            first.then(tables.guarded), first.then(tables.pose)


_declare_fused_kernels()


@functools.lru_cache(maxsize=64)
def _settings(layout: Layout) -> tuple[float, ...]:
    return (*layout.frame, *map(float, layout.panel_shape))


def poses(scan: Scan, part: Part | None = None) -> Constant:
    """Those of a fixed scan, or of a part of one. Call it through `scan.derived` for the whole."""
    if part is None:
        return Constant(_FORMULAS[scan.layout.kind].pose(scan.vectors, _settings(scan.layout))[0])
    numbers = scan.derived(poses).array[part.views].copy()
    numbers[:, ROW] -= part.rows.start * numbers[:, SCALE]
    return Constant(numbers)


def pencils(scan: Scan, part: Part | None = None) -> Constant:
    """As `poses`."""
    if part is None:
        arguments = scan.vectors, _settings(scan.layout), (_lattice(scan),)
        return Constant(_FORMULAS[scan.layout.kind].pencil(*arguments)[0])
    numbers = scan.derived(pencils).array[part.views].copy()
    # Rounded first, so that a ray which is level in the whole is level in every part.
    numbers[:, _LEVEL_ROW] = numbers[:, _LEVEL_ROW].astype(np.float32)
    numbers[:, _LEVEL_ROW] -= part.rows.start
    return Constant(numbers)


def _lattice(scan: Scan) -> float:
    """A step to round the source's height to, so that each face's above it is exact in float32."""
    heights = _Frame(_settings(scan.layout)).point(Vec.of(scan.vectors)).z
    return float(np.spacing(np.float32(np.abs(heights).max() + scan.volume_shape[0] / 2 + 2)))


@functools.lru_cache(maxsize=64)
def _guards(layout: Layout, model: Model) -> tuple[tuple[float, ...], ...]:
    """A view that may stand in for an unusable one, and the extras of `_guarded`."""
    # FDK's model needs no rays, so it may widen its panel as far as it likes.
    half_columns = 0.0 if model is FDK else layout.panel_shape[1] / 2
    if layout.circle is not None:  # the stand-in must keep to the bounds of the tuned kernels
        return layout.circle, (half_columns, _lattice(sampled_circle(layout)))
    far = 4.0 * max(*layout.volume_shape, *layout.panel_shape)
    in_voxels = np.array([[far, 0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]])
    return tuple((in_voxels @ layout.steps.T).ravel().tolist()), (half_columns, 1.0)


def on_gpu(scan: Scan, model: Model, dtype: torch.dtype) -> Sequence[torch.Tensor]:
    """The poses and pencils of a scan whose vectors are on a GPU, with unusable views marked."""
    formula = _FORMULAS[scan.layout.kind].guarded
    others = _settings(scan.layout), *_guards(scan.layout, model)
    if scan.deferred is not None:
        return scan.deferred.then(formula, *others).values(dtype)
    return formula.values((scan.vectors, *others), dtype)


def fixed_on_host(scan: Scan, model: Model) -> tuple[Scan, torch.Tensor | None]:
    """A scan whose vectors are a CPU tensor, as a fixed one, and which of its views are unusable.

    Those have been replaced. There can be some only where a tracer or `vmap` hid their values.
    """
    vectors, (stand_in, extras) = scan.vectors.numpy(force=True), _guards(scan.layout, model)
    usable = _FORMULAS[scan.layout.kind].usable(vectors, _settings(scan.layout), extras[:1])[0] > 0
    fixed = Scan.fixed(scan.layout, np.where(usable, vectors, stand_in)).kept()
    return fixed, None if usable.all() else torch.from_numpy(~usable[..., 0])


def pose_rates(scan: Scan, rates: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """How fast the poses change, if the vectors change at `rates`. Those on a GPU have `dtype`."""
    vectors = torch.from_numpy(scan.vectors) if scan.is_fixed else scan.vectors
    arguments = vectors, _settings(scan.layout)
    return _FORMULAS[scan.layout.kind].pose.values(arguments, dtype, rates)[0]


def tensor_gradients(
    scan: Scan, by_poses: torch.Tensor, wanted: Sequence[bool]
) -> Sequence[torch.Tensor | None]:
    """The gradients for those of `scan.tensors` that are `wanted`, from that for its poses."""
    formula, settings = _FORMULAS[scan.layout.kind].pose, _settings(scan.layout)
    if scan.deferred is not None:
        return scan.deferred.then(formula, settings).gradients(by_poses, wanted)
    return [formula.gradients((scan.vectors, settings), [by_poses], VIEW)]
