"""An operator on ordinary tensors, with no tracer or transform at work.

That is most calls, and a small one is bound by the host. So these skip torch's dispatcher, keep the
scan and its tables for the backward pass, and take in any formula that the scan's vectors are still
waiting for. Everything else goes to autograd.py.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _execution
from .._compat.torch_internals import is_unobserved, untraced
from .._core.scan import Scan
from .._execution import Operator
from . import autograd


def linear(x: torch.Tensor, scan: Scan, operator: Operator, transposed: bool) -> torch.Tensor:
    """The operator or its transpose, with every derivative. See autograd.py for the shapes."""
    tensors = scan.tensors
    if not is_unobserved(x, *tensors):
        return autograd.linear(x, scan, operator, transposed)
    if torch.is_grad_enabled() and (x.requires_grad or any(t.requires_grad for t in tensors)):
        return _Eager.apply((scan, operator, transposed), x, *tensors)
    return _execution.apply(scan, operator, transposed, x)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: tuple[Scan, Operator, bool], x: torch.Tensor, *tensors: torch.Tensor
    ) -> torch.Tensor:
        ctx.call = call
        if tensors:
            ctx.save_for_backward(x if True in ctx.needs_input_grad[2:] else None, *tensors)
        return _execution.apply(*call, x)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # Dynamo gets here if a compiled function calls backward() on what was computed eagerly.
        return (_untraced_backward if torch.compiler.is_dynamo_compiling() else _backward)(
            ctx, gradient
        )


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    (scan, operator, transposed), (_, wants_x, *wanted) = ctx.call, ctx.needs_input_grad
    if wanted and (torch.is_grad_enabled() or not is_unobserved(gradient)):
        return None, *_observed_backward(ctx, gradient)
    by_x = linear(gradient, scan, operator, not transposed) if wants_x else None
    if True not in wanted:
        return None, by_x, *[None] * len(wanted)
    x = ctx.saved_tensors[0]
    volumes, projections = (gradient, x) if transposed else (x, gradient)
    return None, by_x, *_execution.tensor_gradients(scan, operator, volumes, projections, wanted)


_untraced_backward = untraced(_backward)


def _observed_backward(ctx: Any, gradient: torch.Tensor) -> Sequence[torch.Tensor | None]:
    """For a backward pass that is itself differentiated, transformed or traced."""
    (scan, operator, transposed), (_, wants_x, *wanted) = ctx.call, ctx.needs_input_grad
    (x, *tensors), deferred = ctx.saved_tensors, scan.deferred
    scan = Scan(scan.layout, tensors[0] if deferred is None else deferred.by_torch(tensors))
    by_x = autograd.linear(gradient, scan, operator, not transposed) if wants_x else None
    if True not in wanted:
        return by_x, *[None] * len(wanted)
    data = (gradient, x) if transposed else (x, gradient)
    by_vectors = autograd.VectorGradient.apply(*data, scan.vectors, scan.layout, operator)
    if deferred is None:
        return by_x, by_vectors
    return by_x, *deferred.gradients_by_torch(tensors, by_vectors, wanted)
