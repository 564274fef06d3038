"""What goes into and comes out of the functions that build a `VectorGeometry`.

They compute in float64, on a GPU if any input is there, and answer in NumPy unless they were given
a tensor. Values on a GPU are not checked, as that would wait for it.
"""

from typing import Any

import numpy as np
import torch

from .._core.algebra import Numbers, known
from .fields import check_size, device_of, is_live, joined, numbers, require, tensors


def operand(name: str, value: Any, device: torch.device | None = None) -> Numbers:
    """Finite numbers of any kind: a tensor with its graph if they must stay one, else an array."""
    check_size(name, value)
    result = joined(name, value, device_of(value)) if is_live(value) else numbers(name, value)
    if (values := known(result)) is not None:
        require(name, "be finite", values, np.isfinite(values))
    return joined(name, result, device) if device and torch.is_tensor(result) else result


def tensor_operand(name: str, value: Any, device: torch.device | None = None) -> torch.Tensor:
    """As `operand`, but always a float64 tensor."""
    return joined(name, operand(name, value), device or device_of(value)).double()


def answer(result: Numbers, *inputs: Any) -> Numbers:
    """`result` in memory of its own, as a tensor if any input holds one."""
    if isinstance(result, np.ndarray):
        result = torch.from_numpy(result.copy()) if tensors(inputs) else result.copy()
        return result
    result = result.clone(memory_format=torch.contiguous_format)
    return result if tensors(inputs) else result.numpy()
