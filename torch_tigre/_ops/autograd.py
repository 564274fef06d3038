"""The derivatives of the torch operators of library.py, for tracers and for `torch.func`.

`apply` is linear in its data, so its tangent for that is itself, and its backward its transpose.
`vector_gradient` and `vector_tangent` are its two derivatives for a scan's vectors. The data's
leading axes begin with the scan's batch: see broadcasting.py.
"""

import inspect
from typing import Any, NoReturn

import torch

from .._compat.torch_internals import (
    below_autograd,
    tensors_are_fake,
    transforms_are_active,
    untraced,
)
from .._core.layout import Layout
from .._core.scan import Scan
from .._execution import Operator

_ops = torch.ops.torch_tigre

Vectors = torch.Tensor | None
Static = Scan | Layout  # a fixed scan, or the layout that goes with some vectors
Axes = tuple[int | None, ...]  # for `vmap`


def linear(x: torch.Tensor, scan: Scan, operator: Operator, transposed: bool) -> torch.Tensor:
    """As `eager.linear`, through the torch operator."""
    if scan.is_fixed:
        return _linear(x, None, scan, operator, transposed)
    return _linear(x, scan.vectors, scan.layout, operator, transposed)


def _linear(x: torch.Tensor, vectors: Vectors, *rest: Any) -> torch.Tensor:
    """`Linear.apply`, without its cost where no kind of derivative is being taken."""
    wanted = x.requires_grad or (vectors is not None and vectors.requires_grad)
    if (wanted and torch.is_grad_enabled()) or transforms_are_active():
        return Linear.apply(x, vectors, *rest)
    return Linear.forward(x, vectors, *rest)


_untraced_linear = untraced(_linear)


class Linear(torch.autograd.Function):
    """It saves the data only if the vectors need a gradient."""

    @staticmethod
    def forward(
        x: torch.Tensor, vectors: Vectors, static: Static, operator: Operator, transposed: bool
    ) -> torch.Tensor:
        # A traced graph may outlive a fixed scan, so it gets all of it, where a call gets its key.
        is_real = type(x) in (torch.Tensor, torch.nn.Parameter) and not tensors_are_fake()
        name = static.key if isinstance(static, Scan) and is_real else static.text
        with below_autograd():
            return _ops.apply.default(x, vectors, name, operator.text, transposed)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        x, vectors, ctx.static, ctx.operator, ctx.transposed = inputs
        ctx.is_fixed = vectors is None
        if not ctx.is_fixed:
            ctx.save_for_backward(x if vectors.requires_grad else None, vectors)
            ctx.save_for_forward(x, vectors)
            ctx.set_materialize_grads(False)  # or a missing tangent would pass for one of zeros

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        x, vectors = (None, None) if ctx.is_fixed else ctx.saved_tensors
        by_x = by_vectors = None
        if gradient is not None and ctx.needs_input_grad[0]:
            # Dynamo gets here if a compiled function calls backward() on what was computed eagerly.
            run = _untraced_linear if torch.compiler.is_dynamo_compiling() else _linear
            by_x = run(gradient, vectors, ctx.static, ctx.operator, not ctx.transposed)
        if gradient is not None and ctx.needs_input_grad[1]:
            data = (gradient, x) if ctx.transposed else (x, gradient)
            by_vectors = _vector_gradient(*data, vectors, ctx.static, ctx.operator)
        return by_x, by_vectors, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Vectors, rates: Vectors, *_: None) -> torch.Tensor:
        # Any operation here but a Function's would make jacfwd(jacfwd) silently wrong.
        x, vectors = (None, None) if ctx.is_fixed else ctx.saved_tensors
        rest = ctx.static, ctx.operator, ctx.transposed
        by_x = None if tangent is None else Linear.apply(tangent, vectors, *rest)
        if rates is None:
            return by_x  # type: ignore[return-value]
        if ctx.transposed and ctx.static.beam == "rays":
            _first_derivatives_only()  # users reach this map only as a backward pass
        by_vectors = VectorTangent.apply(x, vectors, rates, *rest)
        return by_vectors if by_x is None else _Sum.apply(by_x, by_vectors)

    @staticmethod
    def vmap(info: Any, axes: Axes, x: torch.Tensor, vectors: Any, *rest: Any) -> tuple[Any, int]:
        if axes[1] is None:  # the new axis goes after the scan's batch
            place = len(rest[0].batch_shape) if vectors is None else vectors.ndim - 2
            return Linear.apply(x.movedim(axes[0], place), vectors, *rest), place  # type: ignore[arg-type]
        if axes[0] is None and not rest[-1]:
            return _unfolded(info, Linear.apply(x, _folded(info, vectors, axes[1], -2), *rest), -3)
        return Linear.apply(*_leading(info, axes, x, vectors), *rest), 0


