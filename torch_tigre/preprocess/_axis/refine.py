"""Fits the axis's column and the roll to a fraction of a pixel, and estimates their errors."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from .match import Match, measure_match, on_host
from .opposites import Opposites
from .scanner import Placement

_MOST_STEPS = 10  # three or four are usual
_MOST_ROLL = 0.2  # radians from the start: a fit that goes further has lost its way
_BLOCKS = 12  # of columns, whose disagreement shows the error


class Fit(NamedTuple):
    """The placement that suits opposite rays best, and how well it does."""

    placement: Placement
    covariance: np.ndarray | None  # (2, 2), of the column and the roll, or None if the fit failed
    match: Match
    spread: float = 0  # the deviation, in pixels, of the heights at which the data show the axis

    def error(self, lever: float, column_share: float = 1) -> float:
        """The standard error of the axis's column, so many pixels' widths above the middle row.

        With a `column_share` of 0 it is the part of that which the roll alone causes.
        """
        point = np.array([column_share, lever])
        if self.covariance is None:
            return math.inf
        return math.sqrt(max(0, point @ self.covariance @ point))


def refine(opposites: Opposites, start: Placement, sense: int, roll: bool) -> Fit:
    """Newton's method from `start`, which must be within a few bins. Without `roll`, that stays."""
    _, nv, nu = opposites.scanner.shape
    width, free = opposites.sample.width, 2 if roll else 1
    # A unit of either parameter moves the furthest ray by about a bin.
    unit = np.array([width, 2 * width / max(nv * opposites.scanner.aspect, nu / 2)])[:free]
    place, covariance, spread = np.array(start), None, 0.0
    for count in range(_MOST_STEPS):
        match, *sums = _compare(opposites, Placement(*place.tolist()), sense, weighted=count > 0)
        gradient = sums[0][:free] * unit
        curvature, variance = (matrix[:free, :free] * np.outer(unit, unit) for matrix in sums[1:])
        if not curvature[0, 0] > 0:
            return Fit(start, None, match)
        has_minimum = np.linalg.det(curvature / curvature[0, 0]) > 1e-6
        if not has_minimum and count >= 3:
            return Fit(start, None, match)
        # Until there is a minimum in sight, the step goes straight downhill.
        inverse = np.linalg.inv(curvature) if has_minimum else np.eye(free) / curvature[0, 0]
        step = -inverse @ gradient
        place[:free] += unit * step / max(1, np.abs(step).max() / 2)  # an edge is about 2 bins wide
        if not 0 < place[0] < nu - 1 or abs(place[1] - start.roll) > _MOST_ROLL:
            return Fit(start, None, match)
        covariance = None
        if has_minimum:
            spread = math.sqrt(np.linalg.det(sums[1] / sums[1][0, 0])) if roll else 0.0
            scatter = inverse @ variance @ inverse.T
            covariance = np.zeros((2, 2))
            covariance[:free, :free] = (scatter + np.outer(step, step)) * np.outer(unit, unit)
            if count > 0 and (step**2 < np.maximum(0.01**2, scatter.diagonal() / 10)).all():
                break
    return Fit(Placement(*place.tolist()), covariance, match, spread)


def _compare(
    opposites: Opposites, placement: Placement, sense: int, *, weighted: bool
) -> tuple[Match, np.ndarray, np.ndarray, np.ndarray]:
    """The match, and the squared mismatch's gradient, its curvature and the gradient's variance."""
    near, far = opposites.sides(placement, sense, overlap=True)
    far = far.mirrored()
    measured = near.measured * far.measured
    filtered = opposites.band_pass(torch.stack([near.edges, far.edges]), measured)
    edges = torch.stack([near.edges[0], far.edges[0]])
    match = measure_match(filtered[:, 0], edges, measured, opposites.grain)
    difference = filtered[0, 0] - filtered[1, 0]  # (directions, bands, offsets)
    derivatives = filtered[:, 1:]
    if weighted:
        whiten, trust = _weights(difference, measured, match)
        difference, derivatives = (
            (whiten @ x).mul_(trust.sqrt()) for x in (difference, derivatives)
        )
    one, other = derivatives
    # The product of the two sides' slopes leaves their noise out of the curvature.
    product = one.flatten(1) @ other.flatten(1).T
    slopes = one - other
    by_offset = (slopes * difference).sum((1, 2))
    # The variance is that between blocks of columns, which shows rings and faults of the model. A
    # small object fills too few blocks for that, so what even noise would give is added.
    count, device = by_offset.shape[1], by_offset.device
    block = (torch.arange(1 - count, count, 2, device=device).abs() * _BLOCKS) // count
    by_block = by_offset @ (block[:, None] == torch.arange(_BLOCKS, device=device)).float()
    centred = by_block - by_block.mean(1, keepdim=True)
    noise = difference.square().mean(1).sum() / measured.sum().clamp(min=1) * opposites.grain
    variance = centred @ centred.T + slopes.flatten(1) @ slopes.flatten(1).T * noise
    gradient, curvature, scatter = on_host(by_block.sum(1), -2 * (product + product.T), variance)
    return match, gradient, curvature, scatter


def _weights(
    difference: torch.Tensor, measured: torch.Tensor, match: Match
) -> tuple[torch.Tensor, torch.Tensor]:
    """A matrix that makes the bands' differences independent and alike, and the trust in each ray.

    The matrix favours the bands, and the sums of bands, in which opposite rays agree best. The
    trust is Cauchy's weight, which halves where the difference is twice its usual size. That sets
    aside stray counts, and details that the two sides see differently.
    """
    trust, eye = measured, np.eye(difference.shape[1])
    # Few differences give chance correlations, so these are shrunk towards none.
    shrink = np.clip(len(eye) / max(float(match.independent), 1), 0.01, 1)
    for _ in range(2):
        products = ((difference * trust) @ difference.mT).sum(0) / trust.sum().clamp(min=1)
        covariance = on_host(products)[0] * (1 - shrink + shrink * eye)
        # No band, not even one of exact zeros, may count for over a hundred times the usual.
        covariance += eye * (covariance.diagonal().mean() / 100 + 1e-5 * match.power.mean())
        inverse_root = np.linalg.inv(np.linalg.cholesky(covariance))
        whiten = torch.as_tensor(inverse_root, device=difference.device).float()
        local = F.avg_pool1d((whiten @ difference).square().mean(1, keepdim=True), 9, 1, 4)
        trust = measured / (1 + local / 4)
    return whiten, trust
