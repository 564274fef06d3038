"""Tells torch.compile to take the operators whole. Each argument is a tensor or a plain value.

This imports Dynamo, which takes over a second, so it is itself imported only while Dynamo traces.
These wrappers are needed because Dynamo has already judged the operators by then.
"""

from typing import Any

import torch

from .._core.scan import Scan
from .._execution.placement import Placement
from .._geometry.rays import rays_of
from .._geometry.recipe import Recipe
from . import operators, ray_list


def _source(key: str) -> Scan | Recipe:
    return Recipe.named(key) or Scan.named(key)


def _scan(key: str, tensors: dict[str, torch.Tensor], *how: Any) -> Scan:
    source = _source(key)
    return source if isinstance(source, Scan) else source.scan(tensors, *how)


@torch.compiler.allow_in_graph
def operator(
    name: str, x: torch.Tensor, key: str, tensors: dict[str, torch.Tensor], places: Any, *rest: Any
) -> torch.Tensor:
    function = getattr(operators, name)
    scan = _scan(key, tensors, x.device, function in operators.FDK_OPERATORS)
    placement = places and Placement(places[0], places[1] and int(places[1]), places[2])
    return function(x, scan, placement, *rest)


@torch.compiler.allow_in_graph
def rays(key: str, tensors: dict[str, torch.Tensor], index: Any, device: torch.device) -> Any:
    return rays_of(_scan(key, tensors, device), index, device)


@torch.compiler.allow_in_graph
def project_rays_of_projector(
    x: torch.Tensor, origins: Any, directions: Any, key: str, model: str
) -> torch.Tensor:
    layout = _source(key).layout
    return ray_list.integrate(x, origins, directions, ray_list.volume_of(layout), model)


@torch.compiler.allow_in_graph
def project_rays_of_geometry(*arguments: Any) -> torch.Tensor:
    return ray_list.integrate_on_traced_grid(*arguments)
