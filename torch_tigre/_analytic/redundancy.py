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

WIDE = math.radians(20)  # a narrower gap leaves a scan full
_FADE = math.radians(45)  # the stretch over which trust rises from a hole's edge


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
    first, end = _runs(apart, position)

    wraps = closed | (first[..., -1:] == 0)
    inner = join(end[..., :1], first[..., -1:]).clip(1, gaps.shape[-1]) - 1
    outer = where(wraps, arc.gap, take(gaps, inner)) / 2
    middles = position[..., 1:] - gaps / 2
    edges = join(position[..., :1] - outer[..., :1], middles, position[..., -1:] + outer[..., 1:])
    share = (take(edges, end) - take(edges, first)) / (end - first)
    return arc.by_view(share), edges[..., :1], edges[..., -1:] - edges[..., :1]


def _runs(breaks: Numbers, like: Numbers) -> tuple[Numbers, Numbers]:
    """For each view, the first and the end of its run, given which gaps between views end one."""
    run = join(library(like).zeros_like(like[..., :1], dtype=breaks.dtype), breaks).cumsum(-1)
    return search(run, run, "left"), search(run, run, "right")


def folded_gaps(turn: Numbers) -> Numbers:
    """Those between the views' directions, where opposite views have the same one."""
    ranked = ordered(value(turn) % np.pi)[0]
    return join(ranked[..., 1:], ranked[..., :1] + np.pi) - ranked


class Holes(NamedTuple):
    """The gaps that the scan's other side covers far better: three times as finely, or more.

    Attributes:
        gaps: after each view, in the arc's order.
        step: the largest of the `folded_gaps`.
        is_skipped: whether the hole's lines are left to the views at their other ends. Otherwise
            the views beside it stand for it, as for any gap.
        are_several: whether the largest gap and others are skipped, and are together wide.
    """

    gaps: Numbers
    step: Numbers
    is_hole: Numbers
    is_skipped: Numbers
    are_several: Numbers


def holes_of(arc: Arc, widest_fan: Numbers) -> Holes:
    """A hole is skipped if no line has its other end in a hole too.

    Wide ones beside an arc that covers half a turn are skipped in any case, as on a short scan.
    """
    gaps = join(arc.position[..., 1:] - arc.position[..., :-1], arc.gap)
    position, sizes, xp = value(arc.position), value(gaps), library(gaps)
    step = greatest(folded_gaps(position))
    is_hole = sizes > 3 * step + 1e-6
    is_wide = is_hole & (sizes > WIDE + 1e-6)
    holes_up_to = is_hole.cumsum(-1)

    def holes_before(angle: Numbers, counts_own: bool) -> Numbers:
        """Those from the first view to this angle, which may lie in a later turn."""
        own = (search(position, angle % (2 * np.pi), "right") - 1).clip(0)
        count = take(holes_up_to, own) - (0 if counts_own else 1) * take(is_hole, own)
        return count + xp.floor(angle / (2 * np.pi)) * holes_up_to[..., -1:]

    opposite, reach = position + np.pi, 2 * widest_fan + 1.01 * step
    clashes = holes_before(opposite + sizes + reach, True) > holes_before(opposite - reach, False)
    first, end = _runs(is_wide[..., :-1], is_wide)
    has_half_turn = greatest(take(position, end - 1) - take(position, first)) + step > np.pi - 1e-5
    is_skipped = is_hole & (~clashes | (is_wide & has_half_turn))
    total, count = ((sizes * is_skipped).sum(-1)[..., None], is_skipped.sum(-1)[..., None])
    return Holes(
        gaps, step, is_hole, is_skipped, is_skipped[..., -1:] & (count > 1) & (total > WIDE + 1e-6)
    )


def by_trust(arc: Arc, holes: Holes, fan: Numbers) -> Numbers:
    """The angle that each ray of several arcs stands for (Noo and others, PMB 47, 2002).

    The two ends of a line share it in proportion to the trust in their views, which falls to almost
    nothing at a hole that is skipped. So a stray view counts for next to nothing.
    """
    position, views, xp = arc.position, arc.position.shape[-1], library(arc.position)
    # As on a short scan, the view at an arc's end stands for half of a usual gap beyond it.
    kept = holes.gaps * ~holes.is_skipped
    # Weighting the mean by length leaves out the gaps between repeats.
    usual = ((kept * kept).sum(-1) / kept.sum(-1).clip(1e-9))[..., None]
    first, end = _runs(holes.is_skipped[..., :-1], position)
    start, stop = take(position, first) - usual / 2, take(position, end - 1) + usual / 2
    bulk = _rise(stop - start - usual, _FADE + 0 * usual)

    def trust(angle: Numbers, view: Numbers) -> Numbers:
        """What the arc that a view belongs to gives an angle."""
        inside = xp.minimum(angle - take(start, view), take(stop, view) - angle)
        return 1e-8 + take(bulk, view) * _rise(inside, _FADE + 0 * usual)

    other = (arc.by_view(position)[..., None] + np.pi + 2 * fan) % (2 * np.pi)
    shape, other = other.shape, other.reshape(*other.shape[:-2], views * other.shape[-1])
    before = (search(value(position), value(other), "right") - 1).clip(0, views - 1)
    wrapped = where(before == views - 1, other - 2 * np.pi, other)
    theirs = xp.maximum(trust(other, before), trust(wrapped, (before + 1) % views)).reshape(shape)
    own = trust(arc.by_view(position), arc.place)

    gaps = where(holes.is_skipped, usual, holes.gaps)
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
