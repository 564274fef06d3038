"""Runs an operator: on the data's device, or piece by piece for data that stays on the host."""

from .operator import Operator
from .run import apply, vector_gradient, vector_tangent

__all__ = ["Operator", "apply", "vector_gradient", "vector_tangent"]
