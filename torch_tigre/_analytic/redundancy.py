"""How much each ray counts, so that every line through the object counts once in all.

`turn` is the source's angle about the axis, as (..., views). `fan` is a ray's angle from the line
from the source to the axis, in the same sense, as (..., views, columns). The ray (turn, fan) is
measured again, from its other end, as (turn + π + 2 fan, -fan).

A number that a scan has once is (..., 1). Nothing here branches on a value, so that a batch of
scans on a GPU needs no waiting. csrc/cuda/redundancy.cu follows the same rules.
"""

import math
from typing import NamedTuple

import numpy as np

from .._compat.torch_internals import is_unobserved
from .._core.algebra import Numbers, library, value, where, with_value
from .sequences import count, greatest, join, least, ordered, search, take


class Arc(NamedTuple):
    """How views lie on a circle that is cut open at its largest gap."""

    place: Numbers  # of each view, in their order from that cut
    position: Numbers  # of each, in that order, from the first
    period: float
    gap: Numbers  # the largest
    full: Numbers

    @property
    def span(self) -> Numbers:
        return self.period - value(self.gap)

    def by_view(self, in_order: Numbers) -> Numbers:
        """From this order back to the scan's own."""
        return take(in_order, self.place)


def arc_of(turn: Numbers, period: float) -> Arc:
    """A scan is full unless its largest gap exceeds both 20° and 2.5 times the next."""
    views, index = turn.shape[-1], count(turn.shape[-1], turn)
    ranked, order = ordered(value(turn - turn[..., :1]) % period)  # the first view is at 0
    gaps = join(ranked[..., 1:], ranked[..., :1] + period) - ranked
    # Among gaps that differ only by rounding, cut at the last one before the first view.
    widest = greatest(where(gaps > greatest(gaps) - 1e-5, index, 0))
    gap, next_gap = take(gaps, widest), greatest(where(index == widest, 0.0, gaps))
    full = gap <= (2.5 * next_gap).clip(math.radians(20)) + 1e-6

    from_the_cut = (index + widest + 1) % views
    order, ranked = take(order, from_the_cut), take(ranked, from_the_cut)
    position = (ranked - ranked[..., :1]) % period
    if library(turn) is not np and (turn.requires_grad or not is_unobserved(turn)):
        moving = take(turn, order) - take(turn, order[..., :1])
        position, gap = with_value(moving, position), with_value(-moving[..., -1:], gap)
    return Arc(order.argsort(-1), position, period, gap, full)


def shares(arc: Arc, closed: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """The angle that each view stands for, the start of the arc that they cover, and its length.

    A view stands for half the gap on either side. Views that repeat one another share equally. If
    the arc is not `closed`, each end stands for as much outside it as inside.
    """
    position = arc.position
    if position.shape[-1] == 1:
        return arc.gap, -arc.gap / 2, arc.gap
    gaps = position[..., 1:] - position[..., :-1]
    # The usual gap is the one that half of the arc lies in gaps no longer than. Views closer than a
    # twentieth of that are repeats.
    ranked = ordered(value(gaps))[0]
    running = ranked.cumsum(-1)
    usual = least(where(running >= running[..., -1:] / 2, ranked, math.inf))
    apart = gaps > (0.05 * usual).clip(1e-6)
    group = join(apart[..., :1] & False, apart).cumsum(-1)
    first, end = search(group, group, "left"), search(group, group, "right")

    wraps = closed | (group[..., -1:] == 0)
    inner = join(end[..., :1], first[..., -1:]).clip(1, gaps.shape[-1]) - 1
    outer = where(wraps, arc.gap, take(gaps, inner)) / 2
    middles = position[..., 1:] - gaps / 2
    edges = join(position[..., :1] - outer[..., :1], middles, position[..., -1:] + outer[..., 1:])
    share = (take(edges, end) - take(edges, first)) / (end - first)
    return arc.by_view(share), edges[..., :1], edges[..., -1:] - edges[..., :1]


def _rise(distance: Numbers, width: Numbers) -> Numbers:
    """From 0 to 1 over `width`, smoothly, and with rise(x) + rise(width - x) = 1."""
    return library(distance).sin(np.pi / 2 * (distance / width.clip(1e-100)).clip(0, 1)) ** 2


def parker(position: Numbers, coverage: Numbers, fan: Numbers) -> Numbers:
    """Parker's short-scan weights (Med. Phys. 9, 1982), over all of a scan of `coverage`."""
    position, coverage, twice = position[..., None], coverage[..., None], 2 * fan
    excess = coverage - np.pi
    return _rise(position, excess - twice) * _rise(coverage - position, excess + twice)


def wang(fan: Numbers, short: Numbers, long: Numbers, pixel: Numbers) -> Numbers:
    """Half-fan weights after Wang (Med. Phys. 29, 2002), for a panel over [-short, long].

    They leave ½ only in a band at either end of the overlap, no wider than the offset calls for,
    so that a small offset adds no noise. Under 8 pixels, the ramp would ring at the band.
    """
    xp, short = library(fan), short.clip(0)
    band = xp.minimum(short, xp.maximum(long - short, 8 * pixel))[..., None]
    return (1 + xp.sign(fan) * _rise(abs(fan) - short[..., None] + band, band)) / 2
