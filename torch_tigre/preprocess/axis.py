"""The rotation axis, the panel's roll and the sense of rotation, found from the projections."""

from typing import Any, NamedTuple

import numpy as np
import torch

from .._geometry.fields import numbers
from .._geometry.tigre_geometry import Geometry
from ..errors import flag, warn
from ._axis.sample import affordable_views, read_sample
from ._axis.scanner import Scanner
from ._axis.verdict import Sense, Verdict, judge, undecided
from ._axis.views import choose_views

_LEAST_ROWS_FOR_ROLL = 16  # over fewer, a roll of 1° moves the axis's ends by about 0.1 pixel
_LEAST_COLUMNS = 16  # the blur and the taper leave too little of a narrower panel to compare


class AxisFit(NamedTuple):
    """All that `fit_axis` found. What the data could not tell is as it was given.

    Attributes:
        geo: a corrected copy of the geometry.
        angles: those to use with it: as given, or negated in a NumPy array if they were reversed.
        column: where the axis crosses the panel's middle row, counting pixel centres from 0.
        roll: the panel's roll in radians, as in `geo.rotDetector[0]`.
        sense: "confirmed" or "reversed" if the data show which way the scan turned, "unknown" if
            they do not or that was not checked, and "not applicable" in a parallel beam.
        doubts: whole sentences for the user, on each thing that the data could not tell.
    """

    geo: Geometry
    angles: Any
    column: float
    roll: float
    sense: Sense
    doubts: tuple[str, ...]


def find_axis(y: Any, geo: Any, angles: Any, *, roll: bool = True, sense: bool = True) -> Geometry:
    """A copy of `geo` with the rotation axis's offset and the panel's roll found from the data.

    It compares rays that run along one line in opposite directions. So it suits cone, fan and
    parallel beams over half a turn or more, half fans, and objects that are wider than the panel.
    Every column is tried, whatever offset `geo` states. Where the data cannot tell a value, the
    given one is kept, with a `ScanWarning`.

    The offset goes into `offDetector[1]`, which leaves the panel square to the ray through the
    axis, as a scanner's makers align it and as a half fan's shifted panel is. But if `geo` states
    its offset by `COR` alone, the stage is what moves on that scanner, and `COR` is corrected.

    Args:
        y: line integrals, (views, nv, nu). It may be a tensor, a NumPy array, a memory map, or any
            object with a `shape` that `y[views, rows]` reads from. A part of it is read, 128 MiB at
            a time, and the work is done on the device that the pieces come on.
        geo: a circular scan, as a `Geometry` or TIGRE's own. Only `offDetector` may differ between
            views, and those differences are kept. The panel may be flat or curved.
        angles: (views,), in radians and in any order.
        roll: whether to find `rotDetector[0]` too. A panel of under 16 rows keeps its own.
        sense: whether to check, in a cone beam, that the scan turned the way that `angles` say. If
            it turned the other way there is a `ScanWarning`, and the result is for `-angles`.
    """
    fit = fit_axis(y, geo, angles, roll=roll, sense=sense)
    if fit.sense == "reversed":
        warn(
            "The data show that the scan turned the other way than the angles say, which doubles "
            "edges in a cone beam. Negate the angles: the geometry returned is right for -angles."
        )
    for doubt in fit.doubts:
        warn(doubt)
    return fit.geo


@torch.no_grad()
def fit_axis(y: Any, geo: Any, angles: Any, *, roll: bool = True, sense: bool = True) -> AxisFit:
    """As `find_axis`, but it returns its findings and doubts in place of warning of them."""
    roll, sense = flag("roll", roll), flag("sense", sense)
    scanner = Scanner(geo, angles)
    _check_data(y, scanner.shape)
    verdict = _verdict(y, scanner, roll and scanner.shape[1] >= _LEAST_ROWS_FOR_ROLL, sense)
    if verdict.sense == "reversed":
        angles = np.negative(numbers("angles", angles))
    column, found_roll = verdict.placement
    corrected = scanner.geometry(verdict.placement)
    return AxisFit(corrected, angles, column, found_roll, verdict.sense, verdict.doubts)


def _verdict(y: Any, scanner: Scanner, roll: bool, sense: bool) -> Verdict:
    _, nv, nu = scanner.shape
    if nu < _LEAST_COLUMNS:
        return undecided(scanner, f"the panel has {nu} columns, and {_LEAST_COLUMNS} are needed")
    turn = choose_views(scanner.angles, scanner.pitch * nu, affordable_views(nv, nu))
    if turn is None:
        return undecided(
            scanner,
            "no two views look from opposite sides, which takes a scan of 180° or more in steps "
            "of under 23°",
        )
    sample = read_sample(y, turn.views, scanner)
    with torch.autocast(sample.values.device.type, enabled=False):
        return judge(scanner, turn, sample, roll, sense)


def _check_data(y: Any, shape: tuple[int, ...]) -> None:
    if not (hasattr(y, "shape") and hasattr(y, "__getitem__")):
        raise TypeError(
            "y must be a tensor, an array, or an object with a shape that y[views, rows] reads "
            f"from; got {type(y).__name__}. Convert it with torch.as_tensor."
        )
    if tuple(y.shape) != shape:
        raise ValueError(
            f"y must have the shape (views, nv, nu) of one scan, which geo and angles give as "
            f"{shape}; got {tuple(y.shape)}. Pass one scan at a time, and give a 2D scan one row."
        )
