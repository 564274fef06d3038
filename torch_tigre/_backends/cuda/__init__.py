"""The CUDA back end: chooses a family of kernels for a call, and hands the call to it.

The generic family takes any call. A tuned family is a module with the four functions of `Family`.
An operator and its transpose get the same one, since only the kernels of one family settle grazing
rays alike.
"""

import math
from typing import Protocol

import torch

from ..._core.recent import Recent
from ..._core.scan import Part, Scan
from ..._models import FDK, Model
from ..._nvrtc import launch
from . import generic, oblique, planar, ray_list, standing, upright
from .bounds import Bounds, bounds_of
from .call import Aside, Call, Size
from .program import Draft, Program

_LARGE = 1 << 22  # voxels. A pass over fewer than this takes no longer than a launch.
_MOST_PROGRAMS = 256  # of one scan. A circle on the GPU needs one for each number of views.


class Family(Protocol):
    def serves(self, bounds: Bounds, model: Model, shared: int) -> bool:
        """Whether it may take a scan within these bounds, if a block may have `shared` bytes."""

    def to_projections(self, draft: Draft) -> None: ...

    def to_volume(self, draft: Draft) -> None: ...

    def workspace(self, model: Model, to_volume: bool, size: Size) -> list[int]:
        """Bounds on the elements of the tensors that a call on a part makes, but for its tables."""


TUNED: dict[str, Family] = {"planar": planar, "upright": upright, "oblique": oblique}  # best first


def family_of(scan: Scan, model: Model, dtype: torch.dtype, shared: int) -> Family | None:
    """The tuned family for a scan, and for any part of it, or None for the generic one."""
    return scan.derived(_family, model, shared) if dtype == torch.float32 else None


def workspace(
    scan: Scan, model: Model, dtype: torch.dtype, shared: int, to_volume: bool, size: Size
) -> list[int]:
    """As `Family.workspace`, for the family that takes this direction."""
    return (_towards(to_volume, scan, model, dtype, shared) or generic).workspace(
        model, to_volume, size
    )


def _towards(
    to_volume: bool, scan: Scan, model: Model, dtype: torch.dtype, shared: int
) -> Family | None:
    """FDK's model has no tuned forward kernel for a curved panel that is not upright.

    Its weights are smooth, so its two directions may differ in their family.
    """
    family = family_of(scan, model, dtype, shared)
    lacks_kernel = family is oblique and scan.layout.curved and model is FDK and not to_volume
    return None if lacks_kernel else family


def _family(scan: Scan, model: Model, shared: int) -> Family | None:
    (_, ny, nx), (nv, nu) = scan.volume_shape, scan.panel_shape
    # The tuned kernels count within a slice or a view in 32 bits. A slice has a margin of 2,
    # and the planar kernels keep two copies of four packs of it.
    if max((nx + 4) * (ny + 4) * 8, nu * max(nv, 4)) >= 2**31:
        return None
    # They also begin with a pass over the whole volume, which few rays would not repay.
    voxels = math.prod(scan.volume_shape)
    visits = math.prod(scan.projection_shape) * max(scan.volume_shape)
    if model.follows_rays and visits <= voxels and voxels >= _LARGE:
        return None
    bounds = bounds_of(scan)
    return None if bounds is None else bounds.derived(_first_that_serves, model, shared)


def _first_that_serves(bounds: Bounds, model: Model, shared: int) -> Family | None:
    families = (family for name, family in TUNED.items() if name in model.tuned)
    return next((f for f in families if f.serves(bounds, model, shared)), None)


def _call(
    scan: Scan, model: Model, source: torch.Tensor, target: torch.Tensor, part: Part | None = None
) -> Call:
    return Call(launch.Launcher(source.get_device()), scan, part, model, source, target)


def run(
    scan: Scan,
    model: Model,
    to_volume: bool,
    source: torch.Tensor,
    target: torch.Tensor,
    part: Part | None,
) -> None:
    call = _call(scan, model, source, target, part)
    if scan.layout.beam == "rays":
        return (ray_list.to_volume if to_volume else ray_list.to_integrals)(call)
    may_stand = part is None and scan.is_fixed and source.dtype == torch.float32
    found = scan.derived(_standing, model, call.launch.limits.shared) if may_stand else None
    if found is None:
        return _apply(call, to_volume)
    forward, back = (found.extra_bytes(way, call.batch) // source.itemsize for way in (False, True))

    def apply(restated: Scan, source: torch.Tensor, target: torch.Tensor) -> None:
        others = call.batch * (scan.views - restated.views) * call.nv * call.nu
        aside = Aside(others, (forward, back))
        own = launch.Launcher(source.get_device())  # which holds its tensors while it lives
        _apply(Call(own, restated, None, model, source, target, aside), to_volume)

    standing.run(found, to_volume, source, target, apply)


def _standing(scan: Scan, model: Model, shared: int) -> standing.Standing | None:
    """A restated scan, if it repays the copies of the data, and those leave the kernels room."""
    found = standing.standing(scan, model)
    if found is None or family_of(found.scan, model, torch.float32, shared) is None:
        return None
    # Beside a permuted volume, packs of it fit in 1.25 times the data only up to this ratio.
    voxels, rays = math.prod(scan.volume_shape), math.prod(scan.projection_shape)
    return None if found.moves_voxels and 3 * voxels > 5 * rays and voxels >= _LARGE else found


def _apply(call: Call, to_volume: bool) -> None:
    shared = call.launch.limits.shared
    family = _towards(to_volume, call.scan, call.model, call.source.dtype, shared)
    if family is None:
        (generic.to_volume if to_volume else generic.to_projections)(call)
    else:
        _program(call, family, to_volume).run(call)
    call.spoil_unusable(to_volume)


def _program(call: Call, family: Family, to_volume: bool) -> Program:
    """That of a whole call is kept with the bounds, which belong to one scan or to one circle."""
    if call.part:
        return _drafted(call, family, to_volume)
    kept, batch = (
        call.bounds.derived(_programs),
        (call.scan.batch_shape, call.batch, call.is_aligned),
    )
    key = to_volume, call.model, call.views, batch, call.aside, call.launch.limits
    return kept.get(key) or kept.add(key, _drafted(call, family, to_volume), 1)


def _programs(_: Bounds) -> Recent[Program]:
    return Recent(count=_MOST_PROGRAMS, room=_MOST_PROGRAMS)


def _drafted(call: Call, family: Family, to_volume: bool) -> Program:
    draft = Draft(call)
    (family.to_volume if to_volume else family.to_projections)(draft)
    return draft.program


def pose_gradient(
    scan: Scan, model: Model, volumes: torch.Tensor, projections: torch.Tensor, part: Part | None
) -> torch.Tensor:
    """(shares, ..., views, POSE), to be added up."""
    return generic.pose_gradient(_call(scan, model, volumes, projections, part))


def pose_tangent(
    scan: Scan,
    model: Model,
    to_volume: bool,
    source: torch.Tensor,
    rates: torch.Tensor,
    target: torch.Tensor,
) -> None:
    call = _call(scan, model, source, target)
    generic.pose_tangent(call, to_volume, rates)
    call.spoil_unusable(to_volume)


def ray_gradient(
    scan: Scan, model: Model, volumes: torch.Tensor, integrals: torch.Tensor
) -> torch.Tensor:
    return ray_list.gradient(_call(scan, model, volumes, integrals))
