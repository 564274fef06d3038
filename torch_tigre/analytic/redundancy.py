"""How much each ray counts, so that every line through the object counts once in all.

`turn` is the source's angle about the axis, a view. `fan` is a ray's angle from the line from the
source to the axis, in the same sense, as (views, columns). The ray (turn, fan) is measured again,
from its other end, as (turn + π + 2 fan, -fan).
"""

import math
from typing import NamedTuple

import numpy as np

from ..scan.algebra import Numbers, library, like, value, with_value


class Arc(NamedTuple):
    """How views lie on a circle, cut open at its largest gap."""

    position: Numbers  # of each view, from the first
    period: float
    gap: Numbers  # the largest
    full: bool

    @property
    def span(self) -> float:
        return self.period - float(value(self.gap))


def arc_of(turn: Numbers, period: float) -> Arc:
    """A scan is full unless its largest gap exceeds both 20° and 2.5 times the next."""
    folded = (value(turn) - value(turn)[0]) % period
    order = np.argsort(folded)
    gaps = np.diff(folded[order], append=period)  # the first view is at 0
    widest = len(gaps) - 1 if gaps[-1] > gaps.max() - 1e-5 else gaps.argmax()
    next_gap = np.delete(gaps, widest).max(initial=0)
    first, last = order[(widest + 1) % len(gaps)], order[widest]
    position = with_value(turn - turn[first], (folded - folded[first]) % period)
    full = gaps[widest] <= max(math.radians(20), 2.5 * next_gap) + 1e-6
    return Arc(position, period, with_value(turn[first] - turn[last], gaps[widest]), bool(full))


def shares(arc: Arc, closed: bool) -> tuple[Numbers, Numbers, Numbers]:
    """The angle that each view stands for, the start of the arc that they cover, and its length.

    A view stands for half the gap on either side. Views that repeat one another share equally.
    """
    xp, order = library(arc.position), np.argsort(value(arc.position))
    position = arc.position[order]
    gaps = position[1:] - position[:-1]
    ranked = np.sort(value(gaps))
    usual = ranked[np.searchsorted(ranked.cumsum(), ranked.sum() / 2)] if len(gaps) else 0
    apart = value(gaps) > max(0.05 * usual, 1e-6)
    ends = [arc.gap] * 2 if closed or not apart.any() else gaps[apart][[0, -1]]
    middles = (position[1:] - gaps / 2)[apart]
    edges = xp.concatenate([position[:1] - ends[0] / 2, middles, position[-1:] + ends[1] / 2])
    group = np.append(0, apart.cumsum())[np.argsort(order)]
    share = (edges[1:] - edges[:-1]) / like(edges, np.bincount(group))
    return share[group], edges[0], edges[-1] - edges[0]


def _rise(distance: Numbers, width: Numbers) -> Numbers:
    """From 0 to 1 over `width`, smoothly, and with rise(x) + rise(width - x) = 1."""
    return library(distance).sin(np.pi / 2 * (distance / width.clip(1e-100)).clip(0, 1)) ** 2


def parker(position: Numbers, coverage: Numbers, fan: Numbers) -> Numbers:
    """Parker's short-scan weights (Med. Phys. 9, 1982), over all of a scan of `coverage`."""
    excess, position = coverage - np.pi, position[:, None]
    return _rise(position, excess - 2 * fan) * _rise(coverage - position, excess + 2 * fan)


def wang(fan: Numbers, short: Numbers, long: Numbers, pixel: Numbers) -> Numbers:
    """Half-fan weights after Wang (Med. Phys. 29, 2002), for a panel over [-short, long].

    They leave ½ only in a band at either end of the overlap, no wider than the offset calls for,
    so that a small offset adds no noise.
    """
    short = short.clip(0)
    band = min(short, max(long - short, 8 * pixel))
    return (1 + library(fan).sign(fan) * _rise(abs(fan) - short + band, band)) / 2
