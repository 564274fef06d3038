"""Which of the rules in redundancy.py suits each scan of a batch."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._core.algebra import Numbers, library, value, where
from . import redundancy
from .sequences import either, greatest, least

_UNTILTED = np.zeros(1, bool)


class Sides(NamedTuple):
    """How far the part of the panel that every view has reaches on either side of the axis."""

    short: Numbers
    long: Numbers
    long_is_above: Numbers  # whether the long side has the positive angles
    width: Numbers  # of the whole panel
    pixel: Numbers
    offset: Numbers  # of the axis from the panel's middle

    @property
    def is_far_off_centre(self) -> Numbers:
        """Whether it is meant as a half fan, rather than a little out of line."""
        return self.offset > 0.1 * value(self.width)


class Coverage:
    """What a scan measures. The shapes are those of redundancy.py.

    Args:
        fan: (..., views or 1, nu). In a parallel beam, these are distances from the axis.
        fan_edges: (..., views or 1, 2): the same, at the two ends of the panel.
        parker, wang: force the short-scan and the half-fan weights on or off.
        tilted: whether a scan is laminographic, and so measures no line twice. Unless the switches
            force other weights, it gets those of a cone scan with both of them off.

    Attributes:
        broken: whether the views form several arcs, which are weighted as such.
    """

    def __init__(
        self,
        parallel: bool,
        turn: Numbers,
        fan: Numbers,
        fan_edges: Numbers,
        parker: bool | None,
        wang: bool | None,
        tilted: Numbers = _UNTILTED,
    ) -> None:
        self.parallel, self.turn, self.fan, self.fan_edges = parallel, turn, fan, fan_edges
        self.parker, self.wang, self.tilted, xp = parker, wang, tilted, library(turn)
        self.widest_fan = greatest(greatest(abs(value(fan)))[..., 0])
        self.arc = arc = redundancy.arc_of(turn, 2 * np.pi)
        self.holes = redundancy.holes_of(arc, 0.0 if parallel else self.widest_fan)
        self.broken = self._if_tilted(False, self.holes.are_several & (parker is not False))
        self.no_wide_gap = value(arc.gap) <= np.pi / 2
        self.full = arc.full
        if parker is not None and not parallel:
            self.full = xp.full_like(arc.full, not parker)
        elif parker is False:
            self.full = arc.full | self.no_wide_gap

    def _if_tilted(self, answer: bool, otherwise: Numbers) -> Numbers:
        """`answer` for each scan that is tilted, and `otherwise` for the rest."""
        xp = library(otherwise)
        return either(self.tilted, lambda: xp.full_like(otherwise, answer), lambda: otherwise)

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
        if self.wang is not None:
            return two_sided & self.wang
        # So does a short scan with a stray view. Only a real half fan is worth bridging holes for.
        is_whole = ~self.broken | (value(self.arc.gap) <= redundancy.WIDE)
        off_centre = self.sides.offset > 0.5 * value(self.sides.pixel)
        is_wanted = off_centre & (self.sides.is_far_off_centre | is_whole)
        return self._if_tilted(False, two_sided & is_wanted)

    @functools.cached_property
    def closed(self) -> Numbers:
        """Whether the views at the two ends stand for the gap between them."""
        full = self.full
        if self.parker is None:
            closed = either(self.tilted, lambda: full | self.no_wide_gap, lambda: full)
        else:
            closed = full & (self.arc.full | self.no_wide_gap)
        return closed if self.wang is False else closed | self.half_fan

    @functools.cached_property
    def cone_shares(self) -> tuple[Numbers, Numbers, Numbers]:
        """As `redundancy.shares` gives them."""
        share, start, coverage = redundancy.shares(self.arc, self.closed)
        return share, start, coverage.clip(0, 2 * np.pi)

    @functools.cached_property
    def parallel_shares(self) -> Numbers:
        arc = redundancy.arc_of(self.turn, np.pi)
        return redundancy.shares(arc, closed=arc.full | (self.parker is False))[0]

    @functools.cached_property
    def _turn_shares(self) -> Numbers:
        """The angle that each view stands for in a whole turn, with no views folded together."""
        return redundancy.shares(self.arc, True)[0]

    @functools.cached_property
    def is_nearly_parallel(self) -> Numbers:
        """Whether the source is so far away that the half turn which this scan covers will do."""
        narrow = self.widest_fan < math.radians(0.25)
        return narrow & (value(self.cone_shares[2]) > np.pi - 1e-3)

    @property
    def is_half_a_turn_or_less(self) -> Numbers:
        return (self.arc.span <= np.pi + 1e-5) & ~self.is_nearly_parallel

    def shares(self) -> Numbers:
        """The angle that each ray stands for."""
        if self.wang is False:
            return self._ordinary()
        return either(self.half_fan[..., None], self._wang, self._ordinary)

    def _ordinary(self) -> Numbers:
        if self.parallel:
            return either(
                self.tilted,
                lambda: either(self.closed, lambda: self._turn_shares / 2, self._equal),
                lambda: self.parallel_shares,
            )[..., None]
        return either(
            self.broken[..., None],
            lambda: redundancy.by_trust(self.arc, self.holes, self.fan),
            lambda: either(
                self.closed[..., None], lambda: self.cone_shares[0][..., None] / 2, self._short_scan
            ),
        )

    def _wang(self) -> Numbers:
        share = self._turn_shares if self.parallel else self.cone_shares[0]
        short, long, long_is_above, _, pixel, _ = self.sides
        fan = where(long_is_above[..., None], self.fan, -self.fan)
        return share[..., None] * redundancy.wang(fan, short, long, pixel)

    def _equal(self) -> Numbers:
        """π / views for every view, as in TIGRE, which keeps published baselines."""
        return library(self.turn).full_like(self.arc.gap, np.pi / self.turn.shape[-1])

    def _short_scan(self) -> Numbers:
        share, start, coverage = self.cone_shares

        def equal() -> Numbers:
            return self._equal()[..., None]

        def by_parker() -> Numbers:
            position = self.arc.by_view(self.arc.position) - start
            return share[..., None] * redundancy.parker(position, coverage, self.fan)

        if self.parker is None:
            are_equal = self._if_tilted(True, self.is_half_a_turn_or_less)
            return either(are_equal[..., None], equal, by_parker)
        return by_parker() if self.parker else equal()
