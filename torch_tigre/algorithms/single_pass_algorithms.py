"""FDK, called as the iterative methods are. Scripts know this module by TIGRE's name for it."""

from typing import Any

from .. import arrays, functional
from ..arrays import Array
from ..projector import Projector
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
    **unused: Any,
) -> Array:
    """As `torch_tigre.fdk`, but `geo` may be a `Projector`, with `angles=None`."""
    options: dict[str, Any] = {
        "filter": filter,
        "cutoff": cutoff,
        "parker": parker,
        "dowang": dowang,
    }
    keywords.check_unused("fdk", unused, [*options, "gpuids"], {"verbose": False})
    if not isinstance(geo, Projector):  # geo.filter may be any tensor
        return functional.fdk(proj, geo, angles, gpuids=gpuids, **options)
    A, gpus = keywords.projector(geo, angles, gpuids)
    return arrays.apply(lambda y: A.fdk(y, **options), proj, gpus)


fbp = fdk
