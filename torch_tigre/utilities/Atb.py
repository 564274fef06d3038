"""TIGRE's path to `Atb`."""

from ..functional import Atb

__all__ = ["Atb"]
