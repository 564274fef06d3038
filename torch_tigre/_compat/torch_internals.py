"""Every private name of torch that the package uses, each behind a function that says why."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

P = ParamSpec("P")
T = TypeVar("T")

_ORDINARY = (torch.Tensor, torch.nn.Parameter)
_UNCHANGED = contextlib.nullcontext()
_functorch = torch._C._functorch

below_autograd = torch._C._AutoDispatchBelowAutograd
in_bad_fork = torch.cuda._is_in_bad_fork


def current_stream_address(device: int) -> int:
    """The handle of torch's current stream, without the cost of making a `Stream`."""
    return torch._C._cuda_getCurrentRawStream(device)


def on_device(index: int) -> contextlib.AbstractContextManager[Any]:
    """Makes a GPU current for a while. It costs little if it is already, or for the CPU's -1."""
    return (
        _UNCHANGED if index < 0 or index == torch._C._cuda_getDevice() else torch.cuda.device(index)
    )


def version_of(tensor: torch.Tensor) -> int:
    """A count that rises whenever the tensor is changed in place."""
    return tensor._version


def transforms_are_active() -> bool:
    """Whether a call may be under `torch.func` or forward-mode differentiation."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def tensors_are_fake() -> bool:
    """Whether a graph is being traced with tensors that have no values."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether it is neither a tracer's stand-in nor a transform's wrapper."""
    return type(tensor) in _ORDINARY and not (
        _functorch.is_functorch_wrapped_tensor(tensor) or _functorch.is_legacy_batchedtensor(tensor)
    )


def is_unobserved(*tensors: torch.Tensor) -> bool:
    """Whether these may be computed on outside torch, with no tracer or transform to miss it."""
    if transforms_are_active() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
        return False
    for t in tensors:  # a plain loop, as this is on the path of every call
        if type(t) not in _ORDINARY or t.is_meta or not torch._C._has_storage(t):
            return False
        if t.is_neg() or t._is_zerotensor():  # their memory does not hold their values
            return False
    return True


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hides torch's calls from tracers and transforms, so that their results may be cached."""
    with _disable_current_modes(), torch._C._DisableFuncTorch():
        yield


def values_of(tensor: torch.Tensor, wait: bool = False) -> np.ndarray | None:
    """Its numbers, without their derivatives and perhaps uncopied, if they can be had.

    They cannot under `vmap` or a tracer, nor from a GPU unless this may `wait` for it.
    """
    if not (tensor.is_cpu or (wait and tensor.is_cuda)):
        return None
    with contextlib.nullcontext() if is_unobserved(tensor) else unobserved():
        while _functorch.is_gradtrackingtensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        if not is_ordinary(tensor):
            return None
        tensor = tensor.detach()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)


def twin_of(module: torch.nn.Module) -> Any:
    """A module with the same attributes, parameters and hooks, which can gain and lose its own."""
    twin: Any = object.__new__(type(module))
    for name, value in vars(module).items():
        vars(twin)[name] = value.copy() if name in _registers() else value
    vars(twin)["_compiled_call_impl"] = None  # it would call the original
    return twin


@functools.cache
def _registers() -> frozenset[str]:
    """The names of the dicts and sets in which a module keeps its parameters, parts and hooks."""
    return frozenset(k for k, v in vars(torch.nn.Module()).items() if isinstance(v, (dict, set)))


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """`torch.compiler.disable`, without importing Dynamo into a program that does not use it.

    Dynamo would turn the geometry's NumPy into tensors, and could not tell when it changes.
    """
    disabled = torch._disable_dynamo(function)  # which imports Dynamo when it is first called

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if torch.compiler.is_dynamo_compiling() or "torch._dynamo" in sys.modules:
            return disabled(*args, **kwargs)
        return function(*args, **kwargs)

    return wrapper
