"""Runs a formula for every view at once: in NumPy, in torch, or as one CUDA kernel."""

from .deferred import Deferred
from .formula import Formula

__all__ = ["Deferred", "Formula"]
