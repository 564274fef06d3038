"""`Wedge`: the views into which a helix's rays are sorted for filtered backprojection.

Seen along the axis, each is a parallel beam. Seen from the side, its rays still fan out from the
helix, which makes a wedge (Stierstorfer and others, Phys. Med. Biol. 49, 2004).

In the helix's coordinates, the view at the angle θ looks along -(cos θ, sin θ). Its column at t
along (-sin θ, cos θ) has the source at the angle θ + γ, where sin γ = t / radius.
"""

import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from .._core.algebra import Numbers, Vec, library
from .._core.constants import as_tensor
from .._core.layout import Layout
from .._core.scan import Scan, View
from . import helix
from .helix import Helix

_SAME = 0.01  # pixels. Data that are this near to where they are wanted are left there.
_WIDEST_FAN = 0.95  # the sine of a fan angle, beyond which a column's source is ill defined
# The weights of two rows that only just meet would both be zero, so they reach this much further.
OVERLAP = 1.05


class Places(NamedTuple):
    """Where each view of the scan has the ray of each column of the wedge: (views, columns).

    A column crosses the panel in a line, from the lower edge of its first row to its last's upper.
    """

    angle: Numbers  # of the wedge's view that has such a ray
    first_u: Numbers
    first_v: Numbers
    last_u: Numbers
    last_v: Numbers


