"""What the public functions share: the scan as a `Projector`, and keywords that they do not use."""

from collections.abc import Collection
from typing import Any

import torch

from .._geometry.vector_geometry import VectorGeometry
from ..errors import suggestion, warn
from ..functional import projector_in
from ..projector import Projector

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


def projector(geo: Any, angles: Any, given: dict[str, Any]) -> Projector:
    """The scan, placed as the keywords say. They override a `Projector`'s own."""
    places: dict[str, Any] = {key: given.get(key, default) for key, default in PLACES.items()}
    if not isinstance(geo, Projector):
        if isinstance(geo, torch.nn.Module) and angles is None:
            raise TypeError(
                f"geo must be a geometry or a Projector; got a {type(geo).__name__}. For a scanner "
                "of your own, subclass Projector."
            )
        if angles is None and not isinstance(geo, VectorGeometry):
            raise ValueError(
                "angles must be given unless geo is a Projector or a VectorGeometry; got None."
            )
        return Projector(geo, angles, **places)
    return projector_in(geo, angles, **places)
