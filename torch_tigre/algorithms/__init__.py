"""Reconstruction methods, with TIGRE's names and keywords. See docs/algorithms.md."""

from ..functional import fbp, fdk

__all__ = ["fbp", "fdk"]
