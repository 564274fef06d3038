"""Tries every column as the axis, by correlating the rays with their opposites mirrored there."""

import math

import numpy as np
import torch

from .match import merit
from .opposites import Opposites
from .scanner import Placement

_LEAST_OVERLAP = 6  # bins that have their opposites on the panel: fewer are all taper


def candidates(opposites: Opposites, roll: float, sense: int) -> list[tuple[float, Placement]]:
    """The best few placements with this roll, to half a bin, each after its `merit`.

    The fan angle between two columns does not depend on where the axis is. So the rays are sorted
    into parallel views once, about the panel's centre, and one convolution tries every column.
    """
    scanner, sample = opposites.scanner, opposites.sample
    centred = Placement((scanner.shape[2] - 1) / 2, roll)
    sides = opposites.sides(centred, sense, overlap=False)
    near, far = (opposites.band_pass(side.edges[0], side.measured).double() for side in sides)
    near_mask, far_mask = (side.measured.double() for side in sides)
    count = near.shape[-1]
    length = 2 ** math.ceil(math.log2(2 * count))

    def convolved(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        product = torch.fft.rfft(first, length) * torch.fft.rfft(second, length)
        return torch.fft.irfft(product.sum((0, 1)), length)[: 2 * count - 1]

    near_power, far_power = (side.square().sum(1, keepdim=True) for side in (near, far))
    power = (convolved(near_power, far_mask) + convolved(near_mask, far_power)) / 2
    shared = -convolved(near, far)  # a mirror makes a rising edge a falling one
    # The floor keeps empty air, where only the filter's tails are left, from matching itself.
    correlation = shared / (power + 1e-4 * power.max() + 1e-20)
    bins = convolved(near_mask.amax(0, keepdim=True), far_mask.amax(0, keepdim=True))
    match, overlap = torch.stack([correlation, bins]).cpu().numpy()

    merits = merit(match, overlap)
    is_peak = (match >= np.roll(match, 1)) & (match > np.roll(match, -1))
    peaks = np.flatnonzero(is_peak & (match > 0) & (overlap.round() >= _LEAST_OVERLAP))
    peaks = peaks[np.argsort(-merits[peaks])[:3]]
    middle_row = np.array([(scanner.shape[1] - 1) / 2])
    across = scanner.directions(centred, middle_row, sample.columns)[0][0]
    columns = np.interp((peaks - (count - 1)) / 2 * sample.width, across, sample.columns)
    return [(merits[p], Placement(float(c), roll)) for p, c in zip(peaks, columns, strict=True)]
