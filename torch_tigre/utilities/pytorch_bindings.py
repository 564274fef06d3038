"""TIGRE's torch modules, on a `Projector`. New code can use that directly."""

from typing import Any

import torch

from .._core.arrays import Array
from ..errors import one_of
from ..projector import Projector


def _projector(geo: Any, angles: Any, gpuids: Any) -> Projector:
    if isinstance(gpuids, (list, tuple)):  # TIGRE's bindings list them as strings
        gpuids = [int(gpu) if isinstance(gpu, str) else gpu for gpu in gpuids]
    return Projector(geo, angles, gpuids=gpuids)


def _fixed_projector(geo: Any, gpuids: Any) -> Projector:
    """The scan of an autograd function, which has no gradient for the geometry."""
    if not isinstance(geo, Projector):
        geo = _projector(geo, getattr(geo, "angles", None), gpuids)
    if geo._is_learned():
        raise ValueError(
            "geo must be fixed for AXFunction, ATBFunction and backprojection_type='FDK'; got a "
            "field that requires a gradient. Use a Projector, or backprojection_type='matched'."
        )
    return geo


class AXFunction(torch.autograd.Function):
    """`Ax` at `geo.angles`, whose backward is `Atb` with `backprojection_type`.

    The two dimensions are unused, as they follow from `geo`.
    """

    @staticmethod
    def forward(
        volume_input: torch.Tensor,
        geo: Any,
        gpuids: Any = None,
        volume_dimension: Any = None,
        sinogram_dimension: Any = None,
        backprojection_type: str = "matched",
    ) -> torch.Tensor:
        return _fixed_projector(geo, gpuids)(volume_input)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        _, geo, gpuids, *others = inputs
        ctx.arguments = _fixed_projector(geo, gpuids), gpuids, *others  # `geo` may change later

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return ATBFunction.apply(gradient, *ctx.arguments), *[None] * len(ctx.arguments)


class ATBFunction(torch.autograd.Function):
    """`Atb` at `geo.angles`, whose backward is `Ax`. The arguments are those of `AXFunction`."""

    @staticmethod
    def forward(
        sinogram_input: torch.Tensor,
        geo: Any,
        gpuids: Any = None,
        volume_dimension: Any = None,
        sinogram_dimension: Any = None,
        backprojection_type: str = "matched",
    ) -> torch.Tensor:
        return _fixed_projector(geo, gpuids).Atb(sinogram_input, backprojection_type)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        AXFunction.setup_context(ctx, inputs, output)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return AXFunction.apply(gradient, *ctx.arguments), *[None] * len(ctx.arguments)


class _Binding(torch.nn.Module):
    backprojection_type = "matched"  # for modules that were pickled without one

    def __init__(
        self, geo: Any, angles: Any = None, gpuids: Any = None, backprojection_type: str = "matched"
    ) -> None:
        super().__init__()
        self.geo, self.gpuids = geo, gpuids
        self.backprojection_type = one_of(
            "backprojection_type", backprojection_type, ("matched", "FDK")
        )
        self.projector = _projector(geo, angles, gpuids)
        self.volume_dimension = list(self.projector.domain_shape)
        self.sinogram_dimension = list(self.projector.range_shape)

    def _has_exact_gradient(self, x: Any) -> bool:
        return self.backprojection_type == "matched" or not isinstance(x, torch.Tensor)


class A(_Binding):
    """The Siddon projector, from (..., nz, ny, nx) to (..., views, nv, nu).

    The arguments are those of `create_pytorch_operator`.
    """

    def forward(self, x: Array) -> Array:
        if self._has_exact_gradient(x):
            return self.projector(x)
        return AXFunction.apply(x, self.projector, None, None, None, self.backprojection_type)


class At(_Binding):
    """The backprojector: by default, the exact transpose of `A`. It has the same arguments."""

    def forward(self, x: Array) -> Array:
        if self._has_exact_gradient(x):
            return self.projector.Atb(x, self.backprojection_type)
        return ATBFunction.apply(x, self.projector, None, None, None, self.backprojection_type)


def create_pytorch_operator(
    geo: Any, angles: Any = None, gpuids: Any = None, backprojection_type: str = "matched"
) -> tuple[A, At]:
    """The projector and the backprojector, as modules. Each is the other's backward pass.

    Args:
        geo, angles, gpuids: as for `Ax`.
        backprojection_type: "matched" is the exact transpose, so gradients are true. "FDK" gives
            the pair of TIGRE 3.1.3, whose backprojector has another scale, and whose gradients are
            therefore not true ones. Use it for a network that was tuned or trained on that.
    """
    return A(geo, angles, gpuids, backprojection_type), At(geo, angles, gpuids, backprojection_type)


class Operator:
    """`A` and `At` in one object: call it to project, and call its `T` to backproject."""

    def __init__(
        self, geo: Any, angles: Any = None, gpuids: Any = None, backprojection_type: str = "matched"
    ) -> None:
        self.geo, self.angles, self.gpuids = geo, angles, gpuids
        self.ax, self.atb = create_pytorch_operator(geo, angles, gpuids, backprojection_type)

    def __call__(self, x: Array) -> Array:
        return self.forward(x)

    def forward(self, x: Array) -> Array:
        return self.ax(x)

    def T(self, b: Array) -> Array:
        return self.backward(b)

    def backward(self, b: Array) -> Array:
        return self.atb(b)
