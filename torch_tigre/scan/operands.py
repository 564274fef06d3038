"""What goes into and comes out of the functions that build a `VectorGeometry`.

They compute on float64 CPU tensors, and answer in NumPy unless they were given a tensor.
"""

from typing import Any

import numpy as np
import torch

from .fields import as_tensor, numbers, require, tensors
from .reading import read_scan
from .vector_geometry import VECTORS, VectorGeometry


def operand(name: str, value: Any) -> torch.Tensor:
    """Finite numbers of any kind as a new tensor, with their graph."""
    array = numbers(name, _detached(value))
    require(name, "be finite", array, np.isfinite(array))
    return as_tensor(value)


def vectors_of(geo: VectorGeometry) -> dict[str, torch.Tensor]:
    """The four that are set, checked, as (views, 3). The source or the direction is first."""
    views = read_scan(geo).views
    given = {name: value for name in VECTORS if (value := getattr(geo, name)) is not None}
    return {name: as_tensor(value).expand(views, 3) for name, value in given.items()}


def answer(result: torch.Tensor, *inputs: Any) -> Any:
    """A copy of `result`, which is a tensor if any input holds one."""
    result = result.clone(memory_format=torch.contiguous_format)
    return result if tensors(inputs) else result.numpy()


def _detached(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_detached(item) for item in value]
    return value.detach() if isinstance(value, torch.Tensor) else value
