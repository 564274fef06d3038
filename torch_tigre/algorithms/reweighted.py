"""Least squares with a TV penalty, by iteratively reweighted norms (Wohlberg and Rodríguez, 2007).

Both methods minimise |A x - y|² + 2 strength Σ √(|D x|² + smoothing²), where D takes differences
between voxels. Near the present image they replace the penalty by the quadratic Σ w |D x|², with
w = strength / √(|D x|² + smoothing²). Up to a constant, that touches the penalty there and lies
above it elsewhere, so a step that lowers the quadratic problem also lowers the true one.

The smoothing starts at the image's level and then falls. With its final value from the outset, a
flat start would get such large weights that the image stayed flat for many iterations.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from .. import variation
from . import items
from .basis import Basis, combination, projected_solution, with_column
from .items import dot, norm, ratio, root
from .krylov import Progress, Residual, cgls_images
from .system import System

STRENGTH = 0.01  # by default, in the unit that `_scales` explains
LEAST_SMOOTHING = 1e-3  # as a fraction of the image's level

# Of flexible LSQR. The last two gave the least error on sparse fan and cone scans.
RESTART = 10  # iterations, after which the bases are dropped
INNER_STEPS = 5  # of conjugate gradients, in the preconditioner
SHIFT = 4  # against weights that start at 1 in flat regions, and end at 1 / LEAST_SMOOTHING


def irn_core(
    A: System,
    y: torch.Tensor,
    x: torch.Tensor,
    niter: int,
    *,
    niter_outer: int = 4,
    lmbda: Any = None,
    reorthogonalise: bool | None = None,
) -> Iterator[torch.Tensor]:
    """Rounds of `niter` iterations of CGLS, each with the weights of the image that it starts from.

    The strength is `lmbda`. The smoothing falls to a tenth after each round.
    """
    level, strength = _scales(A, y, lmbda, power=1)
    for smoothing in itertools.islice(_smoothings(level, 0.1), niter_outer):
        weights = strength * variation.inverse_slope(x, smoothing)
        residual = _PenalisedResidual(A, y, x, weights)
        images = cgls_images(residual, x, Progress(A, y), reorthogonalise)
        for x in itertools.islice(images, niter):
            yield x


class _PenalisedResidual(Residual):
    """That of A stacked above √weights D.

    The lower part's residual is three volumes, so only its backprojection, `pull`, is kept.
    """

    def __init__(self, A: System, y: torch.Tensor, x: torch.Tensor, weights: torch.Tensor) -> None:
        super().__init__(A, y, x)
        self.weights, self.pull = weights, variation.diffusion(x, weights)

    def backprojection(self) -> torch.Tensor:
        return super().backprojection() - self.pull

    def length(self, x: torch.Tensor) -> torch.Tensor:
        return root(super().length(x) ** 2 + dot(x, self.pull).abs())

    def aim(self, direction: torch.Tensor) -> torch.Tensor:
        self.size = norm(direction)
        unit = direction * ratio(1, self.size)  # at length 1, no square underflows
        self.bend = variation.diffusion(unit, self.weights)
        return self.size * root(super().aim(unit) ** 2 + dot(unit, self.bend))

    def move(self, step: torch.Tensor) -> None:
        super().move(step * self.size)
        self.pull = torch.addcmul(self.pull, self.bend, step * self.size)


def flsqr_core(
    A: System, y: torch.Tensor, x: torch.Tensor, *, lmbda: Any = None
) -> Iterator[torch.Tensor]:
    """Hybrid flexible LSQR (Gazzola, Scott and Spence, 2021), with restarts.

    Golub and Kahan's process makes orthonormal data u and images v. A preconditioner that follows
    the weights turns each v into a direction, and each image solves the quadratic problem over the
    directions so far. The strength is `lmbda`², and the smoothing halves after each iteration.

    Each image then gains the constant that fits the data best. The penalty does not resist that,
    but a strong one keeps the directions from supplying it. The constant must not be a direction
    itself: the others would cancel it where rays pass, and leave it in the voxels that none cross.
    """
    level, strength = _scales(A, y, lmbda, power=2)
    smoothings = _smoothings(level, 0.5)
    flat = torch.ones_like(x) / x.shape[-3:].numel() ** 0.5
    coverage = A.T(A(flat))
    wanted, firmness = dot(flat, A.T(y)), dot(flat, coverage)
    while True:
        data_basis, image_basis = Basis(A), Basis()
        u, (length,) = data_basis.extend(y - A(x))
        hessenberg, volumes = None, x[None]  # the start, and then the directions
        for smoothing in itertools.islice(smoothings, RESTART):
            weights, v = variation.inverse_slope(x, smoothing), A.T(u)
            if len(volumes) == 1:  # with the whole gradient, restarts cannot stop short
                v = v * length - strength * variation.diffusion(x, weights)
            direction = _preconditioned(image_basis.extend(v)[0], weights * level)
            u, column = data_basis.extend(A(direction))
            volumes = torch.cat([volumes, direction[None]])
            hessenberg = with_column(hessenberg, column)
            penalty = strength[..., 0] * variation.gram(volumes, weights)
            x = combination(
                volumes[0], volumes[1:], projected_solution(hessenberg, length, penalty)
            )
            x = torch.addcmul(x, flat, ratio(wanted - dot(coverage, x), firmness))
            yield x


def flsqr_vectors(niter: int, **_: Any) -> int:
    """The most images that a run keeps: its basis, its directions, and two temporary copies."""
    return 4 * (min(niter, RESTART) + 2)


def _preconditioned(v: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Roughly (SHIFT + Dᵀ weights D)⁻¹ v, which is v blurred within regions but not across edges.

    The paper has no shift. But a backprojection is blurred already, and without the shift the image
    needs many times the iterations to gain its detail. The result has length 1.
    """
    scaling = 1 / (SHIFT + 4 * weights)  # near the inverse of the diagonal
    x = direction = torch.zeros_like(v)
    previous = v.new_zeros(())
    for _ in range(INNER_STEPS):
        scaled = v * scaling
        measure = dot(v, scaled)
        direction, previous = torch.addcmul(scaled, direction, ratio(measure, previous)), measure
        image = variation.diffusion(direction, weights).add_(direction, alpha=SHIFT)
        step = ratio(measure, dot(direction, image))
        x, v = torch.addcmul(x, direction, step), torch.addcmul(v, image, step, value=-1)
    return x * ratio(1, norm(x))


def _scales(
    A: System, y: torch.Tensor, lmbda: Any, power: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The image's level, and the penalty's strength, which is `lmbda` to this power if given.

    The level is the peak of CGLS's first image, and so about the object's mean attenuation. The
    default strength keeps the penalty's balance with the data for any unit, object and scan. It
    follows the level, since TV grows with that but the data's term with its square. And it follows
    how firmly the data hold one voxel, which is about |A|² over the voxels along a ray.
    """
    given = None if lmbda is None else items.parameter("lmbda", lmbda, y, "0 or more") ** power
    back = A.T(y)
    size = norm(back)
    unit = back * ratio(1, size)
    gain = A.norm(A(unit)) ** 2  # near |A|², since a backprojection is smooth
    level = ratio(size, gain) * unit.abs().amax(items.AXES, keepdim=True)
    level = level.masked_fill(level == 0, 1 / A.voxel_size)
    return level, STRENGTH * level * gain / max(A.domain_shape) if given is None else given


def _smoothings(level: torch.Tensor, factor: float) -> Iterator[torch.Tensor]:
    return (level * max(factor**count, LEAST_SMOOTHING) for count in itertools.count())
