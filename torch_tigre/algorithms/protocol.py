"""What the iterative methods ask of an operator, and how one on fewer axes is brought to three."""

from typing import Any, Protocol

import torch

_REQUIRED = ("domain_shape", "range_shape", "__call__", "T")

# Indices that add axes of length 1. The views stay first, and an image's columns last.
_ALL = slice(None)
IMAGES = {1: (..., None, None, _ALL), 2: (..., None, _ALL, _ALL), 3: (...,)}
DATA = {1: (..., _ALL, None, None), 2: (..., _ALL, None, _ALL), 3: (...,)}


class Operator(Protocol):
    """A linear map on tensors, whose leading axes are a batch. A `Projector` is one.

    It may also have these:

    - `A[views]`, the operator of a list of indices along the first axis of its range. The methods
      that work by subsets need it.
    - `batch_shape`, if it is another map for each item.
    - `fdk(y)`, a direct reconstruction, for `init="FDK"` and the default of `maxl2err`.
    - `from_each_rank(value)` and `for_own_views(value)`, if each process has some of the data. The
      first stacks every process's value. The second passes on a value that all of them hold, and
      adds up its gradients. `T` must then return the sum over the processes.

    Attributes:
        domain_shape: that of one image, with one to three axes.
        range_shape: that of its data, likewise.
    """

    domain_shape: tuple[int, ...]
    range_shape: tuple[int, ...]

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """From images to data."""

    def T(self, y: torch.Tensor) -> torch.Tensor:
        """The exact transpose. It may be an attribute that can be called."""


def is_meant_as_one(A: Any) -> bool:
    return callable(A) or hasattr(A, "range_shape")


def check(A: Any) -> None:
    if missing := [name for name in _REQUIRED if not hasattr(A, name)]:
        raise TypeError(
            f"geo must be a geometry, or an operator with {', '.join(_REQUIRED)}; got a "
            f"{type(A).__name__} without {', '.join(missing)}. See algorithms.Operator."
        )
    for name in _REQUIRED[:2]:
        if len(getattr(A, name)) not in IMAGES:
            raise ValueError(
                f"The operator's {name} must have one to three axes; got {getattr(A, name)}. "
                "Flatten some of them."
            )


def lifted(name: str, data: Any, shape: tuple[int, ...], indices: dict[int, Any]) -> Any:
    """An image or its data, of any kind of array, on three axes."""
    found = tuple(getattr(data, "shape", ()))
    if found[-len(shape) :] != tuple(shape):
        raise ValueError(
            f"{name} must have shape (..., {', '.join(map(str, shape))}) for this operator; got "
            f"{found if hasattr(data, 'shape') else type(data).__name__}."
        )
    return data[indices[len(shape)]]


def lowered(data: Any, shape: tuple[int, ...]) -> Any:
    """The inverse of `lifted`."""
    return data.reshape((*data.shape[:-3], *shape))


class OnThreeAxes:
    """A user's operator, with the axes that the methods work on. It checks what that returns."""

    def __init__(self, A: Any) -> None:
        self.operator = A
        self.domain_shape = tuple(
            torch.empty(A.domain_shape, device="meta")[IMAGES[len(A.domain_shape)]].shape
        )
        self.range_shape = tuple(
            torch.empty(A.range_shape, device="meta")[DATA[len(A.range_shape)]].shape
        )

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        A = self.operator
        return lifted("The result of A(x)", A(lowered(x, A.domain_shape)), A.range_shape, DATA)

    def T(self, y: torch.Tensor) -> torch.Tensor:
        return self._back("T", y)

    def fdk(self, y: torch.Tensor) -> torch.Tensor:
        return self._back("fdk", y)

    def _back(self, name: str, y: torch.Tensor) -> torch.Tensor:
        A = self.operator
        x = getattr(A, name)(lowered(y, A.range_shape))
        return lifted(f"The result of A.{name}(y)", x, A.domain_shape, IMAGES)

    def __getitem__(self, views: list[int]) -> "OnThreeAxes":
        if not hasattr(self.operator, "__getitem__"):
            raise TypeError(
                f"This method visits subsets of the views, and a {type(self.operator).__name__} "
                "has no __getitem__. Give it one, or use a method such as sirt or cgls."
            )
        return OnThreeAxes(self.operator[views])
