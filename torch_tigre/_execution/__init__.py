"""Runs an operator: on the data's device, or piece by piece for data that stays on the host."""

from .operator import Operator
from .run import apply, tensor_gradients, vector_tangent

__all__ = ["Operator", "apply", "tensor_gradients", "vector_tangent"]
