"""TIGRE's three functions. They read the geometry afresh at each call."""

from typing import Any

from . import operators
from .arrays import Array
from .scan.reading import read
from .streaming import placement
from .untraced import untraced


@untraced
def Ax(
    img: Array,
    geo: Any,
    angles: Any = None,
    projection_type: str = "Siddon",
    *,
    gpuids: Any = None,
    compute_on: Any = None,
    max_memory: float | None = None,
    progress: bool = False,
) -> Array:
    """Project volumes: line integrals along every ray.

    Args:
        img: (..., nz, ny, nx). A tensor, a CuPy array or a NumPy array.
        geo: a `Geometry`, any object with TIGRE's attributes, or a `VectorGeometry`.
        angles: radians, as (views,), or (views, 3) for ZYZ Euler angles. None with vectors.
        projection_type: "Siddon" (exact, for constant voxels), "interpolated" (trilinear samples)
            or "Joseph" (one bilinear sample a slab).
        gpuids: where NumPy data is computed: on the first GPU listed, or for `[]` on the CPU.
        compute_on: a device, such as "cuda", on which to compute data that stays on the host,
            piece by piece. NumPy data that does not fit on its GPU is computed so unasked.
        max_memory: the bytes that those pieces may take there. By default, what is free.
        progress: show a bar that counts the pieces.

    Returns:
        (..., views, nv, nu), of the input's kind and on its device.
    """
    model = operators.projection_model(projection_type)
    where = placement.name(compute_on, max_memory, progress, gpuids)
    scan, table = read(geo, angles)
    return placement.apply(
        lambda x, where: operators.project(x, scan.key, where, model, table),
        img,
        scan,
        gpuids,
        where,
    )


@untraced
def Atb(
    projections: Array,
    geo: Any,
    angles: Any = None,
    backprojection_type: str = "FDK",
    *,
    projection_type: str | None = None,
    gpuids: Any = None,
    compute_on: Any = None,
    max_memory: float | None = None,
    progress: bool = False,
) -> Array:
    """Backproject.

    Args:
        projections: (..., views, nv, nu).
        geo, angles, gpuids, compute_on, max_memory, progress: as for `Ax`.
        backprojection_type: "FDK" (voxel-driven and weighted by distance, as in TIGRE), or
            "matched" (the exact transpose of `Ax`).
        projection_type: with "matched" only: the model to transpose, "Siddon" by default.

    Returns:
        (..., nz, ny, nx), of the input's kind and on its device.
    """
    model = operators.backprojection_model(backprojection_type, projection_type, "Siddon")
    where = placement.name(compute_on, max_memory, progress, gpuids)
    scan, table = read(geo, angles)
    return placement.apply(
        lambda y, where: operators.backproject(y, scan.key, where, model, table),
        projections,
        scan,
        gpuids,
        where,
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
    compute_on: Any = None,
    max_memory: float | None = None,
    progress: bool = False,
) -> Array:
    """Reconstruct a circular scan by filtered backprojection. See docs/fdk.md.

    Args:
        proj: line integrals, (..., views, nv, nu).
        geo, angles, gpuids, compute_on, max_memory, progress: as for `Ax`.
        filter: "ram_lak", "shepp_logan", "cosine", "hamming" or "hann"; or a tensor, which may be
            learned: a window of any length from zero frequency to Nyquist. By default
            `geo.filter`, or else "ram_lak".
        cutoff: the highest frequency kept, as a fraction of Nyquist.
        parker: force short-scan weights on or off. By default they follow from the scan.
        dowang: likewise for half-fan weights.

    Returns:
        Attenuation per unit length, (..., nz, ny, nx), of the input's kind and on its device.
    """
    where = placement.name(compute_on, max_memory, progress, gpuids)
    scan, table = read(geo, angles)
    options = getattr(geo, "filter", None) if filter is None else filter, cutoff, parker, dowang
    return placement.apply(
        lambda y, where: operators.reconstruct(y, scan.key, where, *options, table),
        proj,
        scan,
        gpuids,
        where,
    )


fbp = fdk
