"""TIGRE's torch modules, on a `Projector`. New code can use that directly."""

from typing import Any

import torch

from .._core.arrays import Array
from ..projector import Projector


class _Binding(torch.nn.Module):
    def __init__(self, geo: Any, angles: Any = None, gpuids: Any = None) -> None:
        super().__init__()
        self.geo, self.gpuids = geo, gpuids
        if isinstance(gpuids, list | tuple):  # TIGRE's bindings list them as strings
            gpuids = [int(gpu) if isinstance(gpu, str) else gpu for gpu in gpuids]
        self.projector = Projector(geo, angles, gpuids=gpuids)
        self.volume_dimension = list(self.projector.domain_shape)
        self.sinogram_dimension = list(self.projector.range_shape)


class A(_Binding):
    """The Siddon projector, from (..., nz, ny, nx) to (..., views, nv, nu)."""

    def forward(self, x: Array) -> Array:
        return self.projector(x)


class At(_Binding):
    """The exact transpose of `A`. TIGRE's is the "FDK" backprojection, which has another scale."""

    def forward(self, x: Array) -> Array:
        return self.projector.Atb(x, "matched")


def create_pytorch_operator(geo: Any, angles: Any = None, gpuids: Any = None) -> tuple[A, At]:
    """The projector and its exact transpose, as modules."""
    return A(geo, angles, gpuids), At(geo, angles, gpuids)
