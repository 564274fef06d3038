"""The one torch operator that everything goes through, and its derivatives.

Every operator is linear, so its tangent is itself and its backward is its transpose.

An operator's name is a model's or a prefilter's. For host data that is computed in pieces it is
"model@placement", or for the whole of FDK "FDK:prefilter@placement". Exported graphs store these.
"""

import functools
import inspect
from typing import Any

import torch
from torch.autograd import forward_ad

from . import backends, streaming
from .analytic.prefilter import Prefilter, input_shape
from .arrays import computed_in
from .scan.core import Scan
from .untraced import untraced

PROJECTION_TYPES = ("Siddon", "interpolated", "Joseph")
MODELS = (*PROJECTION_TYPES, "FDK")  # untransposed, each makes projections


@functools.lru_cache(maxsize=256)
def parse(operator: str) -> tuple[str, Prefilter | None, str]:
    """The model, the prefilter and the placement, of those that it has."""
    name, _, where = operator.partition("@")
    model, _, rest = name.partition(":")
    if model not in MODELS:
        model, rest = "", name
    return model, Prefilter.named(rest) if rest else None, where


def shapes(scan: Scan, operator: str, transposed: bool) -> tuple[tuple[int, ...], ...]:
    """The last three axes of the input, and of the output."""
    model, prefilter, _ = parse(operator)
    pair = scan.volume_shape, scan.projection_shape
    if prefilter:
        given = input_shape(scan, prefilter.views)
        pair = (scan.volume_shape, given) if model else (given, prefilter.output_shape(scan))
    return pair[::-1] if transposed else pair


@functools.lru_cache(maxsize=32)
def _recent(text: str) -> Scan:
    """Keeps a scan that only a loaded graph knows from being parsed anew at each call."""
    return Scan.named(text)


def _output_shape(x: torch.Tensor, scan: Scan, operator: str, transposed: bool) -> tuple[int, ...]:
    expected, result = shapes(scan, operator, transposed)
    if "@" in operator and not x.is_cpu:
        raise ValueError(
            f"This graph was traced to compute host data in pieces; got data on {x.device}. Pass "
            "CPU tensors, or trace it again on that device."
        )
    usable = not x.is_complex() if "@" in operator else x.dtype == computed_in(x)
    if x.shape[-3:] != expected or not usable:
        raise ValueError(
            f"The {operator} operator takes float32 or float64 of shape (..., "
            f"{str(expected)[1:]}; got {x.dtype} of shape {tuple(x.shape)}."
        )
    return (*x.shape[:-3], *result)


def _compute(x: torch.Tensor, name: str, operator: str, transposed: bool) -> torch.Tensor:
    scan = _recent(name) if ";" in name else Scan.named(name)
    shape = _output_shape(x, scan, operator, transposed)
    (model, prefilter, where), source = parse(operator), x.detach() if x.requires_grad else x
    if where:
        return streaming.apply(scan, model, prefilter, transposed, source, shape, where)
    output = x.new_empty(shape)
    if output.numel():
        with torch.cuda.device(x.get_device()):  # which does nothing for the CPU's -1
            if prefilter:
                prefilter.run(scan, transposed, source.contiguous(), output)
            else:
                backends.run(scan, model, transposed, source.contiguous(), output)
    return output


def linear(x: torch.Tensor, scan: Scan, operator: str, transposed: bool) -> torch.Tensor:
    """`Linear.apply`, without its cost where no kind of derivative is being taken."""
    backward = x.requires_grad and torch.is_grad_enabled()
    if backward or forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return Linear.apply(x, scan, operator, transposed)
    return Linear.forward(x, scan, operator, transposed)


_untraced_linear = untraced(linear)


class Linear(torch.autograd.Function):
    """`operator`, or its transpose, over the last three axes. Only the scan is saved."""

    @staticmethod
    def forward(x: torch.Tensor, scan: Scan, operator: str, transposed: bool) -> torch.Tensor:
        # A tracer's tensors are of a subclass. Its graph may outlive the scan, so it gets it all.
        name = scan.key if type(x) in (torch.Tensor, torch.nn.Parameter) else scan.text
        with torch._C._AutoDispatchBelowAutograd():
            return _linear(x, name, operator, transposed)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        _, ctx.scan, ctx.operator, ctx.transposed = inputs

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # Dynamo gets here if a compiled function calls backward() on what was computed eagerly.
        run = _untraced_linear if torch.compiler.is_dynamo_compiling() else linear
        return run(gradient, ctx.scan, ctx.operator, not ctx.transposed), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: None) -> torch.Tensor:
        # Any other torch operation here would make jacfwd(jacfwd) silently wrong.
        return Linear.apply(tangent, ctx.scan, ctx.operator, ctx.transposed)

    @staticmethod
    def vmap(
        _: Any, axes: tuple[Any, ...], x: torch.Tensor, *rest: Any
    ) -> tuple[torch.Tensor, int]:
        return Linear.apply(x.movedim(axes[0], 0), *rest), 0


# Function.apply inspects the signature at every call.
Linear.forward.__signature__ = inspect.signature(Linear.forward)  # type: ignore[attr-defined]

_library = torch.library.Library("torch_tigre", "DEF")
_library.define(
    "linear(Tensor x, str scan, str operator, bool transposed) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_linear = torch.ops.torch_tigre.linear.default
_library.impl("linear", _compute, "CPU")
_library.impl("linear", _compute, "CUDA")
for _key in ("Autograd", "FuncTorchDynamicLayerFrontMode"):  # for derivatives of exported graphs
    _library.impl("linear", lambda x, name, *rest: Linear.apply(x, _recent(name), *rest), _key)
torch.library.register_fake(
    "torch_tigre::linear",
    lambda x, name, *rest: x.new_empty(
        _output_shape(x, Scan.named(name), *rest), dtype=computed_in(x)
    ),
    lib=_library,
)
