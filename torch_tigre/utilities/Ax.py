"""TIGRE's path to `Ax`."""

from ..functional import Ax

__all__ = ["Ax"]
