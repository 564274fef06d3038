"""Runs a projection model on the device that the data is on."""

import torch

from ..scan.core import Scan
from . import cpu, cuda


def run(
    scan: Scan, model: str, to_volume: bool, source: torch.Tensor, target: torch.Tensor
) -> None:
    """Fill `target`. Both are contiguous and not empty. Axes before the last three are a batch.

    `model` is "Siddon", "interpolated" or "FDK", and `to_volume` says which way the data goes.
    """
    (cuda if source.is_cuda else cpu).run(scan, model, to_volume, source, target)
