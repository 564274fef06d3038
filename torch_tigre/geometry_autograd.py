"""A projection model as a function of its geometry too.

The kernels differentiate with respect to each view's pose, and torch carries that back through the
formulas that made the poses. The poses' values are never read: the `Scan` has them already.
"""

from typing import Any

import torch

from . import backends, streaming
from .autograd import linear, parse
from .backends import tables
from .scan.core import Scan


def apply(
    x: torch.Tensor, scan: Scan, model: str, transposed: bool, table: torch.Tensor | None
) -> torch.Tensor:
    """`linear`, with a gradient for any `table`: a tensor that stands for the scan's."""
    if table is None:
        return linear(x, scan, model, transposed)
    return Posed.apply(x, tables.pose_numbers(scan, table), scan, model, transposed)


class Posed(torch.autograd.Function):
    @staticmethod
    def forward(
        x: torch.Tensor, poses: torch.Tensor, scan: Scan, model: str, transposed: bool
    ) -> torch.Tensor:
        return linear(x, scan, model, transposed)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        x, poses, ctx.scan, ctx.model, ctx.transposed = inputs
        ctx.save_for_backward(x, poses)
        ctx.save_for_forward(poses)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        (x, poses), by_x, by_poses = ctx.saved_tensors, None, None
        if gradient is not None and ctx.needs_input_grad[0]:
            by_x = Posed.apply(gradient, poses, ctx.scan, ctx.model, not ctx.transposed)
        if gradient is not None and ctx.needs_input_grad[1]:
            data = (gradient, x) if ctx.transposed else (x, gradient)
            by_poses = PoseGradient.apply(*data, poses, ctx.scan, ctx.model)
        return by_x, by_poses, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, moved: torch.Tensor | None, *_: None) -> torch.Tensor:
        if moved is not None:
            raise NotImplementedError("The geometry has reverse-mode derivatives only.")
        return Posed.apply(tangent, *ctx.saved_tensors, ctx.scan, ctx.model, ctx.transposed)

    @staticmethod
    def vmap(
        _: Any, axes: tuple[Any, ...], x: torch.Tensor, *rest: Any
    ) -> tuple[torch.Tensor, int]:
        return Posed.apply(x.movedim(axes[0], 0), *rest), 0


class PoseGradient(torch.autograd.Function):
    """The derivative of <projections, model(volumes)> with respect to the poses."""

    @staticmethod
    def forward(
        volumes: torch.Tensor,
        projections: torch.Tensor,
        poses: torch.Tensor,
        scan: Scan,
        model: str,
    ) -> torch.Tensor:
        if not volumes.numel():
            return torch.zeros_like(poses)
        model, _, where = parse(model)
        if where:
            return streaming.pose_gradient(
                scan, model, volumes.detach(), projections.detach(), where
            )
        volumes, projections = (
            t.detach().resolve_neg().contiguous() for t in (volumes, projections)
        )
        with torch.cuda.device(volumes.get_device()):
            return backends.pose_gradient(scan, model, volumes, projections).cpu()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise NotImplementedError(
            "The geometry has first derivatives only, and this differentiates one of them again. "
            "Detach the geometry's gradient, or the geometry."
        )

    jvp = backward

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[torch.Tensor, int]:
        def item(i: int) -> list[Any]:
            return [
                a if axis is None else a.select(axis, i)
                for a, axis in zip(arguments, axes, strict=True)
            ]

        return torch.stack([PoseGradient.apply(*item(i)) for i in range(info.batch_size)]), 0
