"""`fdk` and its two halves on a helix, and the choice between that and a circle."""

import dataclasses
from collections.abc import Callable

import numpy as np
import torch

from .._analytic import helix_coverage, rebinning
from .._analytic.rebinning import Rebinning, known_wedge
from .._analytic.rows import filter_rows
from .._analytic.weights import Weights
from .._core.algebra import known
from .._core.arrays import as_computed, on_host
from .._core.constants import as_tensor
from .._core.recent import Recent
from .._core.scan import Scan
from .._execution import Operator
from .._execution.placement import Placement
from .._geometry import helix
from .._geometry.wedge import wedge_of
from .._models import WEDGE
from ..errors import warn
from . import broadcasting
from .eager import linear
from .filtering import Filtering

_looked_at: Recent[bool] = Recent(count=256, room=256)  # the shapes of scans on a GPU


def has_helix(scan: Scan) -> bool:
    """Whether a scan, or any of a batch, is a helix that `fdk` models, as far as the host knows."""
    if scan.is_fixed:
        return scan.derived(_has_helix)
    if scan.layout.circle is not None or scan.views < 5:  # half a turn takes five
        return False
    if (values := known(scan.vectors)) is not None:
        return _is_among(scan, values)
    _warn_of_hidden_helix(scan)
    return False


def _is_among(scan: Scan, values: np.ndarray) -> bool:
    is_likely = values.size and np.isfinite(values).all() and helix.may_travel(scan.layout, values)
    return bool(is_likely) and has_helix(Scan.fixed(scan.layout, values.copy()).kept())


def _has_helix(scan: Scan) -> bool:
    if not scan.vectors.size or not helix.may_travel(scan.layout, scan.vectors):
        return False
    if not scan.batch_shape:
        return scan.derived(wedge_of) is not None
    return any(map(has_helix, scan.derived(_scans_of)))


def _warn_of_hidden_helix(scan: Scan) -> None:
    """Only the first call on each shape of scan may wait for a GPU to look at its values."""
    key = scan.layout, scan.batch_shape, scan.views
    if _looked_at.get(key) or not scan.vectors.is_cuda or torch.cuda.is_current_stream_capturing():
        return
    if (values := on_host(scan.vectors)) is not None:
        _looked_at.add(key, True, 1)
        if _is_among(scan, values):
            warn(
                "This scan is a helix, and fdk can plan for one only if its geometry is on the "
                "host. It takes a geometry on a GPU for a circle, so the result is wrong. Build "
                "the geometry from NumPy arrays or CPU tensors. The data may stay on the GPU."
            )


def _scans_of(scan: Scan) -> list[Scan]:
    return [scan.with_vectors(scan.vectors[item]) for item in np.ndindex(scan.batch_shape)]


def each_scan(
    data: torch.Tensor, scan: Scan, function: Callable[[torch.Tensor, Scan], torch.Tensor]
) -> torch.Tensor:
    """Applies function(data, scan) to each scan of a batch, with the items that it belongs to."""
    batch = broadcasting.batch_with(data, scan.batch_shape)
    counts = (1,) * (len(batch) - len(scan.batch_shape)) + scan.batch_shape
    own = [axis for axis, count in enumerate(counts) if count > 1]
    data = data.expand(*batch, *data.shape[-3:]).movedim(own, list(range(len(own))))
    scans = scan.derived(_scans_of) if scan.is_fixed else _scans_of(scan)
    items = data.flatten(0, len(own) - 1).unbind() if own else [data]
    results = [function(*pair) for pair in zip(items, scans, strict=True)]
    if len({result.shape for result in results}) > 1:
        raise ValueError(
            "The scans of this batch have filtered views of different shapes: "
            f"{sorted({tuple(r.shape[-3:]) for r in results})}. Take them one at a time."
        )
    result = torch.stack(results).view(*(counts[i] for i in own), *results[0].shape)
    return result.movedim(list(range(len(own))), own).contiguous()


def fixed(scan: Scan) -> Scan:
    """The fixed scan of a helix's present values."""
    return scan if scan.is_fixed else Scan.fixed(scan.layout, np.array(known(scan.vectors))).kept()


