"""TIGRE's other names for its default geometries."""

from .._geometry.presets import fan_geometry_default as FanGeometryDefault
from .._geometry.presets import geometry_default as ConeGeometryDefault

__all__ = ["ConeGeometryDefault", "FanGeometryDefault"]
