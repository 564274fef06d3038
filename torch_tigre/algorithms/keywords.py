"""What the public functions share: the scan as a `Projector`, and keywords that they do not use."""

from collections.abc import Collection
from numbers import Real
from typing import Any

from .._adapters import Projector2D
from .._geometry.vector_geometry import VectorGeometry
from ..errors import suggestion, warn
from ..functional import projector_in
from ..projector import Projector
from . import protocol

# Every keyword that TIGRE's methods read. Scripts often pass one set to several methods.
TIGRE = frozenset(
    """niter blocksize lmbda lmbda_red OrderStrategy Quameasopts init verbose noneg computel2
    dataminimizing name niter_outer restart V W log_parameters angleblocks angle_index alpha
    alpha_red rmax maxl2err delta regularization tviter tvlambda hyper fista_p fista_q prior
    prior_ratio backprojector filter dowang""".split()  # noqa: SIM905
)


def check_unused(
    method: str, given: dict[str, Any], taken: Collection[str], implied: dict[str, Any]
) -> None:
    """Refuse unknown keywords, and warn of TIGRE's, unless they ask for what is done anyway."""
    unused = {key: value for key, value in given.items() if key not in taken}
    quiet = unused.pop("sup_kw_warning", False)
    for key in unused:
        if key == "projection_type":
            raise TypeError(
                f"{method}() has no keyword {key!r}. Pass Projector(geo, angles, {unused[key]!r}) "
                "in place of geo and angles."
            )
        if key not in TIGRE:
            raise TypeError(
                f"{method}() has no keyword {key!r}.{suggestion(key, taken)} "
                f"It takes {', '.join(taken)}."
            )
    for key, value in unused.items():
        harmless = key in implied and isinstance(value, int) and value == implied[key]
        if not (quiet or harmless or value is None):
            warn(f"{key} has no effect on {method}(). Leave it out.", UserWarning)


# The keywords that say where host data is computed, as for `Ax`.
PLACES = {"gpuids": None, "compute_on": None, "max_memory": None, "progress": False}


def operator(geo: Any, angles: Any, given: dict[str, Any]) -> Any:
    """The scan, placed as the keywords say. They override a `Projector`'s own."""
    places: dict[str, Any] = {key: given.get(key, default) for key, default in PLACES.items()}
    if isinstance(geo, (Projector, Projector2D)):
        return projector_in(geo, angles, **places)
    if angles is None and protocol.is_meant_as_one(geo):
        protocol.check(geo)
        for key in (key for key, default in PLACES.items() if places[key] is not default):
            raise ValueError(
                f"{key} applies to a geometry or a Projector; got a {type(geo).__name__}, which "
                "is called on the data's own device. Leave it out."
            )
        return geo
    if angles is None and not isinstance(geo, VectorGeometry):
        raise ValueError(
            "angles must be given unless geo is an operator or a VectorGeometry; got None."
        )
    return Projector(geo, angles, **places)


def tolerance(tol: Any) -> float | None:
    number = tol.item() if getattr(tol, "shape", None) == () else tol
    if number is not None and (
        isinstance(number, bool) or not isinstance(number, Real) or not 0 <= float(number) < 1
    ):
        raise ValueError(
            f"tol must be a fraction from 0 up to 1, such as 1e-4, or None; got {tol!r}."
        )
    return None if number is None else float(number)
