"""Which scans are laminographic: circles whose rays are tilted out of the orbit's plane.

The other side of such a circle measures no line again, which short-scan and half-fan weights rely
on. They stand a small tilt as they stand the cone angle of an ordinary scan's outer rows.
"""

import functools
import math

import numpy as np

from .._core.algebra import Numbers, Row, Vec, known, value, where
from .._core.scan import VIEW, Scan, View
from .._formulas import Formula

# The sine of the largest tilt of an ordinary scan. 5° is a usual cone angle, and well over what a
# calibration finds. The margin keeps a scan of just 5° on one side, even in float32.
SLIGHT = math.sin(math.radians(5)) + 1e-5
# An upright panel may be a band of an ordinary scan's rows, whose cone angle is seldom over 20°.
_BEYOND_A_CONE = math.sin(math.radians(20)) + 1e-5


def _side(parallel: bool, vectors: Row, about: Row) -> list[Row]:
    """1 or -1 for a view whose central ray is tilted along the axis or against it, and else 0."""
    w, axis = View.of(vectors), Vec(*about)
    if parallel:
        sine, least = w.source.dot(axis), SLIGHT
    else:
        leans = abs(w.u.cross(w.v).unit().dot(axis)) > SLIGHT
        sine, least = (w.centre - w.source).unit().dot(axis), where(leans, SLIGHT, _BEYOND_A_CONE)
    return [[where(abs(sine) > least, where(sine > 0, 1.0, -1.0), 0.0)]]


_SIDES = [
    Formula(functools.partial(_side, parallel), VIEW, 3, differentiable=False)
    for parallel in (False, True)
]


def is_tilted(scan: Scan, axis: Numbers) -> Numbers:
    """(..., 1, 1): 1.0 for a scan whose views are all tilted to one side, and 0.0 for any other.

    It is a number so that formulas can take it. If the host knows it to be the same for every scan,
    as it does for a layout's `circle`, it is an array of (1, 1).
    """
    if scan.layout.circle is not None:
        return _of_circle(scan.layout.parallel, scan.layout.circle, tuple(axis.ravel()))
    sides = _SIDES[scan.layout.parallel](value(scan.vectors), value(axis))[0]
    tilted = abs(sides.sum(-2, keepdims=True)) // scan.views
    if (values := known(tilted)) is not None and values.all() == values.any():
        return np.full((1, 1), float(values.any()))
    return tilted


@functools.lru_cache(maxsize=32)
def _of_circle(parallel: bool, view: tuple[float, ...], axis: tuple[float, ...]) -> Numbers:
    return abs(_SIDES[parallel](view, axis)[0])[None, 0]
