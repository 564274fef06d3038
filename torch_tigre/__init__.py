"""TIGRE's CT operators as PyTorch operators."""

from . import algorithms, distributed, interop, noise, phantoms, trajectories, utilities
from .functional import Atb, Ax, fbp, fdk
from .plotting import plot_geometry, plotImg, plotimg, plotProj, plotproj, plotSinogram
from .projector import Projector
from .projector import TransposedProjector as TransposedProjector  # for pickle
from .scan.presets import fan_geometry_default, geometry, geometry_default
from .scan.tigre_geometry import Geometry
from .scan.vector_geometry import VectorGeometry
from .utilities.CTnoise import add as add  # TIGRE has it here too

__version__ = "0.1.0"
__all__ = [
    "Atb",
    "Ax",
    "Geometry",
    "Projector",
    "VectorGeometry",
    "algorithms",
    "distributed",
    "fan_geometry_default",
    "fbp",
    "fdk",
    "geometry",
    "geometry_default",
    "interop",
    "noise",
    "phantoms",
    "plotImg",
    "plotProj",
    "plotSinogram",
    "plot_geometry",
    "plotimg",
    "plotproj",
    "trajectories",
    "utilities",
]
