"""How much each ray counts, so that every line through the object counts once in all.

`turn` is the source's angle about the axis, a view. `fan` is a ray's angle from the line from the
source to the axis, in the same sense, as (views, columns). The ray (turn, fan) is measured again,
from its other end, as (turn + π + 2 fan, -fan).
"""

import math
from typing import NamedTuple

import numpy as np


class Arc(NamedTuple):
    """How views lie on a circle, cut open at its largest gap."""

    position: np.ndarray  # of each view, from the first
    period: float
    gap: float  # the largest
    full: bool

    @property
    def span(self) -> float:
        return self.period - self.gap


def arc_of(turn: np.ndarray, period: float) -> Arc:
    """A scan is full unless its largest gap exceeds both 20° and 2.5 times the next."""
    folded = (turn - turn[0]) % period
    ordered = np.sort(folded)
    gaps = np.diff(ordered, append=period)  # the first view is at 0
    widest = len(gaps) - 1 if gaps[-1] > gaps.max() - 1e-5 else gaps.argmax()
    next_gap = np.delete(gaps, widest).max(initial=0)
    position = (folded - ordered[(widest + 1) % len(gaps)]) % period
    full = gaps[widest] <= max(math.radians(20), 2.5 * next_gap) + 1e-6
    return Arc(position, period, gaps[widest], bool(full))


def shares(arc: Arc, closed: bool) -> tuple[np.ndarray, float, float]:
    """The angle that each view stands for, and what an open arc gains before and after it.

    A view stands for half the gap on either side. Views that repeat one another share equally.
    """
    order = np.argsort(arc.position)
    gaps = np.diff(arc.position[order])
    ranked = np.sort(gaps)
    usual = ranked[np.searchsorted(ranked.cumsum(), ranked.sum() / 2)] if len(gaps) else 0
    apart = gaps > max(0.05 * usual, 1e-6)
    if closed or not apart.any():
        before = after = arc.gap / 2
    else:
        before, after = gaps[apart][[0, -1]] / 2
    own = np.append(before, gaps / 2) + np.append(gaps / 2, after)
    group = np.append(0, apart.cumsum())
    share = np.empty(len(order))
    share[order] = (np.bincount(group, own) / np.bincount(group))[group]
    return share, before, after


def _rise(distance: np.ndarray, width: np.ndarray | float) -> np.ndarray:
    """From 0 to 1 over `width`, smoothly, and with rise(x) + rise(width - x) = 1."""
    return np.sin(np.pi / 2 * np.clip(distance / np.maximum(width, 1e-300), 0, 1)) ** 2


def parker(position: np.ndarray, coverage: float, fan: np.ndarray) -> np.ndarray:
    """Parker's short-scan weights (Med. Phys. 9, 1982), over all of a scan of `coverage`."""
    excess, position = coverage - np.pi, position[:, None]
    return _rise(position, excess - 2 * fan) * _rise(coverage - position, excess + 2 * fan)


def wang(fan: np.ndarray, short: float, long: float, pixel: float) -> np.ndarray:
    """Half-fan weights after Wang (Med. Phys. 29, 2002), for a panel over [-short, long].

    They leave ½ only in a band at either end of the overlap, no wider than the offset calls for,
    so that a small offset adds no noise.
    """
    short = max(short, 0)
    band = min(short, max(long - short, 8 * pixel))
    return (1 + np.sign(fan) * _rise(np.abs(fan) - short + band, band)) / 2
