"""TIGRE's paths to the plots."""

from . import plot_geometry, plotimg, plotproj

__all__ = ["plot_geometry", "plotimg", "plotproj"]
