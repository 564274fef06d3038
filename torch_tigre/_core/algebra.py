"""Vector algebra for the geometry's formulas, which are written once for every kind of number.

A `Number` is a float, or a NumPy array or a tensor with an element for each view. It may also be a
complex array, whose imaginary part carries a derivative, or a symbol that records its arithmetic:
see _formulas/. So a formula never branches on a number, and uses `where` instead. It compares only
the `value` of numbers. Nothing here makes a tensor wait for its GPU.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
import torch

from .._compat.torch_internals import values_of

if TYPE_CHECKING:  # no type describes what floats, arrays, tensors and symbols have in common
    Number: TypeAlias = Any
    Numbers: TypeAlias = Any
else:
    Number = Numbers = np.ndarray | torch.Tensor

Row: TypeAlias = Sequence[Number]  # the numbers of one argument of a formula, for one view


class Recorder(Protocol):
    """A symbol."""

    def call(self, function: str, *arguments: Number) -> Number: ...


def library(*numbers: Number) -> Any:
    """`torch` if any of them is a tensor, or else `numpy`, for the functions that both have."""
    return torch if any(isinstance(number, torch.Tensor) for number in numbers) else np


def known(a: Number) -> np.ndarray | None:
    """Its values, if they can be had without waiting for a GPU."""
    return values_of(a) if isinstance(a, torch.Tensor) else np.asarray(a)


def _recorder(*numbers: Number) -> Recorder | None:
    return next((number for number in numbers if hasattr(number, "call")), None)


def _elementwise(name: str) -> Callable[[Number], Number]:
    def function(a: Number) -> Number:
        return a.call(name, a) if hasattr(a, "call") else getattr(library(a), name)(a)

    return function


sqrt, cos, sin, rounded = map(_elementwise, ("sqrt", "cos", "sin", "round"))


def value(a: Number) -> Number:
    """The number without its derivative."""
    if isinstance(a, torch.Tensor):
        return a.detach()
    return a.call("value", a) if hasattr(a, "call") else a.real


def with_value(a: Number, other: Number) -> Number:
    """`other`, with the derivative of `a`."""
    if (symbol := _recorder(a, other)) is not None:
        return symbol.call("with_value", a, other)
    return other + (a - value(a)) if library(a) is torch or np.iscomplexobj(a) else other


def where(condition: Number, a: Number, b: Number) -> Number:
    if isinstance(condition, (bool, np.bool_)):
        return a if condition else b
    if (symbol := _recorder(condition)) is not None:
        return symbol.call("where", condition, a, b)
    if library(condition) is torch and isinstance(a, float) and isinstance(b, float):
        a = torch.full_like(condition, a, dtype=torch.float64)  # torch would choose float32
    return library(condition).where(condition, a, b)


def maximum(a: Number, b: Number) -> Number:
    """The greater, or `a` if that is NaN."""
    return where(value(a) < value(b), b, a)


class Vec:
    """(x, y, z), each a `Number`. A factor or a divisor goes on the right."""

    __slots__ = ("x", "y", "z")

    def __init__(self, x: Number, y: Number, z: Number) -> None:
        self.x, self.y, self.z = x, y, z

    @staticmethod
    def of(array: Numbers) -> "Vec":
        """From the last axis of an array or a tensor."""
        return Vec(array[..., 0], array[..., 1], array[..., 2])

    def stacked(self) -> Numbers:
        """The inverse of `of`, for parts of one shape."""
        return library(*self).stack(list(self), -1)

    def __iter__(self) -> Iterator[Number]:
        return iter((self.x, self.y, self.z))

    def __neg__(self) -> "Vec":
        return Vec(-self.x, -self.y, -self.z)

    def __add__(self, other: "Vec") -> "Vec":
        return Vec(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: "Vec") -> "Vec":
        return Vec(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, factor: Number) -> "Vec":
        return Vec(self.x * factor, self.y * factor, self.z * factor)

    def __truediv__(self, divisor: Number) -> "Vec":
        return Vec(self.x / divisor, self.y / divisor, self.z / divisor)

    def dot(self, other: "Vec") -> Number:
        return self.x * other.x + self.y * other.y + self.z * other.z

    def cross(self, other: "Vec") -> "Vec":
        (a, b, c), (x, y, z) = self, other
        return Vec(b * z - c * y, c * x - a * z, a * y - b * x)

    def length(self) -> Number:
        """Never quite zero, so that neither a quotient by it nor its derivative is 0 / 0."""
        return sqrt(maximum(self.dot(self), 1e-200))

    def unit(self) -> "Vec":
        return self / self.length()

    def where(self, condition: Number, otherwise: "Vec") -> "Vec":
        return Vec(*(where(condition, a, b) for a, b in zip(self, otherwise, strict=True)))


AXES = Vec(1.0, 0.0, 0.0), Vec(0.0, 1.0, 0.0), Vec(0.0, 0.0, 1.0)
