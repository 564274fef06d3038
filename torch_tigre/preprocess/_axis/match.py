"""How well the rays match their opposites, and whether chance could explain that."""

import math
from typing import NamedTuple

import numpy as np
import torch


class Match(NamedTuple):
    """The agreement of opposite rays at one placement of the axis."""

    mismatch: np.ndarray  # (bands,): the mean square difference of their edges
    power: np.ndarray  # (bands,): what that would be if they were unrelated
    overlap: np.ndarray  # the bins that have their opposites on the panel
    independent: np.ndarray  # about how many independent values the differences hold
    significance: np.ndarray  # the standard deviations by which the edges match better than chance
    level_correlation: np.ndarray  # that of the line integrals themselves, about their means

    @property
    def merit(self) -> float:
        return float(merit(1 - self.mismatch.sum() / self.power.sum(), self.overlap))

    def beats(self, other: "Match") -> bool:
        """Whether its mismatch is the less, by more than chance would give.

        The logarithm of their ratio is averaged over the bands that show the object. For n
        independent differences it scatters by 2 / √n if their noise is unrelated, and by less here,
        where they share it. A further 0.2 allows for their different errors of interpolation.
        """
        own, others = self.mismatch / self.power, other.mismatch / other.power
        lead = np.average(np.log(others / own), weights=np.clip(1 - own, 1e-6, None))
        count = max(1, min(float(self.independent), float(other.independent)))
        return bool(lead > 0.2 + 2.5 / math.sqrt(count))


def merit(correlation: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """How good a match is, by Fisher's transform of its correlation and the bins that overlap.

    Significance grows as the root of the overlap. Ranking by that would put a half fan's exact but
    narrow match behind a rough one about the panel's centre, and ignoring the overlap would favour
    chance matches at the panel's sides. The fourth root lies midway.
    """
    return np.arctanh(np.clip(correlation, 0, 0.9999)) * np.clip(overlap, 0, None) ** 0.25


def measure_match(
    filtered: torch.Tensor, edges: torch.Tensor, measured: torch.Tensor, grain: float
) -> Match:
    """From both sides' edges, after and before the band pass, as (2, directions, bands, offsets).

    `measured` is (directions, 1, offsets), and `grain` is the bins for each independent value.
    """
    pairs, overlap = measured.sum().clamp(min=1), measured.amax(0).sum()
    difference = filtered[0] - filtered[1]
    power = filtered.square().sum((0, 1, 3)) / pairs
    floor = 1e-5 * power.mean() + 1e-20  # even exact data are only interpolated so well
    mismatch = difference.square().sum((0, 2)) / pairs
    columns = overlap / (2 * grain)  # each pair of them occurs twice, with either on the near side

    # An outline that stands still counts as one profile however many views show it, and may drown
    # the details that move. So those are judged by themselves too.
    still = filtered.sum(1, keepdim=True) / measured.sum(0).clamp(min=1)
    # Fisher's transform of a chance correlation among n values has a variance of about 1 / n.
    significance = [
        _correlation(part).clamp(0, 0.9999).atanh()
        * (_independent_profiles(part.sum(0)) * columns).sqrt()
        for part in (filtered, (filtered - still) * measured)
    ]
    levels = (edges * measured).cumsum(-1) * measured
    levels -= levels.sum(-1, keepdim=True) / measured.sum(-1, keepdim=True).clamp(min=1) * measured
    independent = _independent_profiles(difference) * columns
    sums = mismatch + floor, power + floor, overlap, independent, torch.maximum(*significance)
    return Match(*on_host(*sums, _correlation(levels)))


def on_host(*tensors: torch.Tensor) -> list[np.ndarray]:
    """These small tensors as float64 arrays, for one wait on the device."""
    joined = torch.cat([tensor.double().flatten() for tensor in tensors]).cpu()
    pieces = joined.split([tensor.numel() for tensor in tensors])
    return [p.numpy().reshape(t.shape) for p, t in zip(pieces, tensors, strict=True)]


def _correlation(sides: torch.Tensor) -> torch.Tensor:
    """That of two things along the first axis. It is 1 only if they are equal in size too."""
    return 2 * (sides[0] * sides[1]).sum() / sides.square().sum().clamp(min=1e-30)


def _independent_profiles(profiles: torch.Tensor) -> torch.Tensor:
    """How many of these (directions, bands, offsets) differ: 1 if all are alike, as with rings.

    It is the participation ratio of the eigenvalues of their Gram matrix, from about 128 at most.
    """
    rows = profiles[:: math.ceil(profiles[..., 0].numel() / 128)].flatten(0, 1)
    gram = (rows @ rows.T).double()
    return gram.trace().square() / gram.square().sum().clamp(min=1e-300)
