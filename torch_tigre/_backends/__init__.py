"""Runs a projection model on the device that the data is on.

In each function the data is contiguous and not empty. Its axes before the last three are a batch,
which begins with the scan's own. The scan is fixed, or else has its vectors on the data's GPU. A
list of rays is always a tensor on the data's device.
"""

import torch

from .._core.scan import Part, Scan
from .._models import Model
from . import cpu, cuda, tables


def run(
    scan: Scan,
    model: Model,
    to_volume: bool,
    source: torch.Tensor,
    target: torch.Tensor,
    part: Part | None = None,
) -> None:
    """Fill `target`. With a `part`, the two tensors hold its slices and its rows alone."""
    (cuda if source.is_cuda else cpu).run(scan, model, to_volume, source, target, part)


def pose_gradient(
    scan: Scan,
    model: Model,
    volumes: torch.Tensor,
    projections: torch.Tensor,
    part: Part | None = None,
) -> torch.Tensor:
    """The derivative of <projections, model(volumes)> for each pose, in float64 on their device."""
    backend = cuda if volumes.is_cuda else cpu
    shares = backend.pose_gradient(scan, model, volumes, projections, part)
    sums = shares[0] if len(shares) == 1 else shares.sum(0)
    if part:  # back through `tables.poses`
        sums[:, tables.SCALE].sub_(sums[:, tables.ROW], alpha=part.rows.start)
    return sums


def pose_tangent(
    scan: Scan,
    model: Model,
    to_volume: bool,
    source: torch.Tensor,
    rates: torch.Tensor,
    target: torch.Tensor,
) -> None:
    """Fill `target` with how fast the result changes, if the scan's vectors change at `rates`."""
    (cuda if source.is_cuda else cpu).pose_tangent(scan, model, to_volume, source, rates, target)


def ray_gradient(
    scan: Scan, model: Model, volumes: torch.Tensor, integrals: torch.Tensor
) -> torch.Tensor:
    """The derivative of <integrals, model(volumes)> for a list of rays, in their shape and type."""
    return (cuda if volumes.is_cuda else cpu).ray_gradient(scan, model, volumes, integrals)


def ray_tangent(
    scan: Scan, model: Model, volumes: torch.Tensor, rates: torch.Tensor, target: torch.Tensor
) -> None:
    """Fill `target` with how fast the integrals change, if a list of rays changes at `rates`."""
    # An integral depends on its own ray alone, so one item's gradient holds its whole Jacobian.
    batch, rays = scan.batch_shape, scan.views
    items, results = volumes.view(*batch, -1, *scan.volume_shape), target.view(*batch, -1, rays)
    ones = volumes.new_ones(*batch, rays, 1, 1)
    for item, result in zip(items.unbind(-4), results.unbind(-2), strict=True):
        result.copy_((ray_gradient(scan, model, item.contiguous(), ones) * rates).sum(-1))
