"""Which views go together, and in what order."""

from typing import Any

import numpy as np
import torch

from .._core.constants import as_tensor
from .._core.scan import View
from .._geometry.fields import numbers
from ..errors import one_of, whole_number
from ..projector import Projector

STRATEGIES = ("ordered", "random", "random2", "angularDistance")
ALL = object()  # as a blocksize


def blocks(A: Projector, blocksize: Any, strategy: Any) -> list[list[int]]:
    """The views of each subset."""
    views = A.range_shape[0]
    strategy = _strategy(strategy)
    size = views if blocksize is ALL else whole_number("blocksize", blocksize, 1)
    order = list(range(views))
    if strategy == "random2":
        order = _shuffled(order)
    elif strategy == "angularDistance":
        order = _spread(_central_rays(A))
    parts = [order[start : start + size] for start in range(0, views, size)]
    return _shuffled(parts) if strategy == "random" else parts


def _shuffled(things: list[Any]) -> list[Any]:
    return [things[i] for i in torch.randperm(len(things), device="cpu").tolist()]


def each_in_its_order(
    A: Projector, y: torch.Tensor, strategy: Any
) -> tuple[Projector, torch.Tensor, Any]:
    """The same problem, in a form in which one strategy suits every scan of a batch.

    Only "angularDistance" depends on the scan. Each scan's views are then put in its own order.
    """
    if not A.batch_shape or _strategy(strategy) != "angularDistance":
        return A, y, strategy
    if type(A).__getitem__ is not Projector.__getitem__:
        raise ValueError(
            f"OrderStrategy='angularDistance' gives each scan of a batch its own order, which "
            f"{type(A).__name__}.__getitem__ cannot follow. Use 'random2', or solve scan by scan."
        )
    rays = _central_rays(A)
    orders = np.reshape([_spread(r) for r in rays.reshape(-1, *rays.shape[-2:])], rays.shape[:-1])
    index = as_tensor(orders[..., None, None], y.device, torch.int64)
    return A._reordered(orders, y.device), y.gather(-3, index.expand(y.shape)), "ordered"


def _strategy(given: Any) -> str:
    return "ordered" if given is None else one_of("OrderStrategy", given, STRATEGIES)


def _central_rays(A: Projector) -> np.ndarray:
    """(..., views, 3), at the present angles. It waits for those on a GPU."""
    with torch.no_grad():
        scan = A._scan()
    w = View.of(numbers("angles", scan.vectors))
    return (w.source if scan.layout.parallel else w.pivot - w.source).unit().stacked()


def _spread(rays: np.ndarray) -> list[int]:
    """Each view is the one at the widest angle to all before it, or in a tie to the last."""
    order, nearest = [0], np.zeros(len(rays))
    for _ in range(len(rays) - 1):
        cosine = np.abs(rays @ rays[order[-1]])  # opposite views see the same lines
        nearest = np.maximum(nearest, cosine.round(9))
        nearest[order[-1]] = np.inf
        order.append(int(np.argmin(np.where(nearest == nearest.min(), cosine, np.inf))))
    return order
