"""Least squares in Krylov subspaces.

An item stops moving once it has converged to rounding error, since further steps would divide noise
by noise. That is decided on the device, so nothing waits for it.
"""

from collections.abc import Iterator
from typing import Any

import torch

from .._geometry.fields import has_derivative
from ..errors import flag
from . import items
from .basis import Basis
from .implicit import Solver, with_exact_derivatives
from .items import norm, ratio
from .system import System


def cgls_core(
    A: System, y: torch.Tensor, x: torch.Tensor, *, reorthogonalise: bool | None = None
) -> Iterator[torch.Tensor]:
    """CGLS (Hestenes and Stiefel, 1952)."""
    return cgls_images(Residual(A, y, x), x, Progress(A, y), reorthogonalise)


class Residual:
    """y - A x, which CGLS keeps up to date as x moves."""

    def __init__(self, A: System, y: torch.Tensor, x: torch.Tensor) -> None:
        self.A, self.data = A, y - A(x)

    def backprojection(self) -> torch.Tensor:
        return self.A.T(self.data)

    def length(self, x: torch.Tensor) -> torch.Tensor:
        return self.A.norm(self.data)

    def aim(self, direction: torch.Tensor) -> torch.Tensor:
        """Choose the direction of the next move, and return the length of its projection."""
        self.projection = self.A(direction)
        return self.A.norm(self.projection)

    def move(self, step: torch.Tensor) -> None:
        self.data = torch.addcmul(self.data, self.projection, self.A.for_own_views(step), value=-1)


def cgls_images(
    residual: Residual, x: torch.Tensor, progress: "Progress", reorthogonalise: bool | None
) -> Iterator[torch.Tensor]:
    """The iteration from x, which has this residual."""
    direction = residual.backprojection()
    slope = norm(direction)
    basis = Directions(reorthogonalise, direction, progress)
    basis.add(direction, slope)
    while True:
        length = residual.aim(direction)
        step = ratio(slope, length) ** 2 * progress.moving
        x = torch.addcmul(x, direction, step)
        yield x
        residual.move(step)
        gradient = basis.square_to_it(residual.backprojection())
        previous, slope = slope, norm(gradient)
        basis.add(gradient, slope)
        progress.update(ratio(length, norm(direction)), residual.length(x), slope)
        direction = torch.addcmul(
            gradient, direction, ratio(slope, previous) ** 2 * progress.moving
        )


def lsqr_core(
    A: System, y: torch.Tensor, x: torch.Tensor, *, reorthogonalise: bool | None = None
) -> Iterator[torch.Tensor]:
    """LSQR (Paige and Saunders, 1982)."""
    return _lsqr(A, y, x, None, reorthogonalise)


def hybrid_lsqr_core(
    A: System,
    y: torch.Tensor,
    x: torch.Tensor,
    *,
    lmbda: Any = None,
    reorthogonalise: bool | None = None,
) -> Iterator[torch.Tensor]:
    """Each image has the least |A x - y|² + lmbda² |x - start|² within LSQR's subspace.

    A hybrid method solves that small problem anew at each iteration. With a fixed `lmbda`, damped
    LSQR gives the same images by one more rotation, and needs no basis.
    """
    return _lsqr(A, y, x, _damping(A, y, lmbda), reorthogonalise)


def _lsqr(
    A: System,
    y: torch.Tensor,
    x: torch.Tensor,
    damping: torch.Tensor | None,
    reorthogonalise: bool | None,
) -> Iterator[torch.Tensor]:
    """The iteration, in the symbols of Paige and Saunders."""
    progress = Progress(A, y)
    basis = _bidiagonalise(A, y - A(x), reorthogonalise, progress)
    phi_bar, rho_bar, w = next(basis)
    for beta, alpha, v in basis:
        if damping is not None:
            c, _, rho_bar = _rotation(rho_bar, damping)
            phi_bar = c * phi_bar
        c, s, rho = _rotation(rho_bar, beta)
        x = torch.addcmul(x, w, ratio(c * phi_bar, rho) * progress.moving)
        yield x
        rho_bar, phi_bar = -c * alpha, s * phi_bar
        progress.update(rho, phi_bar.abs(), (phi_bar * rho_bar).abs())
        w = torch.addcmul(v, w, ratio(s * alpha, rho) * progress.moving, value=-1)


def lsmr_core(
    A: System,
    y: torch.Tensor,
    x: torch.Tensor,
    *,
    lmbda: Any = None,
    reorthogonalise: bool | None = None,
) -> Iterator[torch.Tensor]:
    """LSMR (Fong and Saunders, 2011), in its paper's symbols.

    It minimises |A x - y|² + lmbda² |x - start|².
    """
    damping = _damping(A, y, lmbda)
    progress = Progress(A, y)
    basis = _bidiagonalise(A, y - A(x), reorthogonalise, progress)
    residual, alpha_bar, h = next(basis)
    zeta_bar, h_bar = alpha_bar * residual, torch.zeros_like(h)
    rho = rho_bar = c_bar = torch.ones_like(residual)
    s_bar = torch.zeros_like(rho)
    for beta, alpha, v in basis:
        rho_before, rho_bar_before = rho, rho_bar
        c, s, rho = _rotation(_rotation(alpha_bar, damping)[2], beta)
        theta, alpha_bar, theta_bar = s * alpha, c * alpha, s_bar * rho
        c_bar, s_bar, rho_bar = _rotation(c_bar * rho, theta)
        zeta, zeta_bar = c_bar * zeta_bar, -s_bar * zeta_bar
        carried = ratio(theta_bar * rho, rho_before * rho_bar_before)
        h_bar = torch.addcmul(h, h_bar, carried * progress.moving, value=-1)
        x = torch.addcmul(x, h_bar, ratio(zeta, rho * rho_bar) * progress.moving)
        yield x
        residual = s * residual  # LSQR's, which is a lower bound
        progress.update(rho, residual, zeta_bar.abs())
        h = torch.addcmul(v, h, ratio(theta, rho) * progress.moving, value=-1)


