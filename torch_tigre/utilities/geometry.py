"""TIGRE's path to `Geometry`."""

from typing import Any

from .._geometry.presets import geometry
from .._geometry.tigre_geometry import Geometry

__all__ = ["Geometry", "ParallelGeo", "geometry"]


def ParallelGeo(nVoxel: Any) -> Geometry:
    """The parallel-beam preset for a volume of that shape."""
    return geometry("parallel", nVoxel)