def _in_order(scan: Scan) -> Scan | None:
    """None stands for the scan itself, which must not hold a reference to itself."""
    order = known_wedge(scan).helix.order
    return None if (np.diff(order) > 0).all() else scan.subset(order)


def ordered(scan: Scan) -> Scan:
    """The fixed scan that a helix's operators take: its views are in the order of their angles."""
    return fixed(scan).derived(_in_order) or fixed(scan)


def _warnings(scan: Scan, of_slices: bool) -> list[str]:
    check = helix_coverage.slice_warnings if of_slices else helix_coverage.helix_warnings
    return check(known_wedge(scan))


def _warn(scan: Scan, of_slices: bool) -> None:
    for message in ordered(scan).derived(_warnings, of_slices):
        warn(message)


def _prepared(
    projections: torch.Tensor, scan: Scan, how: Filtering
) -> tuple[torch.Tensor, tuple[int, ...]]:
    """The projections in order, and which views of the ordered scan they are."""
    for name, switch in zip(("parker", "dowang"), how.switches, strict=True):
        if switch:
            raise ValueError(
                f"{name} must be None or False on a helix, which has weights of its own; got True."
            )
    if how.views and how.pad:
        raise ValueError(
            "pad must be False for a helix whose views are shared among ranks, as no rank has a "
            "whole row of parallel rays; got True. Gather the views on one rank."
        )
    _warn(scan, False)
    if ordered(scan) is fixed(scan):
        return projections, how.views
    if how.views:
        before, after = how.views[0], scan.views - how.views[1]
        projections = torch.nn.functional.pad(projections, (0, 0, 0, 0, before, after))
    order = as_tensor(known_wedge(fixed(scan)).helix.order, projections.device, torch.int64)
    return projections.index_select(-3, order), ()


def filtered(projections: torch.Tensor, scan: Scan, how: Filtering) -> torch.Tensor:
    """The wedge's views. With `how.views`, they hold those views' share."""
    projections, views = _prepared(as_computed(projections), scan, how)
    own, wedge = ordered(scan), known_wedge(ordered(scan))
    if scan.is_fixed:
        stage = Rebinning(how.named, how.cutoff, views)
        rows, made = (
            linear(projections, own, Operator.of(None, stage), False),
            wedge.made_from(stage.given(own)),
        )
        if views:
            missing = made.start, len(wedge.angles) - made.stop
            rows = torch.nn.functional.pad(rows, (0, 0, 0, 0, *missing))
        if how.named:
            return rows
    else:
        vectors = scan.subset(known_wedge(fixed(scan)).helix.order).vectors
        moving = dataclasses.replace(wedge, moves_columns=True, moves_rows=True)
        rows = rebinning.rebinned(moving, as_tensor(vectors, projections.device), projections)
    layout = dataclasses.replace(own.layout, panel_shape=wedge.shape[1:])
    plain = Weights([], 0, layout, own.vectors, None, None, False, [])
    return filter_rows(own, rows, plain, how.window, how.cutoff, rows if how.pad else None)


def backprojected(
    rows: torch.Tensor, scan: Scan, placement: Placement | None, mask: bool
) -> torch.Tensor:
    return _masked(
        linear(rows, ordered(scan), Operator.of(WEDGE, None, placement), True), scan, mask
    )


def reconstructed(
    projections: torch.Tensor, scan: Scan, placement: Placement | None, how: Filtering, mask: bool
) -> torch.Tensor:
    if not (scan.is_fixed and how.named):
        return backprojected(filtered(projections, scan, how), scan, placement, mask)
    projections, views = _prepared(projections, scan, how)
    operator = Operator.of(WEDGE, Rebinning(how.named, how.cutoff, views), placement)
    return _masked(linear(projections, ordered(scan), operator, True), scan, mask)


def field_of_view(scan: Scan, device: torch.device) -> torch.Tensor:
    return helix_coverage.field_of_view(known_wedge(ordered(scan)), device)


def _masked(volume: torch.Tensor, scan: Scan, mask: bool) -> torch.Tensor:
    if mask:
        return volume.masked_fill(~field_of_view(scan, volume.device), 0)
    _warn(scan, True)
    return volume
