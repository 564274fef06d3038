"""Runs a projection model on the device that the data is on."""

import torch

from ..scan.core import Part, Scan
from . import cpu, cuda, tables


def run(
    scan: Scan,
    model: str,
    to_volume: bool,
    source: torch.Tensor,
    target: torch.Tensor,
    part: Part | None = None,
) -> None:
    """Fill `target`. Both are contiguous and not empty. Axes before the last three are a batch.

    `model` is "Siddon", "interpolated", "Joseph" or "FDK", and `to_volume` gives the direction.
    With a `part`, the two tensors hold its slices and its rows alone.
    """
    (cuda if source.is_cuda else cpu).run(scan, model, to_volume, source, target, part)


def pose_gradient(
    scan: Scan,
    model: str,
    volumes: torch.Tensor,
    projections: torch.Tensor,
    part: Part | None = None,
) -> torch.Tensor:
    """The derivative of <projections, model(volumes)> for `tables.pose_numbers`, in float64.

    The data is as for `run`, and the result is on its device.
    """
    backend = cuda if volumes.is_cuda else cpu
    sums = backend.pose_gradient(scan, model, volumes, projections, part).sum(0)
    if part:  # back through `tables.poses`
        sums[:, tables.SCALE].sub_(sums[:, tables.ROW], alpha=part.rows.start)
    return sums
