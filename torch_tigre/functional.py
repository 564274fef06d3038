"""TIGRE's three functions. They read the geometry afresh at each call."""

from typing import Any

from . import arrays, operators
from .arrays import Array
from .scan.reading import read
from .untraced import untraced


@untraced
def Ax(
    img: Array, geo: Any, angles: Any = None, projection_type: str = "Siddon", *, gpuids: Any = None
) -> Array:
    """Project volumes: line integrals along every ray.

    Args:
        img: (..., nz, ny, nx). A tensor, a CuPy array or a NumPy array.
        geo: a `Geometry`, any object with TIGRE's attributes, or a `VectorGeometry`.
        angles: radians, as (views,), or (views, 3) for ZYZ Euler angles. None with vectors.
        projection_type: "Siddon" (exact, for constant voxels), "interpolated" (trilinear samples)
            or "Joseph" (one bilinear sample a slab).
        gpuids: where NumPy data is computed: on the first GPU listed, or for `[]` on the CPU.

    Returns:
        (..., views, nv, nu), of the input's kind and on its device.
    """
    model = operators.projection_model(projection_type)
    scan, table = read(geo, angles)
    return arrays.apply(lambda x: operators.project(x, scan.key, model, table), img, gpuids)


@untraced
def Atb(
    projections: Array,
    geo: Any,
    angles: Any = None,
    backprojection_type: str = "FDK",
    *,
    projection_type: str | None = None,
    gpuids: Any = None,
) -> Array:
    """Backproject.

    Args:
        projections: (..., views, nv, nu).
        geo, angles, gpuids: as for `Ax`.
        backprojection_type: "FDK" (voxel-driven and weighted by distance, as in TIGRE), or
            "matched" (the exact transpose of `Ax`).
        projection_type: with "matched" only: the model to transpose, "Siddon" by default.

    Returns:
        (..., nz, ny, nx), of the input's kind and on its device.
    """
    model = operators.backprojection_model(backprojection_type, projection_type, "Siddon")
    scan, table = read(geo, angles)
    return arrays.apply(
        lambda y: operators.backproject(y, scan.key, model, table), projections, gpuids
    )


@untraced
def fdk(
    proj: Array,
    geo: Any,
    angles: Any = None,
    *,
    filter: Any = None,
    cutoff: float = 1.0,
    parker: bool | None = None,
    dowang: bool | None = None,
    gpuids: Any = None,
) -> Array:
    """Reconstruct a circular scan by filtered backprojection. See docs/fdk.md.

    Args:
        proj: line integrals, (..., views, nv, nu).
        geo, angles, gpuids: as for `Ax`.
        filter: "ram_lak", "shepp_logan", "cosine", "hamming" or "hann"; or a tensor, which may be
            learned: a window of any length from zero frequency to Nyquist. By default
            `geo.filter`, or else "ram_lak".
        cutoff: the highest frequency kept, as a fraction of Nyquist.
        parker: force short-scan weights on or off. By default they follow from the scan.
        dowang: likewise for half-fan weights.

    Returns:
        Attenuation per unit length, (..., nz, ny, nx), of the input's kind and on its device.
    """
    scan, table = read(geo, angles)
    options = getattr(geo, "filter", None) if filter is None else filter, cutoff, parker, dowang
    return arrays.apply(lambda y: operators.reconstruct(y, scan.key, *options, table), proj, gpuids)


fbp = fdk
