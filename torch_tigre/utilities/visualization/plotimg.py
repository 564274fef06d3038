"""TIGRE's path to `plotimg`."""

from ...plotting import plotImg, plotimg

__all__ = ["plotImg", "plotimg"]
