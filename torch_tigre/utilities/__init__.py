"""What TIGRE scripts import, at TIGRE's paths. As there, each name here is a module."""

from . import (
    Atb,
    Ax,
    CTnoise,
    Measure_Quality,
    crop_CBCT,
    geometry,
    geometry_default,
    gpu,
    im3Dnorm,
    im_3d_denoise,
    pytorch_bindings,
    sample_loader,
    sl3d,
    visualization,
)

__all__ = [
    "Atb",
    "Ax",
    "CTnoise",
    "Measure_Quality",
    "crop_CBCT",
    "geometry",
    "geometry_default",
    "gpu",
    "im3Dnorm",
    "im_3d_denoise",
    "pytorch_bindings",
    "sample_loader",
    "sl3d",
    "visualization",
]
