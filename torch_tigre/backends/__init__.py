"""Runs a projection model on the device that the data is on."""

import torch

from ..scan.core import Scan
from . import cpu, cuda


def run(
    scan: Scan, model: str, to_volume: bool, source: torch.Tensor, target: torch.Tensor
) -> None:
    """Fill `target`. Both are contiguous and not empty. Axes before the last three are a batch.

    `model` is "Siddon", "interpolated", "Joseph" or "FDK", and `to_volume` gives the direction.
    """
    (cuda if source.is_cuda else cpu).run(scan, model, to_volume, source, target)


def pose_gradient(
    scan: Scan, model: str, volumes: torch.Tensor, projections: torch.Tensor
) -> torch.Tensor:
    """The derivative of <projections, model(volumes)> for `tables.pose_numbers`, in float64.

    The data is as for `run`, and the result is on its device.
    """
    return (
        (cuda if volumes.is_cuda else cpu).pose_gradient(scan, model, volumes, projections).sum(0)
    )
