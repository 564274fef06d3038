"""A `Projector` as an operator of another library, which is imported on first use."""

import importlib.util
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .._adapters import Projector2D, TransposedProjector
from ..distributed import ShardedProjector
from ..projector import Projector

if TYPE_CHECKING:
    from .linear_operator import ProjectorOperator
    from .physics import ProjectorPhysics

__all__ = ["to_deepinv", "to_scipy"]


def to_deepinv(A: Projector, *, normalize: bool = False, **kwargs: Any) -> "ProjectorPhysics":
    """`A` as a `deepinv.physics.LinearPhysics`, with `fbp` and `A_dagger(y, fbp=True)`.

    It maps (B, C, nz, ny, nx) to (B, C, views, nv, nu). A 2D scan, with nz = nv = 1, maps
    (B, C, ny, nx) to (B, C, views, nu).

    Args:
        A: becomes the submodule `projector`, uncopied.
        normalize: divide the operator by `A.norm()`, which is computed now, on `device` if that is
            given, and kept as `operator_norm`.
        **kwargs: those of `LinearPhysics`, such as `noise_model`, `max_iter`, `tol` and `device`.
    """
    A = A.projector if isinstance(A, Projector2D) else A
    if not isinstance(A, Projector):
        raise TypeError(
            f"A must be a Projector; got {type(A).__name__}. Pass tt.Projector(geo, angles): its "
            "transpose becomes the physics' A_adjoint."
        )
    _check(A, "deepinv")
    from .physics import ProjectorPhysics

    return ProjectorPhysics(A, normalize, **kwargs)


def to_scipy(
    A: Projector | TransposedProjector, *, dtype: DTypeLike = np.float32
) -> "ProjectorOperator":
    """`A` as a `scipy.sparse.linalg.LinearOperator` on arrays that are flattened in C order.

    Args:
        A: a `Projector` or its `.T`. Its `gpuids` says where products are computed.
        dtype: float32 or float64. As with a matrix, a product has the wider of this type and the
            vector's.
    """
    if not isinstance(A, (Projector, Projector2D, TransposedProjector)):
        raise TypeError(
            f"A must be a Projector or its .T; got {type(A).__name__}. "
            "Pass tt.Projector(geo, angles)."
        )
    if dtype not in (np.float32, np.float64, float, "float32", "float64"):
        raise ValueError(f"dtype must be np.float32 or np.float64; got {dtype!r}.")
    _check(next(part for part in A.modules() if isinstance(part, Projector)), "scipy")
    from .linear_operator import ProjectorOperator

    return ProjectorOperator(A, np.dtype(dtype))


def _check(A: Projector, library: str) -> None:
    if isinstance(A, ShardedProjector):
        raise TypeError(
            f"A must hold all its views, as {library}'s solvers would measure one rank's share "
            "alone; got a ShardedProjector. Pass a Projector, or use algorithms.cgls or lsqr."
        )
    if A.batch_shape and (library == "scipy" or len(A.batch_shape) != 2):
        remedy = (
            "Build one a scan."
            if library == "scipy"
            else "Give it two, as angles of (B, 1, views, 1)."
        )
        raise ValueError(
            f"to_{library} cannot take a geometry with batch axes {A.batch_shape}. {remedy}"
        )
    if not importlib.util.find_spec(library):
        raise ModuleNotFoundError(
            f"to_{library} needs {library}, which is not installed. Run: pip install {library}",
            name=library,
        )
