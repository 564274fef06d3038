"""The torch operators that traced graphs hold. Exported ones keep calling them in later releases.

A scan reaches them as a string and a tensor. A fixed scan is all in the string, and has no tensor.
Any other has its layout there, and its vectors in the tensor.
"""

from collections.abc import Callable
from typing import Any

import torch

from .. import _execution
from .._compat import format1
from .._core.arrays import computed_in
from .._core.layout import Layout
from .._core.scan import Scan
from .._execution import Operator
from .autograd import Linear, Static, Vectors, linear


def _static(vectors: Vectors, name: str) -> Static:
    return Scan.named(name) if vectors is None else Layout.decode(name)


def _decoded(vectors: Vectors, name: str, operator: str) -> tuple[Scan, Operator]:
    scan = Scan.named(name) if vectors is None else Scan(Layout.decode(name), vectors)
    return scan, Operator.decode(operator)


def _result_shape(
    x: torch.Tensor, scan: Scan, operator: Operator, transposed: bool
) -> tuple[int, ...]:
    """It also checks what a loaded graph may have been given, which nothing else has."""
    expected, result = operator.shapes(scan, transposed)
    if operator.placement and not x.is_cpu:
        raise ValueError(
            f"This graph was traced to compute host data in pieces; got data on {x.device}. Pass "
            "CPU tensors, or trace it again on that device."
        )
    usable = not x.is_complex() if operator.placement else x.dtype == computed_in(x)
    batch = scan.batch_shape
    if x.shape[-3:] != expected or (batch and x.shape[:-3][: len(batch)] != batch) or not usable:
        shape = ", ".join(map(str, (*batch, "...", *expected)))
        raise ValueError(
            f"This operator takes float32 or float64 of shape ({shape}); got {x.dtype} of shape "
            f"{tuple(x.shape)}."
        )
    return (*x.shape[:-3], *result)


def _apply(
    x: torch.Tensor, vectors: Vectors, name: str, text: str, transposed: bool
) -> torch.Tensor:
    scan, operator = _decoded(vectors, name, text)
    _result_shape(x, scan, operator, transposed)
    return _execution.apply(scan, operator, transposed, x.detach() if x.requires_grad else x)


def _gradient(
    volumes: torch.Tensor, projections: torch.Tensor, vectors: torch.Tensor, name: str, text: str
) -> torch.Tensor:
    scan, operator = _decoded(vectors, name, text)
    (gradient,) = _execution.tensor_gradients(
        scan, operator, volumes.detach(), projections.detach()
    )
    assert gradient is not None
    return gradient


def _tangent(
    x: torch.Tensor,
    vectors: torch.Tensor,
    rates: torch.Tensor,
    name: str,
    text: str,
    transposed: bool,
) -> torch.Tensor:
    scan, operator = _decoded(vectors, name, text)
    shape = _result_shape(x, scan, operator, transposed)
    return _execution.vector_tangent(scan, operator, transposed, x.detach(), rates.detach(), shape)


def _fake_result(x: torch.Tensor, vectors: Vectors, *rest: Any) -> torch.Tensor:
    *_, name, text, transposed = rest
    shape = _result_shape(x, *_decoded(vectors, name, text), transposed)
    return x.new_empty(shape, dtype=computed_in(x))


def _with_derivatives(
    x: torch.Tensor, vectors: Vectors, name: str, text: str, transposed: bool
) -> torch.Tensor:
    """For a graph that calls the torch operator itself, as an exported one does."""
    return Linear.apply(x, vectors, _static(vectors, name), Operator.decode(text), transposed)


def _of_format_1(x: torch.Tensor, name: str, text: str, transposed: bool) -> torch.Tensor:
    return linear(x, Scan.named(name), Operator.from_fields(*format1.operator(text)), transposed)


def define(
    schema: str, body: Callable[..., torch.Tensor], fake: Callable[..., torch.Tensor]
) -> None:
    """Register an operator that has one body for both devices."""
    name = _library.define(f"{schema} -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, body, "CPU")
    _library.impl(name, body, "CUDA")
    torch.library.register_fake(f"torch_tigre::{name}", fake, lib=_library)


_library = torch.library.Library("torch_tigre", "DEF")
_NAMES = "str scan, str operator"
define(f"apply(Tensor x, Tensor? vectors, {_NAMES}, bool transposed)", _apply, _fake_result)
define(
    f"vector_gradient(Tensor volumes, Tensor projections, Tensor vectors, {_NAMES})",
    _gradient,
    lambda volumes, projections, vectors, *_: vectors.new_empty(vectors.shape),
)
define(
    f"vector_tangent(Tensor x, Tensor vectors, Tensor rates, {_NAMES}, bool transposed)",
    _tangent,
    _fake_result,
)
_library.impl("apply", _with_derivatives, "Autograd")
_library.impl("apply", _with_derivatives, "FuncTorchDynamicLayerFrontMode")
# Graphs of format 1 call this one.
_library.define(f"linear(Tensor x, {_NAMES}, bool transposed) -> Tensor")
_library.impl("linear", _of_format_1, "CompositeImplicitAutograd")
_library.impl("linear", _of_format_1, "FuncTorchDynamicLayerFrontMode")
