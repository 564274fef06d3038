"""`prox`: the step towards the data in MoDL, and in plug-and-play and diffusion solvers."""

from typing import Any

import numpy as np
import torch

from .._compat.torch_internals import transforms_are_active, untraced
from .._core.algebra import with_value
from .._core.arrays import Array
from ..errors import whole_number
from . import items, keywords, protocol
from .implicit import Solver, with_exact_derivatives
from .problem import Problem
from .system import System

MOST_ITERATIONS, TOLERANCE = 1000, 1e-6


def prox(
    z: Any,
    y: Array,
    A: Any,
    weight: Any,
    *,
    weights: Any = None,
    niter: int | None = None,
    tol: float | None = None,
    check_data: bool = True,
) -> Array:
    """The x that minimises ½ Σ weights (A x - y)² + ½ weight |x - z|², by conjugate gradients.

    Its gradients, for `z`, `y`, `weight`, `weights` and whatever `A` learns, are those of the exact
    minimum. The backward pass solves one more such system, and keeps nothing from the iterations.

    Args:
        z: the image to stay near, (..., nz, ny, nx). The iterations start from it.
        y: the data, (..., views, nv, nu). The leading axes of `z`, `y` and `A` broadcast.
        A: a `Projector`, its `as_2d()`, or any `Operator`.
        weight: a positive number, or one for each item. It compares with `A.norm() ** 2`.
        weights: as for the iterative methods.
        niter: the most iterations. If it alone is given, nothing waits for a GPU to converge.
        tol: stop once the gradient of the sum is this fraction of what it is at `z`. Without
            `niter` it is 1e-6, and there is a warning if 1,000 iterations do not reach it.
        check_data: look at the data for faults, which waits for a GPU.

    Returns:
        The image, of the kind of `y` and on its device.
    """
    options = {
        "weights": weights,
        "check_data": False if torch.compiler.is_compiling() else check_data,
    }
    return _prox(z, y, A, weight, niter, tol, options)


@untraced
def _prox(
    z: Any, y: Any, A: Any, weight: Any, niter: Any, tol: Any, options: dict[str, Any]
) -> Any:
    if not protocol.is_meant_as_one(A):
        raise TypeError(
            f"A must be a Projector or another operator; got a {type(A).__name__}. Pass "
            "Projector(geo, angles)."
        )
    problem, tol = Problem(y, A, None, options), keywords.tolerance(tol)
    tol = TOLERANCE if tol is None and niter is None else tol
    most = MOST_ITERATIONS if niter is None else whole_number("niter", niter, 1)

    def run(A: System, y: torch.Tensor) -> torch.Tensor:
        centre = problem.image("z", z, y)
        if centre.shape[-3:] != A.domain_shape:
            raise ValueError(
                f"z must have shape (..., {str(A.domain_shape)[1:]} for this operator; got "
                f"{tuple(centre.shape)}. It comes first, and the data second."
            )
        centre = centre.expand(*y.shape[:-3], *A.domain_shape)
        damping = items.parameter("weight", weight, y)
        solver = Solver(
            A.as_it_is_now(y.device), most, tol or 0, may_wait=tol is not None, warns=niter is None
        )
        with torch.no_grad():
            change = solver(A.T(y - A(centre)), damping, A.weights).detach()
        x = centre.detach() + change
        if torch.is_grad_enabled() or transforms_are_active():
            x = with_exact_derivatives(x, y, with_value(-centre, change), damping, solver)
        return problem.as_given(x)

    return problem.solve(run, batch=tuple(np.shape(z)[: -len(A.domain_shape)]))
