"""Brings data and a batch of scans, which broadcast by torch's rule, to the form the kernels take.

In that form the data's leading axes begin with the scan's batch. Along an axis where one volume
meets many scans, those become more views of one scan. So the volume is never copied, and the
transpose adds up its gradient as it goes.
"""

import math

import torch

from .._core.algebra import Numbers
from .._core.scan import VIEW, Scan
from .._execution import Operator
from .._geometry.shapes import common_batch
from .eager import linear


def batch_with(x: torch.Tensor, scans: tuple[int, ...]) -> tuple[int, ...]:
    """The batch of the result, for a batch of scans of this shape."""
    return common_batch({"the data": tuple(x.shape[:-3]), "the geometry": scans})


def apply(x: torch.Tensor, scan: Scan, operator: Operator, transposed: bool) -> torch.Tensor:
    """`linear`, for any batches that broadcast."""
    if not scan.batch_shape or x.shape[:-3] == scan.batch_shape:
        return linear(x, scan, operator, transposed)
    batch = batch_with(x, scan.batch_shape)
    axes = range(len(batch))
    scans = (1,) * (len(batch) - len(scan.batch_shape)) + scan.batch_shape
    x = x.expand(*batch, *x.shape[-3:]) if transposed else x[(None,) * (len(batch) + 3 - x.ndim)]
    shared = [i for i in axes if scans[i] == 1]  # by the items of one scan
    folded = [i for i in axes if i not in shared and x.shape[i] == 1]
    paired = [i for i in axes if i not in shared and i not in folded]
    order = *paired, *shared, *folded

    counts = tuple(batch[i] for i in paired), math.prod(batch[i] for i in folded)
    if scan.is_fixed:
        arranged = scan.derived(_arranged_if_other, scans, order, *counts) or scan
    elif scan.deferred is not None and sorted(paired + folded) == paired + folded:
        shape = (*counts[0], counts[1] * scan.views, VIEW)
        arranged = Scan(scan.layout, scan.deferred.reshaped(shape))
    else:
        arranged = scan.with_vectors(_arranged(scan.vectors, scans, order, *counts))
    last = range(len(batch), len(batch) + 3)
    x = x.permute(*order, *last).reshape(*(batch[i] for i in (*paired, *shared)), *x.shape[-3:])
    result = linear(x, arranged, operator, transposed)
    result = result.view(*(batch[i] for i in order), *operator.shapes(scan, transposed)[1])
    if order == tuple(axes):
        return result
    return result.permute(*map(order.index, axes), *last).contiguous()


def _arranged(
    vectors: Numbers,
    scans: tuple[int, ...],
    order: tuple[int, ...],
    batch: tuple[int, ...],
    folds: int,
) -> Numbers:
    views, width = vectors.shape[-2:]
    vectors, order = vectors.reshape(*scans, views, width), (*order, len(order), len(order) + 1)
    vectors = vectors.permute(order) if torch.is_tensor(vectors) else vectors.transpose(order)
    return vectors.reshape(*batch, folds * views, width)


def _arranged_if_other(scan: Scan, *arrangement: object) -> Scan | None:
    """None stands for the scan itself, which must not hold a reference to itself."""
    result = scan.with_vectors(_arranged(scan.vectors, *arrangement))  # type: ignore[arg-type]
    return None if result is scan else result
