"""TIGRE's other names for its default geometries."""

from ..scan.presets import fan_geometry_default as FanGeometryDefault
from ..scan.presets import geometry_default as ConeGeometryDefault

__all__ = ["ConeGeometryDefault", "FanGeometryDefault"]
