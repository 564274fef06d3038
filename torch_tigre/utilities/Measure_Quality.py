"""TIGRE's path to `Measure_Quality`."""

from .._quality import Measure_Quality

__all__ = ["Measure_Quality"]
