"""Which of the rules in redundancy.py suits each scan of a batch, and what to warn of."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._core.algebra import Numbers, library, value, where
from . import redundancy
from .orbit_warnings import ITERATE
from .sequences import either, greatest, least


class Sides(NamedTuple):
    """How far the part of the panel that every view has reaches on either side of the axis."""

    short: Numbers
    long: Numbers
    long_is_above: Numbers  # whether the long side has the positive angles
    width: Numbers  # of the whole panel
    pixel: Numbers
    offset: Numbers  # of the axis from the panel's middle


class Coverage:
    """What a scan measures. The shapes are those of redundancy.py.

    Args:
        fan: (..., views or 1, nu). In a parallel beam, these are distances from the axis.
        fan_edges: (..., views or 1, 2): the same, at the two ends of the panel.
        parker, wang: force the short-scan and the half-fan weights on or off.
    """

    def __init__(
        self,
        parallel: bool,
        turn: Numbers,
        fan: Numbers,
        fan_edges: Numbers,
        parker: bool | None,
        wang: bool | None,
    ) -> None:
        self.parallel, self.turn, self.fan, self.fan_edges = parallel, turn, fan, fan_edges
        self.parker, self.wang, xp = parker, wang, library(turn)
        self.arc = arc = redundancy.arc_of(turn, 2 * np.pi)
        self.no_wide_gap = value(arc.gap) <= np.pi / 2
        self.full = arc.full
        if parker is not None and not parallel:
            self.full = xp.full_like(arc.full, not parker)
        elif parker is False:
            self.full = arc.full | self.no_wide_gap

    @functools.cached_property
    def sides(self) -> Sides:
        ends, xp = (self.fan_edges[..., 0], self.fan_edges[..., 1]), library(self.turn)
        low, high = xp.minimum(*ends), xp.maximum(*ends)
        below, above, width = -greatest(low), least(high), greatest(high - low)
        short, long = xp.minimum(below, above), xp.maximum(below, above)
        pixel, offset = width / self.fan.shape[-1], value(long - short) / 2
        return Sides(short, long, above >= below, width, pixel, offset)

    @functools.cached_property
    def half_fan(self) -> Numbers:
        # A parallel half turn in few views also passes for a full turn, but has no opposite views.
        two_sided = self.full & (value(self.arc.gap) < np.pi / 2 + 1e-6)
        if self.wang is None:
            return two_sided & (self.sides.offset > 0.5 * value(self.sides.pixel))
        return two_sided & self.wang

    def shares(self) -> tuple[Numbers, list[str]]:
        """The angle that each ray stands for. Only arrays, not tensors, get warnings with it."""
        found: list[str] = []
        warns = isinstance(self.turn, np.ndarray)
        if warns:
            found += self._panel_warnings()
        closed = (
            self.full if self.parker is None else self.full & (self.arc.full | self.no_wide_gap)
        )
        closed = closed if self.wang is False else closed | self.half_fan
        if self.parallel:
            ordinary = self._parallel_shares(found if warns else None)
            share = 0.0 if self.wang is False else redundancy.shares(self.arc, True)[0]
        else:
            share, start, coverage = redundancy.shares(self.arc, closed)
            coverage = coverage.clip(0, 2 * np.pi)
            ordinary = either(
                closed[..., None],
                lambda: share[..., None] / 2,
                lambda: self._short_scan_shares(share, start, coverage),
            )
            if warns:
                found += self._short_scan_warnings(closed, coverage)
        if self.wang is False:
            return ordinary, found
        weights = either(self.half_fan[..., None], lambda: self._wang(share), lambda: ordinary)
        return weights, found

    def _wang(self, share: Numbers) -> Numbers:
        short, long, long_is_above, _, pixel, _ = self.sides
        fan = where(long_is_above[..., None], self.fan, -self.fan)
        return share[..., None] * redundancy.wang(fan, short, long, pixel)

    def _parallel_shares(self, found: list[str] | None) -> Numbers:
        arc = redundancy.arc_of(self.turn, np.pi)
        share = redundancy.shares(arc, closed=arc.full | (self.parker is False))[0]
        if found is not None and self.parker is None:
            covered = share.sum(-1, keepdims=True)
            for angle in covered[(covered < np.pi - 1e-6) & ~self.half_fan][:1]:
                found.append(
                    f"These parallel views cover {math.degrees(angle):.0f}°, and fdk needs 180°. "
                    f"{ITERATE} If they are random views of a whole scan, pass parker=False."
                )
        return share[..., None]

    def _short_scan_shares(self, share: Numbers, start: Numbers, coverage: Numbers) -> Numbers:
        def equal() -> Numbers:  # as TIGRE, which keeps published baselines
            return library(share).full_like(start[..., None], np.pi / share.shape[-1])

        def by_parker() -> Numbers:
            position = self.arc.by_view(self.arc.position) - start
            return share[..., None] * redundancy.parker(position, coverage, self.fan)

        if self.parker is None:
            return either((self.arc.span <= np.pi + 1e-5)[..., None], equal, by_parker)
        return by_parker() if self.parker else equal()

    def _short_scan_warnings(self, closed: np.ndarray, coverage: np.ndarray) -> list[str]:
        needed, span = np.broadcast_arrays(np.pi + 2 * self.sides.short.clip(0), self.arc.span)
        too_short = ~closed & ((coverage < needed - 1e-6) | (span <= np.pi + 1e-5))
        if self.parker is False or not too_short.any():
            return []
        return [
            f"This scan spans {math.degrees(span[too_short][0]):.0f}°, and fdk needs 180° plus the "
            f"fan angle, {math.degrees(needed[too_short][0]):.0f}°. {ITERATE} If these are random "
            "views of a full turn, pass parker=False."
        ]

    def _panel_warnings(self) -> list[str]:
        if (np.ptp(self.fan_edges, axis=-2) > 0.2 * self.sides.width).any():
            return [f"fdk does not model a panel that moves this far sideways. {ITERATE}"]
        if (self.sides.short <= 0).any():
            return ["The rotation axis is off the panel, so fdk lacks the rays near it."]
        wanted = self.sides.offset > 0.1 * self.sides.width if self.wang is None else self.wang
        lacking, span, pixels = np.broadcast_arrays(
            ~self.full & wanted, self.arc.span, self.sides.offset / self.sides.pixel
        )
        if not lacking.any():
            return []
        return [
            f"Half-fan weights need a full turn, but this scan spans "
            f"{math.degrees(span[lacking][0]):.0f}° with the axis {pixels[lacking][0]:.1f} "
            "pixels off the panel's centre. Only what both sides of the panel see will be right. "
            + ITERATE
        ]
