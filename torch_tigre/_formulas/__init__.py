"""Runs a formula for every view at once: in NumPy, in torch, or as one CUDA kernel."""

from .formula import Formula

__all__ = ["Formula"]
