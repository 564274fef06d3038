"""Least squares in Krylov subspaces.

An item stops moving once it has converged to rounding error, since further steps would divide noise
by noise. That is decided on the device, so nothing waits for it.
"""

from collections.abc import Iterator
from typing import Any

import torch

from ..projector import Projector
from . import items
from .items import data_norm, norm, ratio


def cgls_core(A: Projector, y: torch.Tensor, x: torch.Tensor) -> Iterator[torch.Tensor]:
    """CGLS (Hestenes and Stiefel, 1952)."""
    residual = y - A(x)
    direction = A.T(residual)
    slope = norm(direction)
    progress = _Progress(A, y, slope)
    while True:
        image = A(direction)
        length = data_norm(A, image)
        step = ratio(slope, length) ** 2 * progress.moving
        x = torch.addcmul(x, direction, step)
        yield x
        residual = torch.addcmul(residual, image, A._for_own_views(step), value=-1)
        gradient = A.T(residual)
        previous, slope = slope, norm(gradient)
        progress.update(ratio(length, norm(direction)), data_norm(A, residual), slope)
        direction = torch.addcmul(
            gradient, direction, ratio(slope, previous) ** 2 * progress.moving
        )


def lsqr_core(A: Projector, y: torch.Tensor, x: torch.Tensor) -> Iterator[torch.Tensor]:
    """LSQR (Paige and Saunders, 1982), in its paper's symbols."""
    basis = _bidiagonalise(A, y - A(x))
    phi_bar, rho_bar, w = next(basis)
    progress = _Progress(A, y, rho_bar)
    for beta, alpha, v in basis:
        c, s, rho = _rotation(rho_bar, beta)
        x = torch.addcmul(x, w, ratio(c * phi_bar, rho) * progress.moving)
        yield x
        rho_bar, phi_bar = -c * alpha, s * phi_bar
        progress.update(rho, phi_bar, phi_bar * rho_bar.abs())
        w = torch.addcmul(v, w, ratio(s * alpha, rho) * progress.moving, value=-1)


def lsmr_core(
    A: Projector, y: torch.Tensor, x: torch.Tensor, *, lmbda: Any = 1
) -> Iterator[torch.Tensor]:
    """LSMR (Fong and Saunders, 2011), likewise. It minimises |A x - y|² + lmbda² |x - start|²."""
    damping = items.parameter("lmbda", lmbda, y, "0 or more")
    basis = _bidiagonalise(A, y - A(x))
    residual, alpha_bar, h = next(basis)
    zeta_bar, h_bar = alpha_bar * residual, torch.zeros_like(h)
    rho = rho_bar = c_bar = torch.ones_like(residual)
    s_bar, progress = torch.zeros_like(rho), _Progress(A, y, zeta_bar)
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


class _Progress:
    """Paige and Saunders's two stopping rules, at the precision of the data."""

    def __init__(self, A: Projector, y: torch.Tensor, slope: torch.Tensor) -> None:
        self.precision = 4 * torch.finfo(y.dtype).eps
        self.size, self.gain = data_norm(A, y.detach()), torch.zeros_like(slope)
        self.moving = slope != 0

    def update(self, gain: torch.Tensor, residual: torch.Tensor, slope: torch.Tensor) -> None:
        """From a lower bound on |A|, from |r| and from |Aᵀr|."""
        self.gain = torch.maximum(self.gain, gain.detach())
        solved = residual <= self.precision * self.size
        stationary = slope <= self.precision * self.gain * residual
        self.moving = self.moving & ~(solved | stationary)


def _bidiagonalise(A: Projector, u: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Golub and Kahan's β, α and v."""
    beta = data_norm(A, u)
    u = u * A._for_own_views(ratio(1, beta))
    v = A.T(u)
    while True:
        alpha = norm(v)
        v = v * ratio(1, alpha)
        yield beta, alpha, v
        u = torch.addcmul(A(v), u, A._for_own_views(alpha), value=-1)
        beta = data_norm(A, u)
        u = u * A._for_own_views(ratio(1, beta))
        v = torch.addcmul(A.T(u), v, beta, value=-1)


def _rotation(a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The cosine and sine that turn (a, b) to (length, 0), and that length."""
    length = torch.linalg.vector_norm(torch.stack([a, b]), dim=0)  # hypot has no gradient at 0
    return ratio(a, length), ratio(b, length), length
