"""The bodies of the torch operators, below autograd.

The data's leading axes begin with the scan's batch. A scan whose vectors are a CPU tensor runs as a
fixed one, with all that the host can then work out for it.
"""

from collections.abc import Sequence

import torch

from .. import _backends
from .._backends import tables
from .._compat.torch_internals import on_device
from .._core.arrays import as_computed
from .._core.scan import Scan
from .._models import WEDGE, Model
from . import helical, sweep
from .operator import Operator


def apply(scan: Scan, operator: Operator, transposed: bool, source: torch.Tensor) -> torch.Tensor:
    """The operator's result."""
    shape = (*source.shape[:-3], *operator.shapes(scan, transposed)[1])
    model, unusable = operator.model, None
    if model and not scan.is_fixed:
        scan, unusable = _ready(scan, model, source.device)
    if operator.placement:
        result = sweep.apply(scan, operator, transposed, source.detach(), shape)
    elif not source.numel() or 0 in shape:
        return source.new_zeros(shape)
    else:
        result = source.new_empty(shape)
        with on_device(source.get_device()):
            if model is WEDGE:
                helical.compute(scan, operator, transposed, source.contiguous(), result)
            elif model:
                _backends.run(scan, model, transposed, source.contiguous(), result)
            elif operator.prefilter:
                operator.prefilter.run(scan, transposed, source.contiguous(), result)
    return result if unusable is None else _spoilt(result, unusable, transposed)


def tensor_gradients(
    scan: Scan,
    operator: Operator,
    volumes: torch.Tensor,
    projections: torch.Tensor,
    wanted: Sequence[bool] = (True,),
) -> Sequence[torch.Tensor | None]:
    """The derivatives of <projections, operator(volumes)> for those of `scan.tensors` wanted."""
    model, device = operator.model, scan.tensors[0].device
    assert model is not None
    if not (volumes.numel() and projections.numel()):
        return [tensor.new_zeros(tensor.shape) for tensor in scan.tensors]
    ready = _ready(scan, model, volumes.device)[0]
    if operator.placement:
        by_poses = sweep.pose_gradient(ready, operator, volumes.detach(), projections.detach())
    else:
        volumes, projections = volumes.contiguous(), projections.contiguous()
        with on_device(volumes.get_device()):
            if scan.layout.beam == "rays":
                return [_backends.ray_gradient(ready, model, volumes, projections).to(device)]
            by_poses = _backends.pose_gradient(ready, model, volumes, projections)
    if by_poses.is_cuda and device.type == "cpu":  # the formula's kernel is quicker than the host
        there = Scan(scan.layout, scan.vectors.detach().to(by_poses.device, non_blocking=True))
        return [
            g if g is None else g.cpu() for g in tables.tensor_gradients(there, by_poses, wanted)
        ]
    return tables.tensor_gradients(scan, by_poses.to(device), wanted)


def vector_tangent(
    scan: Scan,
    operator: Operator,
    transposed: bool,
    source: torch.Tensor,
    rates: torch.Tensor,
    shape: tuple[int, ...],
) -> torch.Tensor:
    """How fast the result changes, if the scan's vectors, a tensor, change at `rates`.

    Host data is computed whole and on the CPU, whatever the operator's placement.
    """
    model, source = operator.model, as_computed(source).contiguous()
    assert model is not None
    result = source.new_zeros(shape)
    if not (source.numel() and result.numel()):
        return result
    scan, unusable = _ready(scan, model, source.device)
    rates = rates.to("cpu" if scan.is_fixed else source.device)
    with on_device(source.get_device()):
        if scan.layout.beam == "rays":
            _backends.ray_tangent(scan, model, source, rates, result)
        else:
            _backends.pose_tangent(scan, model, transposed, source, rates, result)
    return result if unusable is None else _spoilt(result, unusable, transposed)


def _ready(scan: Scan, model: Model, data: torch.device) -> tuple[Scan, torch.Tensor | None]:
    """A scan of tensors as the back ends take it, and its unusable views if it is now fixed."""
    device, is_list = scan.tensors[0].device, scan.layout.beam == "rays"
    if device != data and (is_list or device.type != "cpu"):
        scan, device = Scan(scan.layout, scan.vectors.detach().to(data)), data
    return (
        scan.derived(tables.fixed_on_host, model)
        if device.type == "cpu" and not is_list
        else (scan, None)
    )


def _spoilt(result: torch.Tensor, unusable: torch.Tensor, is_volume: bool) -> torch.Tensor:
    """With NaN wherever one of the (..., views) that are unusable has had a say."""
    mask = unusable.any(-1, keepdim=True) if is_volume else unusable
    between = (1,) * (result.ndim - 2 - mask.ndim)
    mask = mask.reshape(*mask.shape[:-1], *between, -1, 1, 1)
    return result.masked_fill_(mask.to(result.device), torch.nan)
