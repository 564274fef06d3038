"""Sets each ray of a sample beside the ray that runs against it, for a trial place of the axis.

In a cone beam, opposite rays off the orbit's plane only cross at their middles. A detail that lies
d towards the source from there is magnified by 1 + d/R in one view, and by 1 - d/R in the other,
for an orbit of radius R. That would bias the roll by up to a pixel, but it can be removed.

Let P be the sum of the rows with weights w(h) of the height, and Q the sum with d(h w)/dh. The
magnification adds Q d/R to P. And d is also the speed at which the detail crosses the panel as the
direction θ turns. So the slope by the fan angle γ, less that term, is ∂P/∂γ - ∂Q/∂θ. This is the
same from both sides to first order in d/R, and these *edges* are what is compared.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from .bands import make_bands
from .sample import Sample
from .scanner import Placement, Scanner
from .views import Turn

_LEAST_BLUR = 1.5  # bins: finer details are mostly noise and aliasing
_SHADING = 1 / 40  # of the panel's width: broader changes may be scatter, or a drifting flat field


class Side(NamedTuple):
    """The edges in the rays that run one way, sorted into parallel views."""

    edges: torch.Tensor  # (quantities, directions, bands, offsets from the axis)
    measured: torch.Tensor  # (directions, 1, offsets), as 0 or 1

    def mirrored(self) -> "Side":
        """As seen from the other side, where a rising edge is a falling one."""
        return Side(-self.edges.flip(-1), self.measured.flip(-1))


class Opposites:
    """A sample with the scan that it came from.

    Attributes:
        moving_only: whether to leave out the edges that stand still on the panel in all views.
        blur: the σ of the Gaussian that smooths the edges, in bins.
        grain: the bins for each independent value of noise so smoothed, which is about 2.5 σ.
    """

    def __init__(
        self,
        scanner: Scanner,
        turn: Turn,
        sample: Sample,
        object_rows: tuple[int, int],
        moving_only: bool,
    ) -> None:
        self.moving_only = moving_only
        self.scanner, self.turn, self.sample, self.object_rows = scanner, turn, sample, object_rows
        # A view can be extrapolated only for details that are wider than their motion between
        # views. At the panel's edge that motion is half its width times twice the reach.
        self.blur = max(_LEAST_BLUR, turn.reach * len(sample.columns))
        self.grain = 2.5 * self.blur

    def sides(self, placement: Placement, sense: int, *, overlap: bool) -> tuple[Side, Side]:
        """The rays along each direction, and those along the opposite one.

        Offsets from the axis are a bin apart, and symmetric about 0. With `overlap` they end at the
        panel's nearer side, and the quantities are the edges and their derivatives by the column
        and the roll. Without it they cover the panel, and there are only the edges.
        `sense` is 1 for the angles as given, and -1 for their negatives.
        """
        sample, pitch = self.sample, sense * self.scanner.pitch
        across, heights = self.scanner.directions(placement, sample.rows, sample.columns)
        left, right = -across[:, 0].max(), across[:, -1].min()
        half = max(3, int((min(left, right) if overlap else max(left, right)) / sample.width))
        offsets = np.arange(-half, half + 1.0) * sample.width
        bins = np.arange(len(sample.columns))
        places = np.stack([np.interp(offsets, row, bins) for row in across], 1)
        heights = np.stack([np.interp(offsets, a, heights[i]) for i, a in enumerate(across)], 1)
        profiles, on_panel = self._profiles(places, heights, offsets, overlap)
        on_panel &= (-left <= offsets) & (offsets <= right)

        # The ray at fan angle γ in the view at angle β runs along the direction θ = β - γ.
        directions = self.turn.directions[:, None] + np.array([0, math.pi])[:, None, None]
        angles = self._tensor(directions) + self._tensor(pitch * offsets)
        first, second, share, covered = self.turn.neighbours(angles)
        start = torch.arange(len(offsets), device=profiles.device) * profiles.shape[1]
        table = profiles.flatten(2).flatten(0, 1)  # a row for each offset and view
        values = F.embedding(start + first, table)
        values.lerp_(F.embedding(start + second, table), share.float()[..., None])
        values = values.unflatten(3, profiles.shape[2:]).permute(0, 3, 1, 4, 2).contiguous()

        edges, turning = values[:, 1:].diff(), values[:, 0]
        edges[:, 0] -= (turning[..., 1:] + turning[..., :-1]) * (pitch * sample.width / 2)
        covered = covered & self._tensor(on_panel)
        measured = (covered[..., 1:] & covered[..., :-1]).float()[:, :, None]
        if self.moving_only:
            # Over the rays that have opposites, the object's own mean is symmetric about the axis.
            # So opposite rays stay equal. The search for the axis cannot yet tell which those are.
            counted = (measured * measured.flip(0, 3) if overlap else measured)[:, None]
            total = (edges * counted).sum((0, 2), keepdim=True)
            edges -= total / counted.sum((0, 2), keepdim=True).clamp(min=1)
        return Side(edges[0], measured[0]), Side(edges[1], measured[1])

    def band_pass(self, edges: torch.Tensor, measured: torch.Tensor) -> torch.Tensor:
        """The measured edges, blurred and then integrated over a short range.

        The slopes were taken before the rest is masked out here, so that neither the air level nor
        the end of a truncated profile makes an edge. Integrating undoes the slopes' gain in noise.
        """
        count = edges.shape[-1]
        taper = (2 * F.avg_pool1d(measured, 5, 1, 2) - 1).clamp(min=0) * measured
        extent = max(2 * self.blur, _SHADING * len(self.sample.columns))
        length = 2 ** math.ceil(math.log2(count + 3 * extent))  # so that little wraps round
        frequency = 2 * math.pi * np.fft.rfftfreq(length)
        response = np.exp(-((self.blur * frequency) ** 2) / 2) / np.hypot(frequency, 1 / extent)
        spectrum = torch.fft.rfft(edges * taper, length).mul_(self._tensor(response).float())
        return torch.fft.irfft(spectrum, length)[..., :count] * measured

    def _profiles(
        self, places: np.ndarray, heights: np.ndarray, offsets: np.ndarray, derivatives: bool
    ) -> tuple[torch.Tensor, np.ndarray]:
        """The bands' sums as (offsets, views, quantities, bands), and the offsets that have them.

        `places` and `heights` are (offsets, rows): where in each row the ray at that offset lies.
        The quantities are ∂Q/∂θ, P, and if asked the derivatives of P by the column and the roll.
        """
        values, scanner = self.sample.values, self.scanner
        rows, columns, _ = values.shape
        place, table = self._tensor(places), values.flatten(0, 1)
        left = place.long().clamp(max=columns - 2)
        index = left + columns * torch.arange(rows, device=values.device)
        share = (place - left).float()[..., None]
        upright = F.embedding(index, table).lerp_(F.embedding(index + 1, table), share).mT

        fan = scanner.pitch * scanner.shape[2]
        bands = make_bands(heights, self.object_rows, fan, values.device)
        kernels = [bands.by_scale, bands.weights]
        if derivatives:  # a roll moves a ray sideways by its row's lever, and up by its offset
            levers = self._tensor(scanner.levers(self.sample.rows)).float()
            kernels.append(bands.weights * levers[:, None])
            kernels.append(bands.by_height * self._tensor(offsets).float()[:, None, None])
        magnified, sums, *others = (upright @ torch.cat(kernels, 2)).chunk(len(kernels), 2)
        before, after, gap = map(self._tensor, self.turn.stencil())
        quantities = [(magnified[:, after] - magnified[:, before]) / gap.float()[:, None], sums]
        if derivatives:
            by_column, sideways = (
                torch.gradient(p, spacing=self.sample.width, dim=0)[0] for p in (sums, others[0])
            )
            quantities += [by_column, sideways + others[1]]
        return torch.stack(quantities, 2), bands.on_panel

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self.sample.values.device)
