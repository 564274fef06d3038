"""TIGRE's path to `plot_geometry`."""

from ...plotting import plot_geometry

__all__ = ["plot_geometry"]
