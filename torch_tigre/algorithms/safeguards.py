"""Chooses the SART family's defaults, so that they converge on the scan in hand.

TIGRE's iteration takes consecutive views, backprojects by voxel, and gives each subset its own
voxel weights. It is quick and leaves no holes, but nothing proves that it converges. With the exact
transpose and one set of voxel weights, each update brings the image nearer to every solution
(Censor and Elfving, SIAM J. Matrix Anal. 24, 2002). So a run keeps to the first for as long as that
is safe, and then changes to the second. The bounds were measured on scans like those of
tests/contract/test_convergence.py.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .survey import Survey
from .system import System

_CUTS = 0.85  # a panel that spans less of the volume than this has an edge within the object
_FEW = 8  # views in a subset, below which they do not average out each other's errors


class Plan(NamedTuple):
    order: Any  # an `OrderStrategy`
    shares_weights: bool  # whether the subsets have one set of voxel weights from the start
    sweeps_by_voxel: float  # before the exact transpose takes over
    taper: np.ndarray | None = None  # (..., 1, 1, nu): weights for a half fan's columns
    step: float = 1.0  # a factor on every update


def plan(A: System, blocksize: int, order: Any, back: str | None, smooths: bool) -> Plan:
    """The caller's own `order` and `back` stand. If both are given, nothing is added to them.

    A method that `smooths` after each sweep damps the patterns that could grow. It would also wear
    away the voxels between coarse rays, which the exact transpose does not fill again.
    """
    count = -(-A.range_shape[0] // blocksize)
    has_subsets = count > 1
    if A.projector is None:
        if back == "FDK":
            raise ValueError(
                f"backprojection_type='FDK' needs a Projector; got a {type(A.given).__name__}, "
                "which has only its transpose. Leave it out."
            )
        return Plan(order or "interleaved", True, 0)
    sweeps = math.inf if back == "FDK" else 0
    if back is not None and (order is not None or not has_subsets):
        return Plan(order or "ordered", False, sweeps)
    survey = A.survey()
    is_uneven = has_subsets and (survey is None or _is_uneven(survey, blocksize))
    if back is None:
        updates = 50 if survey is None else _safe_updates(A, survey, blocksize, is_uneven, smooths)
        sweeps = max(1, updates / count)
    if not is_uneven:
        return Plan(order or "ordered", False, sweeps)
    if survey is None:
        return Plan(order or "interleaved", True, sweeps)
    # With no exact transpose to come, a few very coarse views would overcorrect for ever.
    is_damped = back is None and smooths and blocksize < _FEW and survey.coarsest > 2.5
    return Plan(order or "interleaved", True, sweeps, _taper(survey), 0.3 if is_damped else 1.0)


def _is_uneven(survey: Survey, blocksize: int) -> bool:
    """Whether consecutive views would overcorrect the voxels that they barely see."""
    if survey.spans[:2].min() < _CUTS:
        return True
    if survey.spans[2:].min() < _CUTS:
        return survey.coarsest > 0.65
    return survey.coarsest > 1.25 and blocksize < _FEW


def _taper(survey: Survey) -> np.ndarray | None:
    """Fades out a half fan's short side, as Wang's weights do, so that its edge leaves no streak.

    The fade takes a sixth of the panel, or what the long side has over the short if that is less.
    """
    (first, last), nu = survey.spans[:2, ..., None], survey.layout.panel_shape[1]
    short = np.minimum(first, last)
    excess = np.abs(first - last) / np.maximum(first + last, 1e-9)
    is_half_fan = (short < _CUTS) & (excess > 0.1)
    if not is_half_fan.any():
        return None
    place = (np.arange(nu) + 0.5) / nu
    fade = np.where(first < last, place, 1 - place) / excess.clip(0.1, 1 / 6)
    return np.where(is_half_fan, np.sin(np.pi / 2 * fade.clip(0, 1)) ** 2, 1)[..., None, None, :]


def _safe_updates(
    A: System, survey: Survey, blocksize: int, is_uneven: bool, smooths: bool
) -> float:
    """How many subsets may be backprojected by voxel before the error could begin to rise.

    Sampling fine rays at a voxel's centre gives some patterns a correction of the wrong sign, which
    only many directions outweigh. Between coarse rays, interpolation invents detail. A panel's edge
    within the object hastens both.
    """
    finest, coarsest = survey.finest, survey.coarsest
    has_cut_sides, has_cut_ends = survey.spans[:2].min() < _CUTS, survey.spans[2:].min() < _CUTS
    # Weights may leave whole directions out.
    is_sparse = A.weights is not None or not survey.has_every_direction
    if finest < 0.495 and is_sparse:
        return 20 if has_cut_sides else 100
    if smooths:
        return math.inf
    if coarsest > 1.25 and has_cut_sides and is_sparse:
        return 20
    if coarsest > (1.02 if has_cut_ends else 2.1):
        return 50
    if coarsest > 1.1 or is_uneven:
        return 200
    if (finest < 0.65 and is_sparse) or (coarsest > 0.7 and blocksize < _FEW):
        return 1000
    return math.inf
