"""TIGRE's path to `plotproj`."""

from ...plotting import plotProj, plotproj, plotSinogram

__all__ = ["plotProj", "plotSinogram", "plotproj"]
