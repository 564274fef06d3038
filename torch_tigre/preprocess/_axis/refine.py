"""Fits the axis's column and the roll to a fraction of a pixel, and estimates their errors."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from .opposites import Opposites
from .scanner import Placement

_MOST_STEPS = 10  # three or four are usual
_MOST_ROLL = 0.2  # radians from the start: a fit that goes further has lost its way
_BLOCKS = 12  # of columns, whose disagreement shows the error


class Match(NamedTuple):
    """How well opposite rays agree at one placement."""

    mismatch: np.ndarray  # (bands,): the mean square difference of their edges
    power: np.ndarray  # (bands,): what that would be if they were unrelated
    overlap: np.ndarray  # the bins that have their opposites on the panel
    independent_edges: np.ndarray  # about how many independent values the edges hold
    independent_differences: np.ndarray
    level_correlation: np.ndarray  # that of the line integrals themselves, about their means

    @property
    def correlation(self) -> float:
        return float(1 - self.mismatch.sum() / self.power.sum())


class Fit(NamedTuple):
    """The placement that suits opposite rays best, and how well it does."""

    placement: Placement
    covariance: np.ndarray | None  # (2, 2), of the column and the roll, or None if the fit failed
    match: Match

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
    place, covariance = np.array(start), None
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
            scatter = inverse @ variance @ inverse.T
            covariance = np.zeros((2, 2))
            covariance[:free, :free] = (scatter + np.outer(step, step)) * np.outer(unit, unit)
            if count > 0 and (step**2 < np.maximum(0.01**2, scatter.diagonal() / 10)).all():
                break
    return Fit(Placement(*place.tolist()), covariance, match)


def _compare(
    opposites: Opposites, placement: Placement, sense: int, *, weighted: bool
) -> tuple[Match, np.ndarray, np.ndarray, np.ndarray]:
    """The match, and the squared mismatch's gradient, its curvature and the gradient's variance."""
    near, far = opposites.sides(placement, sense, overlap=True)
    far = far.mirrored()
    measured = near.measured * far.measured
    one, other = (opposites.band_pass(side.edges, measured) for side in (near, far))
    difference = one[0] - other[0]  # (directions, bands, offsets)
    pairs, overlap = measured.sum().clamp(min=1), measured.amax(0).sum()
    power = (one[0].square() + other[0].square()).sum((0, 2)) / pairs
    floor = 1e-5 * power.mean() + 1e-20  # even exact data are only interpolated so well
    mismatch = difference.square().sum((0, 2)) / pairs + floor
    # Each pair of columns may occur twice, once with either of them on the near side.
    edges, differences = (
        _independent_profiles(profiles) * overlap / (2 * opposites.grain)
        for profiles in (one[0] + other[0], difference)
    )
    levels = _level_correlation(near.edges[0], far.edges[0], measured)

    one, other = one[1:], other[1:]
    if weighted:
        whiten, trust = _weights(difference, measured, differences, floor)
        difference, one, other = (whiten @ x * trust.sqrt() for x in (difference, one, other))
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
    noise = difference.square().sum() / (pairs * len(power)) * opposites.grain
    variance = centred @ centred.T + slopes.flatten(1) @ slopes.flatten(1).T * noise
    sums = by_block.sum(1), -2 * (product + product.T), variance
    *match, gradient, curvature, spread = _on_host(
        mismatch, power + floor, overlap, edges, differences, levels, *sums
    )
    return Match(*match), gradient, curvature, spread


def _weights(
    difference: torch.Tensor, measured: torch.Tensor, independent: torch.Tensor, floor: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """A matrix that makes the bands' differences independent and alike, and the trust in each ray.

    The matrix favours the bands, and the sums of bands, in which opposite rays agree best. The
    trust is Cauchy's weight, which halves where the difference is twice its usual size. That sets
    aside stray counts, and details that the two sides see differently.
    """
    trust, eye = measured, np.eye(difference.shape[1])
    for _ in range(2):
        products = ((difference * trust) @ difference.mT).sum(0) / trust.sum().clamp(min=1)
        covariance, count, least = _on_host(products, independent, floor)
        # Few differences give chance correlations, so these are shrunk towards none.
        shrink = np.clip(len(eye) / max(count, 1), 0.01, 1)
        covariance = covariance * (1 - shrink + shrink * eye)
        covariance += eye * (least + covariance.diagonal().mean() / 100)
        inverse_root = np.linalg.inv(np.linalg.cholesky(covariance))
        whiten = torch.as_tensor(inverse_root, device=difference.device).float()
        local = F.avg_pool1d((whiten @ difference).square().mean(1, keepdim=True), 9, 1, 4)
        trust = measured / (1 + local / 4)
    return whiten, trust


def _independent_profiles(profiles: torch.Tensor) -> torch.Tensor:
    """How many of these (directions, bands, offsets) differ: 1 if all are alike, as with rings.

    It is the participation ratio of the eigenvalues of their Gram matrix, from 256 at most.
    """
    rows = profiles[:: math.ceil(profiles[..., 0].numel() / 256)].flatten(0, 1).double()
    gram = rows @ rows.T
    return gram.trace().square() / gram.square().sum().clamp(min=1e-300)


def _level_correlation(
    one: torch.Tensor, other: torch.Tensor, measured: torch.Tensor
) -> torch.Tensor:
    """The correlation of the profiles that have these edges, each taken about its own mean."""
    levels = torch.stack([one, other]).mul_(measured).cumsum(-1).mul_(measured)
    means = levels.sum(-1, keepdim=True) / measured.sum(-1, keepdim=True).clamp(min=1)
    levels -= means * measured
    return 2 * (levels[0] * levels[1]).sum() / levels.square().sum().clamp(min=1e-30)


def _on_host(*tensors: torch.Tensor) -> list[np.ndarray]:
    """These small tensors as float64 arrays, for one wait on the device."""
    joined = torch.cat([tensor.double().flatten() for tensor in tensors]).cpu()
    pieces = joined.split([tensor.numel() for tensor in tensors])
    return [p.numpy().reshape(t.shape) for p, t in zip(pieces, tensors, strict=True)]
