"""Which views to read, and which of them lie on either side of an angle."""

import math

import numpy as np
import torch

TURN = 2 * math.pi

# Over a wider gap a ray is not interpolated, however sparse the scan: 16 views of a turn just pass.
_WIDEST_GAP = math.radians(23)
# The widest step at which views are chosen from a large scan if there is a choice. A point at the
# panel's edge then moves by 1/256 of its width from one view to the next.
_GOOD_STEP = 1 / 128


class Turn:
    """The distinct angles of some views, in order round the circle.

    Attributes:
        views: the number of the view at each angle.
        angles: rising, within one turn.
        step: the usual gap between neighbours.
        directions: those in [0, π) along which the views look from both sides. It may be empty.
        reach: how far beyond the end of an arc a ray is extrapolated. It is next to nothing unless
            the scan stops a step or two short of 180°, and so has no opposite views at all.
    """

    def __init__(self, angles: np.ndarray, views: np.ndarray) -> None:
        order = np.argsort(angles % TURN, kind="stable")
        angles = angles[order] % TURN
        gaps = np.diff(angles, append=angles[0] + TURN)
        # The largest gap may be the unscanned part of the turn, and the least are repeated views.
        usual = np.sort(gaps[gaps > 1e-5])[:-1]
        self.step = float(np.quantile(usual, 0.75, method="lower")) if len(usual) else 0.0
        self.step = min(max(self.step, 1e-4), _WIDEST_GAP)
        distinct = _thinned(angles, self.step / 10, TURN)
        self.views, self.angles = views[order][distinct], angles[distinct]
        gaps = np.diff(self.angles, append=self.angles[0] + TURN)
        self._bridged = gaps <= min(3 * self.step, _WIDEST_GAP)  # from each view to the next

        folded = np.sort(self.angles % math.pi)
        between = folded + np.diff(folded, append=folded[0] + math.pi) / 2
        slack = self.step / 20  # for the error of the angles' encoder
        self.reach, self.directions = slack, folded[_thinned(folded, self.step / 3, math.pi)]
        if self._shortfall(folded).min() > slack:
            shortfall = self._shortfall(between)
            self.reach = float(shortfall.min()) + slack
            self.directions = np.append(self.directions, between[shortfall.argmin()])
        if self.reach > 1.1 * self.step or (self.reach > slack and not self._bridged.any()):
            self.directions = np.empty(0)

    def seen_from_both_sides(self) -> np.ndarray:
        """The `directions` in which that holds even for the ray through the axis."""
        return self.directions[self._shortfall(self.directions) <= self.reach]

    def neighbours(self, angles: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """For each angle: two places in `views`, the second's share, and whether it is covered."""
        count = len(self.angles)
        table = np.stack([self.angles, self._bridged])
        known, bridged = torch.as_tensor(table, device=angles.device)
        before = (torch.searchsorted(known, (angles % TURN).contiguous(), right=True) - 1) % count
        after = (before + 1) % count
        past, ahead = (angles - known[before]) % TURN, (known[after] - angles) % TURN
        inside = bridged[before] > 0
        # In a hole, the line through the last two views of the nearer arc is continued.
        first = torch.where(inside, before, torch.where(past < ahead, before - 1, after)) % count
        second = (first + 1) % count
        gap = ((known[second] - known[first]) % TURN).clamp(min=1e-9)
        share = ((angles - known[first] + math.pi) % TURN - math.pi) / gap
        alone = bridged[first] == 0  # an arc of one view has no slope to continue
        share = torch.where(alone, (past < ahead).double(), share.clamp(-1.5, 2.5))
        return first, second, share, inside | (torch.minimum(past, ahead) <= self.reach)

    def stencil(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For a derivative by the angle at each view: two places in `views`, and their gap."""
        place = np.arange(len(self.angles))
        before = np.where(self._bridged[place - 1], place - 1, place) % len(place)
        after = np.where(self._bridged, place + 1, place) % len(place)
        gap = (self.angles[after] - self.angles[before]) % TURN
        return before, after, np.where(gap > 0, gap, math.inf)

    def nearest(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each angle, the place in `views` of the nearest view, and how far away that is."""
        after = np.searchsorted(self.angles, angles % TURN) % len(self.angles)
        past, ahead = (angles - self.angles[after - 1]) % TURN, (self.angles[after] - angles) % TURN
        return np.where(past < ahead, after - 1, after), np.minimum(past, ahead)

    def _shortfall(self, directions: np.ndarray) -> np.ndarray:
        """How far beyond the scanned arcs each direction lies, on the worse of its two sides."""
        angles = np.stack([directions, directions + math.pi])
        inside = self._bridged[np.searchsorted(self.angles, angles % TURN, side="right") - 1]
        return np.where(inside, 0, self.nearest(angles)[1]).max(0)


def choose_views(angles: np.ndarray, fan: float, most: int) -> Turn | None:
    """About `most` views or fewer that hold opposite rays, or None if the scan is too short.

    A ray's opposite lies up to a whole fan angle from the opposite view. So a large scan is not
    thinned evenly, which would leave wide gaps to interpolate over. It gives a few pairs of
    opposite arcs instead, each at least a fan wide.
    """
    whole = Turn(angles, np.arange(len(angles)))
    shared = np.sort(whole.seen_from_both_sides())
    if not len(shared):
        return None
    places = np.flatnonzero(whole.nearest(whole.angles + math.pi)[1] <= fan + 4 * whole.step)
    if len(places) > most:
        pairs = next((n for n in (4, 3, 2) if fan <= _GOOD_STEP * (most // (2 * n) - 4)), 1)
        count = most // (2 * pairs)
        stride = max(1, math.ceil(fan / (count - 4) / whole.step))
        # Directions wrap round at π, so they are counted from the widest gap among them.
        shared = np.roll(shared, -1 - np.diff(shared, append=shared[0] + math.pi).argmax())
        centres = shared[((np.arange(pairs) + 0.5) / pairs * len(shared)).astype(int)]
        arc = (np.arange(count) - count // 2) * stride * whole.step
        wanted = centres[:, None, None] + arc[:, None] + np.array([0, math.pi])
        places = np.unique(whole.nearest(wanted.ravel())[0] % len(whole.angles))
    chosen = Turn(whole.angles[places], whole.views[places])
    return chosen if len(chosen.directions) else None


def _thinned(angles: np.ndarray, least: float, period: float) -> np.ndarray:
    """The places of sorted angles that remain if each must be `least` from the one before."""
    kept, last = [], -math.inf
    for place, angle in enumerate(angles.tolist()):
        if angle - last >= least and angle <= angles[0] + period - least:
            kept.append(place)
            last = angle
    return np.array(kept)
