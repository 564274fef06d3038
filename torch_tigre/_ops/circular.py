"""`fdk` and its two halves on a circle, and on any scan that is no helix."""

import torch

from .._analytic.field_of_view import field_of_view
from .._analytic.panel import product
from .._analytic.prefilter import Prefilter, factors_of
from .._analytic.rows import filter_rows
from .._analytic.weights import Weights, fdk_weights
from .._core.arrays import as_computed
from .._core.constants import as_tensor
from .._core.scan import Scan
from .._execution import Operator
from .._execution.placement import Placement
from .._models import FDK
from ..errors import warn
from . import broadcasting
from .eager import linear
from .filtering import Filtering


def _prefilter(how: Filtering) -> Prefilter:
    return Prefilter(how.named, how.cutoff, *how.switches, how.views)


def weights_of(scan: Scan, how: Filtering) -> Weights:
    if scan.is_fixed:
        return _prefilter(how).weights(scan)
    return fdk_weights(scan, *how.switches)


def _with_warnings(weights: Weights) -> Weights:
    for message in weights.warnings:
        warn(message)
    return weights


def filtered(
    projections: torch.Tensor, scan: Scan, how: Filtering, weights: Weights | None = None
) -> torch.Tensor:
    """The rows of the extended panel."""
    weights = weights or _with_warnings(weights_of(scan, how))
    is_plain = scan.is_fixed and not scan.batch_shape  # so that `Prefilter` can take it
    rows = projections = as_computed(projections)
    if is_plain:
        rows = linear(rows, scan, Operator.of(None, _prefilter(how)), False)
    elif scan.is_fixed:
        rows = rows * product(*scan.derived(factors_of, *how.switches, how.views).parts_like(rows))
    else:
        rows = rows * product(
            *(as_tensor(f.to(rows.dtype), rows.device, rows.dtype) for f in weights.factors)
        )
    if is_plain and how.named:
        return rows
    return filter_rows(
        scan, rows, weights, how.window, how.cutoff, projections if how.pad else None
    )


def backprojected(
    rows: torch.Tensor,
    scan: Scan,
    placement: Placement | None,
    how: Filtering,
    mask: bool,
    weights: Weights,
) -> torch.Tensor:
    if scan.is_fixed:
        extended = _prefilter(how).backprojection(scan)
    else:
        extended = Scan(weights.layout, weights.vectors)
    volume = broadcasting.apply(rows, extended, Operator.of(FDK, None, placement), True)
    return _masked(volume, scan, how) if mask else volume


def reconstructed(
    projections: torch.Tensor, scan: Scan, placement: Placement | None, how: Filtering, mask: bool
) -> torch.Tensor:
    weights = _with_warnings(weights_of(scan, how))
    if placement and how.named and scan.is_fixed and not scan.batch_shape:
        volume = linear(projections, scan, Operator.of(FDK, _prefilter(how), placement), True)
        return _masked(volume, scan, how) if mask else volume
    rows = filtered(projections, scan, how, weights)
    return backprojected(rows, scan, placement, how, mask, weights)


def _masked(volume: torch.Tensor, scan: Scan, how: Filtering) -> torch.Tensor:
    return volume.masked_fill(~field_of_view(scan, volume.device, *how.switches), 0)