def _first_derivatives_only(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "The geometry has first derivatives only, and this differentiates one of them again. "
        "Detach the geometry's gradient, or the geometry."
    )


class _FirstOrder(torch.autograd.Function):
    """A derivative for the geometry, which has none of its own."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        pass

    backward = jvp = staticmethod(_first_derivatives_only)  # type: ignore[assignment]


@untraced
def _vector_gradient(*arguments: Any) -> torch.Tensor:
    if torch.is_grad_enabled() or transforms_are_active():
        return VectorGradient.apply(*arguments)
    return VectorGradient.forward(*arguments)


class VectorGradient(_FirstOrder):
    """The derivative of <projections, operator(volumes)> with respect to the vectors."""

    @staticmethod
    def forward(
        volumes: torch.Tensor,
        projections: torch.Tensor,
        vectors: torch.Tensor,
        layout: Layout,
        operator: Operator,
    ) -> torch.Tensor:
        with below_autograd():
            return _ops.vector_gradient.default(
                volumes, projections, vectors, layout.text, operator.text
            )

    @staticmethod
    def vmap(info: Any, axes: Axes, *arguments: Any) -> tuple[torch.Tensor, int]:
        volumes, projections, vectors, *rest = arguments
        if axes[0] is not None:
            return VectorGradient.apply(*_leading(info, axes, *arguments[:3]), *rest), 0
        folded = _folded(info, projections, axes[1], -3), _folded(info, vectors, axes[2], -2)
        return _unfolded(info, VectorGradient.apply(volumes, *folded, *rest), -2)


class VectorTangent(_FirstOrder):
    """How fast the operator's result changes, if the vectors change at `rates`."""

    @staticmethod
    def forward(
        x: torch.Tensor,
        vectors: torch.Tensor,
        rates: torch.Tensor,
        layout: Layout,
        operator: Operator,
        transposed: bool,
    ) -> torch.Tensor:
        with below_autograd():
            return _ops.vector_tangent.default(
                x, vectors, rates, layout.text, operator.text, transposed
            )

    @staticmethod
    def vmap(info: Any, axes: Axes, *arguments: Any) -> tuple[torch.Tensor, int]:
        x, vectors, rates, *rest = arguments
        if axes[0] is not None or rest[-1]:
            return VectorTangent.apply(*_leading(info, axes, *arguments[:3]), *rest), 0
        folded = _folded(info, vectors, axes[1], -2), _folded(info, rates, axes[2], -2)
        return _unfolded(info, VectorTangent.apply(x, *folded, *rest), -3)


class _Sum(_FirstOrder):
    generate_vmap_rule = True

    @staticmethod
    def forward(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a + b


def _leading(info: Any, axes: Axes, *tensors: torch.Tensor) -> list[torch.Tensor]:
    """Each with the mapped axis first, which it gains if it has none."""
    return [
        t.expand(info.batch_size, *t.shape) if axis is None else t.movedim(axis, 0)
        for t, axis in zip(tensors, axes, strict=False)
    ]


def _folded(info: Any, tensor: torch.Tensor, axis: int | None, views: int) -> torch.Tensor:
    """With the mapped axis merged into that of the views, so that one volume serves them all."""
    return _leading(info, (axis,), tensor)[0].movedim(0, views - 1).flatten(views - 1, views)


def _unfolded(info: Any, tensor: torch.Tensor, views: int) -> tuple[torch.Tensor, int]:
    return tensor.unflatten(views, (info.batch_size, -1)), tensor.ndim + views


# Function.apply inspects the signature at every call.
Linear.forward.__signature__ = inspect.signature(Linear.forward)  # type: ignore[attr-defined]
