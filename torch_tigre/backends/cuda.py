"""The CUDA back end: sends a call down the route of its family of kernels."""

import torch

from ..scan.core import Part, Scan
from .choice import Choice, choose
from .launch import Launcher, limits
from .routes import generic, oblique, planar, upright
from .routes.call import Call

# By family: to the projections, and to the volume.
_RAY_ROUTES = {
    "generic": (generic.gather_rays, generic.scatter_rays),
    "planar": (planar.forward, planar.back),
    "upright": (upright.forward, upright.adjoint),
    "oblique": (oblique.forward, oblique.adjoint),
}
_JOSEPH_ROUTES = _RAY_ROUTES | {"upright": (oblique.forward, upright.adjoint)}
_VOXEL_ROUTES = {
    "generic": (generic.scatter_voxels, generic.gather_voxels),
    "planar": (planar.forward, planar.back),
    "upright": (upright.voxel_forward, oblique.voxel_back),
    "oblique": (oblique.voxel_forward, oblique.voxel_back),
}
_ROUTES = {"Joseph": _JOSEPH_ROUTES, "FDK": _VOXEL_ROUTES}


def run(
    scan: Scan,
    model: str,
    to_volume: bool,
    source: torch.Tensor,
    target: torch.Tensor,
    part: Part | None,
) -> None:
    launch = Launcher(source.get_device())
    choice = _choice(scan, model, source.dtype, launch.limits.shared, part is not None)
    route = _ROUTES.get(model, _RAY_ROUTES)[choice.family][to_volume]
    route(Call(launch, scan, part, model, choice, source, target))


def pose_gradient(
    scan: Scan, model: str, volumes: torch.Tensor, projections: torch.Tensor, part: Part | None
) -> torch.Tensor:
    """(shares, views, POSE), to be added up."""
    launch, choice = Launcher(volumes.get_device()), Choice("generic")
    return generic.pose_gradient(Call(launch, scan, part, model, choice, volumes, projections))


def family_of_parts(scan: Scan, model: str, dtype: torch.dtype) -> str:
    """The family that `run` takes on the current device."""
    return _choice(scan, model, dtype, limits(torch.cuda.current_device()).shared, True).family


def _choice(scan: Scan, model: str, dtype: torch.dtype, shared: int, in_parts: bool) -> Choice:
    if dtype != torch.float32:
        return Choice("generic")
    return scan.derived(choose, model, shared, in_parts)
