"""FDK's weights, and the scan to backproject along, worked out from a scan's vectors."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from .._core.algebra import Numbers, Vec, known, library, value, where
from .._core.layout import Layout
from .._core.scan import VIEW, Scan, sampled_circle
from .._geometry.checks import WIDEST_ARC
from . import redundancy_kernel
from .coverage import Coverage
from .coverage_warnings import coverage_warnings
from .orbit_warnings import orbit_warnings
from .panel import EXTENDED, Panel, circle_panel, once, orbit_axis, turn_and_panel
from .sequences import greatest
from .tilt import is_tilted


class Weights(NamedTuple):
    """They are arrays for a fixed scan, and tensors otherwise.

    A half fan's short side is extended with zeros to symmetry about the axis, because filtering
    spreads the data there.

    Attributes:
        factors: for `product`. Each is (..., views or 1, nv or 1, nu or 1).
        before: the columns that extend the panel before its first.
        layout, vectors: those of the extended panel.
        own: (..., 1, 1, 1) twice: the first and the end of the columns that each scan keeps of that
            panel. None if all of them keep it whole.
        bend: radians a column on a curved panel, as (..., 1, 1, 1).
        half_fan: whether any scan may have half-fan weights.
    """

    factors: list[Numbers]
    before: int
    layout: Layout
    vectors: Numbers
    own: tuple[Numbers, Numbers] | None
    bend: Numbers | None
    half_fan: bool
    warnings: list[str]

    @property
    def width(self) -> int:
        return self.layout.panel_shape[1]


def fdk_weights(scan: Scan, parker: bool | None, wang: bool | None) -> Weights:
    """`parker` and `wang` force the short-scan and half-fan weights on or off."""
    layout, nu = scan.layout, scan.panel_shape[1]
    # The extended panel's width is a shape, so for tensors it must come from the host.
    stand_in = None if scan.is_fixed else _stand_in(scan)
    on_host = None if stand_in is None else stand_in.derived(fdk_weights, parker, wang)
    if (parker and not layout.parallel and not scan.is_fixed) or (on_host and not on_host.half_fan):
        wang = False  # no scan can be a half fan, so that need not be worked out

    axis = orbit_axis(scan)
    tilted = is_tilted(scan, axis)
    warnings: list[str] = []
    if redundancy_kernel.serves(scan, wang):
        panel = circle_panel(scan)
        rule = False if parker is None and tilted.any() else parker  # as `Coverage` has it
        share = redundancy_kernel.shares(scan.vectors, panel.fan, rule)
    else:
        turn, panel = turn_and_panel(scan, axis, tilted)
        coverage = Coverage(
            layout.parallel, turn, panel.fan, panel.fan_edges, parker, wang, tilted[..., 0] > 0
        )
        share = coverage.shares()
    if len(panel.factors) == 1:
        factors = [share[..., None, :], *panel.factors]
    else:
        factors = [once(share * panel.factors[0][..., 0, :])[..., None, :], *panel.factors[1:]]
    if scan.is_fixed:
        warnings = orbit_warnings(scan, Vec.of(axis), coverage.tilted) + coverage_warnings(coverage)
    elif on_host and known(scan.vectors) is not None:
        warnings = on_host.warnings

    half_fan = wang is not False and (not scan.is_fixed or bool(coverage.half_fan.any()))
    before, after, own = 0, 0, None
    if half_fan:
        own = _extension(layout, panel, coverage.half_fan)
        if scan.is_fixed:
            before, after = (int(side.max()) for side in own)
        elif on_host:
            before, after = on_host.before, on_host.width - nu - on_host.before
        else:  # room for an axis anywhere on the panel
            before = after = nu
    shift = own_shift = np.array([(after - before) / 2])
    kept = None
    if own is not None and not (scan.is_fixed and all(np.ptp(side) == 0 for side in own)):
        own = own[0].clip(0, before)[..., None], own[1].clip(0, after)[..., None]
        own_shift = (own[1] - own[0]) / 2
        kept = (before - own[0])[..., None], (before + nu + own[1])[..., None]

    vectors = scan.vectors
    if not (layout.circle and on_host and stand_in and on_host.vectors is stand_in.vectors):
        vectors = EXTENDED[layout.kind](vectors, axis, tilted, shift, own_shift)[0]
    if scan.is_fixed and _are_equal(vectors, scan.vectors):
        vectors = scan.vectors  # so that the backprojection shares the scan's own tables
    wide = _widened(layout, before + nu + after, parker, wang)
    bend = panel.bend.mean(-2, keepdims=True)[..., None] if layout.curved else None
    return Weights(factors, before, wide, vectors, kept, bend, half_fan, warnings)


def _stand_in(scan: Scan) -> Scan | None:
    """For a scan of tensors, a fixed one that needs the same extension of its panel, or more."""
    if (values := known(scan.vectors)) is not None:
        return Scan.fixed(scan.layout, values.copy()).kept()
    return None if scan.layout.circle is None else sampled_circle(scan.layout)


def _are_equal(vectors: np.ndarray, others: np.ndarray) -> bool:
    """To rounding. It goes a number at a time, as a long scan's vectors are large."""
    gaps = (np.abs(vectors[..., i] - others[..., i]).max() for i in range(VIEW))
    return max(gaps) <= 1e-14 * max(vectors.max(), -vectors.min())


@functools.lru_cache(maxsize=64)
def _widened(layout: Layout, width: int, parker: bool | None, wang: bool | None) -> Layout:
    """The layout of the extended panel. A circle's is a circle too."""
    circle = None
    if layout.circle is not None:
        turned = sampled_circle(layout).derived(fdk_weights, parker, wang)
        circle = tuple(turned.vectors[0].tolist()) if turned.width == width else None
    return dataclasses.replace(layout, panel_shape=(layout.panel_shape[0], width), circle=circle)


def _extension(layout: Layout, panel: Panel, half_fan: Numbers) -> tuple[Numbers, Numbers]:
    """The columns that each scan adds before and after its panel, to put the axis in the middle.

    An axis half a panel beyond the edge takes the most that is added. A curved panel stays within
    the widest arc.
    """
    xp, nu = library(half_fan), layout.panel_shape[1]
    axis_column, most = panel.axis_column[..., 0], 2.0 * nu
    if layout.curved:
        bend = value(panel.bend)[..., 0]
        axis_column = xp.arctan(axis_column * bend) / bend
        most = (xp.floor(math.radians(2 * WIDEST_ARC) / greatest(bend)) - nu).clip(0)
    sides = (xp.ceil(greatest(sign * axis_column) - 1e-6).clip(0) for sign in (-2, 2))
    before, after = (where(half_fan, where(side < most, side, most), 0.0) for side in sides)
    return before, after