@dataclasses.dataclass(frozen=True, eq=False)
class Wedge:
    """For one scan whose views are in the order of their angles.

    Attributes:
        sides: the distances from the axis to the panel's two edges, the nearer first.
        level: the row whose rays are level.
        fans: (views,): the widest fan angle that a column has in each of the scan's views.
    """

    layout: Layout  # of the scan
    helix: Helix
    sides: tuple[float, float]
    columns: int
    level: float
    fans: np.ndarray
    moves_columns: bool = True  # whether a column of the wedge crosses those of the panel
    moves_rows: bool = True  # whether its rows differ from the panel's
    slant: float = 0.0  # the most rows by which they do, among the rays that can meet the volume

    @property
    def rows(self) -> int:
        return self.layout.panel_shape[0]

    @functools.cached_property
    def half_turn(self) -> int:
        """Its views in half a turn, which are as dense as the scan's."""
        return round(math.pi * (len(self.fans) - 1) / np.ptp(self.helix.angles))

    @functools.cached_property
    def _reaches(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising bounds, below and above, on the angles that each view of the scan has rays of."""
        below, above = self.helix.angles - self.fans, self.helix.angles + self.fans
        return np.minimum.accumulate(below[::-1])[::-1], np.maximum.accumulate(above)

    @functools.cached_property
    def angles(self) -> np.ndarray:
        """Of its views, which are those that the scan has every column of.

        They are centred, so that a scan in reverse has the same.
        """
        first, last, step = self._reaches[1][0], self._reaches[0][-1], math.pi / self.half_turn
        count = max(math.floor((last - first) / step + 1e-6) + 1, 0)
        return (first + last) / 2 + step * (np.arange(count) - (count - 1) / 2)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.angles), self.rows, self.columns

    @property
    def offsets(self) -> np.ndarray:
        """Each column's distance from the axis."""
        return (np.arange(self.columns) - (self.columns - 1) / 2) * self.helix.column

    def fan_angle(self, offset: Numbers, radius: Numbers | None = None) -> Numbers:
        sine = (offset / (self.helix.radius if radius is None else radius)).clip(-0.999, 0.999)
        return library(sine).arcsin(sine)

    def row_height(self, fan: Numbers, depth: Numbers | float = 0.0) -> Numbers:
        """That of one row, `depth` beyond the middle of its ray. A flat panel's are less aside."""
        cosine = library(fan).cos(fan)
        height = self.helix.row * (cosine + depth / self.helix.radius)
        return height if self.layout.curved else height * cosine

    def sources_of(self, views: slice) -> slice:
        """The views of the scan that some of the wedge's are made from."""
        below, above = self._reaches
        first = np.searchsorted(above, self.angles[views.start] - 1e-9) - 1
        end = np.searchsorted(below, self.angles[views.stop - 1] + 1e-9) + 1
        return slice(max(int(first), 0), min(int(end), len(below)))

    def made_from(self, views: slice) -> slice:
        """The views of the wedge that some of the scan's have a share in. There is at least one."""
        (below, above), count = self._reaches, len(self.angles)
        first = np.searchsorted(self.angles, below[max(views.start - 1, 0)] - 1e-9)
        end = np.searchsorted(self.angles, above[min(views.stop, len(above) - 1)] + 1e-9)
        first = min(int(first), count - 1)
        return slice(first, max(int(end), first + 1))

    def most_sources(self, views: int) -> int:
        """A bound on the length of `sources_of` for any run of so many views."""
        (below, above), span = self._reaches, views * math.pi / self.half_turn
        return int((np.searchsorted(below, above + span) - np.arange(len(above))).max()) + 3

    def most_made(self, views: int) -> int:
        """Likewise for `made_from`."""
        below, above = self._reaches
        span = (above[(np.arange(len(above)) + views + 1).clip(max=len(above) - 1)] - below).max()
        return min(int(span * self.half_turn / math.pi) + 2, len(self.angles))

    @functools.cached_property
    def frame(self) -> np.ndarray:
        """(3, 4): the helix's coordinates of the voxel with the indices (x, y, z, 1)."""
        steps, counts = self.layout.steps, np.array(self.layout.volume_shape[::-1])
        first = -steps @ (counts - 1) / 2 - self.helix.origin
        return np.linalg.solve(self.helix.axes, np.c_[steps, first])

    @property
    def _sideways(self) -> np.ndarray:
        return np.hypot(*self.frame[:2, :3]) / np.linalg.norm(self.frame[:, :3], axis=0)

    @functools.cached_property
    def along(self) -> int:
        """The volume's axis that is nearest to the helix's, where x is 0."""
        return int(self._sideways.argmin())

    @functools.cached_property
    def is_upright(self) -> bool:
        """Whether that axis is the helix's."""
        return bool(self._sideways.min() < 1e-12)

    def corners(self, slices: slice) -> np.ndarray:
        """(3, 8): the helix's coordinates of the outermost voxels of some slices."""
        _, ny, nx = self.layout.volume_shape
        indices = itertools.product((0, nx - 1), (0, ny - 1), (slices.start, slices.stop - 1), (1,))
        return self.frame @ np.array(list(indices)).T

    @functools.cached_property
    def farthest(self) -> float:
        """The distance from the axis of the furthest voxel."""
        return float(np.hypot(*self.corners(slice(0, self.layout.volume_shape[0]))[:2]).max())

    @functools.cached_property
    def needed_rows(self) -> float:
        """The rows with which every voxel in the field of view is seen from every direction.

        Two views from opposite sides must meet. Their sources are up to π + 2γ apart.
        """
        radius = np.array(min(self.sides[0], self.farthest))
        fan, off_centre = self.fan_angle(radius), abs(self.level - (self.rows - 1) / 2)
        apart = abs(self.helix.climb) * (math.pi + 2 * fan)
        apart += 2 * off_centre * self.helix.row * radius / self.helix.radius
        return float(apart / self.row_height(fan))

    @property
    def reach(self) -> float:
        """How far from the middle row a ray has a weight. Beyond the panel, its last row serves."""
        return max(self.rows, OVERLAP * self.needed_rows) / 2

    def seeing(self, slices: slice) -> slice:
        """The views that can see some slices."""
        heights, own = self.corners(slices)[2], self.helix
        rows = self.reach + abs(self.level - (self.rows - 1) / 2)
        margin = rows * own.row * (1 + self.farthest / own.radius)
        ends = np.sort(np.array([heights.min() - margin, heights.max() + margin]) / own.climb)
        fan = self.fan_angle(np.array(self.offsets[-1] + own.column))
        return slice(*map(int, np.searchsorted(self.angles, ends + np.array([-fan, fan]))))

    def terms(self, vectors: Numbers) -> Numbers:
        """(views, 16): what `places` needs of each of the scan's views, as an array or a tensor.

        Those are the source's angle and radius, a curved panel's bend and lift, and three functions
        of the helix's coordinates. A point lands at the first two over the third, on a flat panel.
        """
        own, xp, parallel = self.helix, library(vectors), self.layout.parallel
        w, origin = View.of(vectors), Vec(*own.origin.tolist())
        nominal = own.angles if xp is np else as_tensor(own.angles, vectors.device)
        outward = -w.source if parallel else w.source - origin
        x, y = (outward.dot(Vec(*row)) for row in np.linalg.inv(own.axes)[:2].tolist())
        cosine, sine = xp.cos(nominal), xp.sin(nominal)
        found = [nominal + xp.arctan2(y * cosine - x * sine, x * cosine + y * sine), xp.hypot(x, y)]
        found += w.bend_and_lift() if self.layout.curved else [0 * x, 0 * x]

        start, ahead = (w.centre, w.source) if parallel else (w.source, w.centre - w.source)
        steps = [*(Vec(*axis) for axis in own.axes.T.tolist()), origin - start]
        normals = w.v.cross(ahead), ahead.cross(w.u), w.u.cross(w.v)
        found += [normal.dot(step) for normal in normals for step in steps]
        if parallel:
            found[-4:] = 0 * x, 0 * x, 0 * x, normals[2].dot(ahead)
        return xp.stack(found, -1)

    def places(self, terms: Numbers, offsets: Numbers) -> Places:
        """For the `terms` of some views, and the columns at `offsets`.

        The scan's source may be off the helix, as a flying focal spot is. Its ray is then the one
        that meets the wedge's ray where that passes the axis.
        """
        xp, (nv, nu) = library(terms), self.layout.panel_shape
        source, radius, bend, lift, *functions = (terms[:, i, None] for i in range(16))
        angle = source - self.fan_angle(offsets, None if self.layout.parallel else radius)
        fan = self.fan_angle(offsets)
        x, y, z = (
            -offsets * xp.sin(angle),
            offsets * xp.cos(angle),
            self.helix.climb * (angle + fan),
        )
        rows = [functions[i : i + 4] for i in (0, 4, 8)]
        level = [per_x * x + per_y * y + per_z * z + rest for per_x, per_y, per_z, rest in rows]
        found = []
        for edge in -0.5, nv - 0.5:
            height = (edge - self.level) * self.row_height(fan)
            u, v, scale = (at + row[2] * height for at, row in zip(level, rows, strict=True))
            u, v = u / scale, v / scale
            if self.layout.curved:
                u = xp.arctan(u * bend)
                u, v = u / bend, (v + lift) * xp.cos(u) - lift
            found += [u + (nu - 1) / 2, v + (nv - 1) / 2]
        return Places(angle, *found)


def wedge_of(scan: Scan) -> Wedge | None:
    """For one fixed scan, if it is a helix that `fdk` models. Use `scan.derived`.

    Its views may be in any order: the wedge is for them in the order `wedge.helix.order`.
    """
    layout, (nv, nu) = scan.layout, scan.panel_shape
    own = helix.fitted(layout, scan.vectors) if helix.may_travel(layout, scan.vectors) else None
    if own is None or own.column > 0.1 * own.radius:
        return None
    vectors = scan.vectors[own.order]
    w, inverse = View.of(vectors), np.linalg.inv(own.axes)

    def offset(column: float) -> np.ndarray:
        pixel = w.along_row(column, layout.curved)[0]
        ray = (w.source if layout.parallel else pixel - w.source).stacked() @ inverse[:2].T
        point = (pixel.stacked() - own.origin) @ inverse[:2].T
        return (point[:, 0] * ray[:, 1] - point[:, 1] * ray[:, 0]) / np.hypot(*ray.T)

    edges = np.sort([offset(-nu / 2), offset(nu / 2)], 0)
    sides = sorted([float(-edges[0].max()), float(edges[1].min())])
    level, radii = (nv - 1) / 2, np.full(scan.views, math.inf)
    if not layout.parallel:
        rise = (w.centre - w.source).stacked() @ inverse[2] / (w.v.stacked() @ inverse[2])
        level -= float(np.median(rise))
        radii = np.hypot(*((w.source.stacked() - own.origin) @ inverse[:2].T).T)
    near = min(sides[0], _WIDEST_FAN * radii.min())
    if near < own.column:
        return None
    # With a multiple of four, the kernels can copy 16 bytes at a time.
    columns = 4 * math.ceil(near / own.column / 2 - 1e-6)
    fans = np.arcsin(((columns - 1) / 2 * own.column / radii).clip(0, 0.999))
    wedge = Wedge(layout, own, (near, sides[1]), columns, level, fans)
    if len(wedge.angles) < wedge.half_turn:
        return None

    terms, spread = wedge.terms(vectors), np.linspace(-1, 1, 5)
    seen = min(wedge.farthest, wedge.offsets[-1])
    at = wedge.places(terms, np.r_[spread * wedge.offsets[-1], spread * seen])
    lifts = np.abs([at.first_v + 0.5, at.last_v + 0.5 - nv])
    return dataclasses.replace(
        wedge,
        moves_columns=bool(np.abs(at.last_u - at.first_u).max() > _SAME),
        moves_rows=bool(lifts.max() > _SAME),
        slant=float(lifts[..., len(spread) :].max()),
    )
