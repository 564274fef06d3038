"""The CUDA back end: sends a call down the route of its family of kernels."""

import torch

from ..scan.core import Scan
from .choice import Choice, choose
from .launch import Launcher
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
    "oblique": (generic.scatter_voxels, oblique.voxel_back),
}
_ROUTES = {"Joseph": _JOSEPH_ROUTES, "FDK": _VOXEL_ROUTES}


def run(
    scan: Scan, model: str, to_volume: bool, source: torch.Tensor, target: torch.Tensor
) -> None:
    launch, choice = Launcher(source.get_device()), Choice("generic")
    if source.dtype == torch.float32:
        choice = scan.derived(choose, model, launch.limits.shared)
    route = _ROUTES.get(model, _RAY_ROUTES)[choice.family][to_volume]
    route(Call(launch, scan, model, choice, source, target))


def pose_gradient(
    scan: Scan, model: str, volumes: torch.Tensor, projections: torch.Tensor
) -> torch.Tensor:
    """(shares, views, POSE), to be added up."""
    launch = Launcher(volumes.get_device())
    return generic.pose_gradient(Call(launch, scan, model, Choice("generic"), volumes, projections))
