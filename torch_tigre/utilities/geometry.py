"""TIGRE's path to `Geometry`."""

from typing import Any

from ..scan.presets import geometry
from ..scan.tigre_geometry import Geometry

__all__ = ["Geometry", "ParallelGeo", "geometry"]


def ParallelGeo(nVoxel: Any) -> Geometry:
    """The parallel-beam preset for a volume of that shape."""
    return geometry("parallel", nVoxel)
