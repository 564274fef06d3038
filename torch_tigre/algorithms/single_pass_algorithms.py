"""FDK, called as the iterative methods are. Scripts know this module by TIGRE's name for it."""

from typing import Any

from .. import functional
from .._core.arrays import Array
from . import keywords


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
    **unused: Any,
) -> Array:
    """As `torch_tigre.fdk`, but it also takes the keywords of TIGRE's other methods."""
    options: dict[str, Any] = {
        "filter": filter,
        "cutoff": cutoff,
        "parker": parker,
        "dowang": dowang,
    }
    places: dict[str, Any] = dict(
        zip(keywords.PLACES, (gpuids, compute_on, max_memory, progress), strict=True)
    )
    keywords.check_unused("fdk", unused, [*options, *places], {"verbose": False})
    return functional.fdk(proj, geo, angles, **options, **places)


fbp = fdk
