"""Keeps host code out of torch.compile's graphs."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

P = ParamSpec("P")
T = TypeVar("T")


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