def _damping(A: System, y: torch.Tensor, lmbda: Any) -> torch.Tensor:
    if lmbda is None:  # TIGRE's 1, in voxels
        return A.unit_of_penalty(y).sqrt()
    return items.parameter("lmbda", lmbda, y, "0 or more")


def settled(
    A: System,
    y: torch.Tensor,
    start: torch.Tensor,
    x: torch.Tensor,
    niter: int,
    may_wait: bool,
    *,
    lmbda: Any = 0,
    **_: Any,
) -> torch.Tensor:
    """The result `x`, with the solution's derivatives for the items that have reached it.

    Their own iterations may have ended early, as when the start fits, and then say nothing of how
    other data would move the result.
    """
    damping = _damping(A, y, lmbda) ** 2
    if not (niter and has_derivative(x)):
        return x
    with torch.no_grad():
        image, ones = A(x), torch.ones_like(x)
        gain = torch.maximum(ratio(A.norm(image), norm(x)), A.norm(A(ones)) / norm(ones))
        residual, slope = A.norm(y - image), norm(torch.addcmul(A.T(y - image), start - x, damping))
        # These are the rules of `Progress`, with room for what its recurrences leave out.
        eps = torch.finfo(y.dtype).eps
        converged = (residual <= 8 * eps * A.norm(y)) | (slope <= 16 * eps * gain * residual)
    if (may_wait or x.is_cpu) and items.all_are(~converged):
        return x
    solver = Solver(A.as_it_is_now(y.device), niter, may_wait=may_wait, by_residuals=True)
    return with_exact_derivatives(x, y, x - start, damping, solver, converged)


class Directions:
    """The images that span the subspace so far, if each new one is to be made square to them.

    Rounding soon spoils their right angles. That only delays the iterates by a step or so, but it
    ruins their derivatives. So by default they are kept if the `first` has a derivative.
    """

    def __init__(self, wanted: bool | None, first: torch.Tensor, progress: "Progress") -> None:
        self.progress = progress
        self.is_kept = has_derivative(first) if wanted is None else flag("reorthogonalise", wanted)
        self.units = Basis()

    def add(self, x: torch.Tensor, length: torch.Tensor) -> None:
        if self.is_kept:
            self.units.add(x * ratio(1, length))

    def square_to_it(self, x: torch.Tensor) -> torch.Tensor:
        # Once an item has stopped, what is left shrinks at each step until its gradient overflows.
        return self.units.orthogonal_part(x) * self.progress.moving if self.is_kept else x


class Progress:
    """Paige and Saunders's two stopping rules, at the precision of the data."""

    def __init__(self, A: System, y: torch.Tensor) -> None:
        self.precision, self.size = 4 * torch.finfo(y.dtype).eps, A.norm(y).detach()
        self.gain = torch.zeros_like(self.size)
        self.moving = torch.ones_like(self.size, dtype=torch.bool)

    def update(self, gain: torch.Tensor, residual: torch.Tensor, slope: torch.Tensor) -> None:
        """From a lower bound on |A|, from |r| and from |Aᵀr|."""
        self.gain = torch.maximum(self.gain, gain.detach())
        solved = residual <= self.precision * self.size
        stationary = slope <= self.precision * self.gain * residual
        self.moving = self.moving & ~(solved | stationary)


def _bidiagonalise(
    A: System, u: torch.Tensor, reorthogonalise: bool | None, progress: Progress
) -> Iterator[tuple[torch.Tensor, ...]]:
    """Golub and Kahan's β, α and v."""
    beta = A.norm(u)
    u = u * A.for_own_views(ratio(1, beta))
    v = A.T(u)
    basis = Directions(reorthogonalise, v, progress)
    while True:
        v = basis.square_to_it(v)
        alpha = norm(v)
        basis.add(v, alpha)
        v = v * ratio(1, alpha)
        yield beta, alpha, v
        u = torch.addcmul(A(v), u, A.for_own_views(alpha), value=-1)
        beta = A.norm(u)
        u = u * A.for_own_views(ratio(1, beta))
        v = torch.addcmul(A.T(u), v, beta, value=-1)


def _rotation(a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The cosine and sine that turn (a, b) to (length, 0), and that length."""
    length = torch.linalg.vector_norm(torch.stack([a, b]), dim=0)  # hypot has no gradient at 0
    return ratio(a, length), ratio(b, length), length
