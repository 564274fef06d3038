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

WIDE = math.radians(20)  # the views at the ends of a narrower gap may stand for it
_FADE = math.radians(30)  # the stretch over which trust rises from a hole's edge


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
    full = gap <= (2.5 * next_gap).clip(WIDE) + 1e-6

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
    first, end = _runs(apart)

    wraps = closed | (first[..., -1:] == 0)
    inner = join(end[..., :1], first[..., -1:]).clip(1, gaps.shape[-1]) - 1
    outer = where(wraps, arc.gap, take(gaps, inner)) / 2
    middles = position[..., 1:] - gaps / 2
    edges = join(position[..., :1] - outer[..., :1], middles, position[..., -1:] + outer[..., 1:])
    share = (take(edges, end) - take(edges, first)) / (end - first)
    return arc.by_view(share), edges[..., :1], edges[..., -1:] - edges[..., :1]


def _runs(breaks: Numbers) -> tuple[Numbers, Numbers]:
    """For each view, the first and the end of its run, given which gaps between views end one."""
    run = join(breaks[..., :1] & False, breaks).cumsum(-1)
    return search(run, run, "left"), search(run, run, "right")


def folded_gaps(turn: Numbers) -> Numbers:
    """Those between the views' directions, where opposite views have the same one."""
    ranked = ordered(value(turn) % np.pi)[0]
    return join(ranked[..., 1:], ranked[..., :1] + np.pi) - ranked


class Holes(NamedTuple):
    """The gaps that the scan's other side covers far better: four times as finely, or more."""

    gaps: Numbers  # after each view, in the arc's order
    step: Numbers  # the largest of the `folded_gaps`
    is_hole: Numbers
    is_wide: Numbers
    total: Numbers
    are_several: Numbers  # and together wide


def holes_of(arc: Arc) -> Holes:
    gaps = join(arc.position[..., 1:] - arc.position[..., :-1], arc.gap)
    step = greatest(folded_gaps(arc.position))
    is_hole = value(gaps) > 4 * step + 1e-6
    total = (value(gaps) * is_hole).sum(-1)[..., None]
    are_several = (is_hole.sum(-1)[..., None] > 1) & (total > WIDE + 1e-6)
    return Holes(gaps, step, is_hole, is_hole & (value(gaps) > WIDE + 1e-6), total, are_several)


def by_trust(arc: Arc, holes: Holes, fan: Numbers) -> Numbers:
    """The angle that each ray of several arcs stands for (Noo and others, PMB 47, 2002).

    The two ends of a line share it in proportion to the trust in their views, which falls to almost
    nothing at a hole. So a stray view counts only for lines that no arc has.
    """
    position, views = arc.position, arc.position.shape[-1]
    if views == 1:  # which has no several holes
        return arc.gap[..., None]
    first, end = _runs(holes.is_hole[..., :-1])
    behind, ahead = position - take(position, first), take(position, end - 1) - position
    is_behind = value(behind) <= value(ahead) + 1e-6
    nearest = where(is_behind, (first - 1) % views, end - 1)
    least_trust = where(take(holes.is_wide, nearest), 1e-8, 1e-4)
    trust = least_trust + _rise(where(is_behind, behind, ahead), _FADE + 0 * arc.gap)

    # The trust at each ray's other end lies between that of the views on either side.
    other = (arc.by_view(position)[..., None] + np.pi + 2 * fan) % (2 * np.pi)
    shape, other = other.shape, other.reshape(*other.shape[:-2], views * other.shape[-1])
    before = (search(value(position), value(other), "right") - 1).clip(0, views - 1)
    fraction = (other - take(position, before)) / take(holes.gaps, before).clip(1e-9)
    low, high = take(trust, before), take(trust, (before + 1) % views)
    theirs, own = (low + fraction.clip(0, 1) * (high - low)).reshape(shape), arc.by_view(trust)

    # No view stands for any of a wide hole, so the shares are those of a scan without them.
    gaps = holes.gaps * ~holes.is_wide
    closed_up = arc._replace(position=gaps.cumsum(-1) - gaps, gap=gaps[..., -1:])
    return (shares(closed_up, True)[0] * own)[..., None] / (own[..., None] + theirs)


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
