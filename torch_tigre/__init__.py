"""TIGRE's CT operators as PyTorch operators."""

from .functional import Atb, Ax, fbp, fdk
from .projector import Projector
from .projector import TransposedProjector as TransposedProjector  # for pickle
from .scan.presets import fan_geometry_default, geometry, geometry_default
from .scan.tigre_geometry import Geometry

__version__ = "0.1.0"
__all__ = [
    "Atb",
    "Ax",
    "Geometry",
    "Projector",
    "fan_geometry_default",
    "fbp",
    "fdk",
    "geometry",
    "geometry_default",
]
