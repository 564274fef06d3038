"""Which views go together, and in what order."""

from typing import Any

import numpy as np
import torch

from .._core.constants import as_tensor
from .._core.scan import View, pick_each
from .._geometry.fields import numbers
from ..errors import one_of
from .system import System

STRATEGIES = ("ordered", "random", "random2", "angularDistance", "interleaved")
ALL = object()  # as a blocksize
_GOLDEN = (3 - 5**0.5) / 2


def blocks(A: System, size: int, strategy: Any) -> list[list[int]]:
    """The views of each subset."""
    views = A.range_shape[0]
    strategy = _strategy(strategy)
    order = list(range(views))
    if strategy == "random2":
        order = _shuffled(order)
    elif strategy == "interleaved":  # each view lies 0.38 of the list beyond the last
        order = (np.arange(views) * _GOLDEN % 1).argsort().argsort().tolist()
    elif strategy == "angularDistance":
        order = _spread(_central_rays(A))
    parts = [order[start : start + size] for start in range(0, views, size)]
    return _shuffled(parts) if strategy == "random" else parts


def _shuffled(things: list[Any]) -> list[Any]:
    return [things[i] for i in torch.randperm(len(things), device="cpu").tolist()]


def each_in_its_order(
    A: System, y: torch.Tensor, strategy: Any
) -> tuple[System, torch.Tensor, Any]:
    """The same problem, in a form in which one strategy suits every scan of a batch.

    Only "angularDistance" depends on the scan. Each scan's views are then put in its own order.
    """
    if not A.batch_shape or _strategy(strategy) != "angularDistance":
        return A, y, strategy
    rays = _central_rays(A)
    if A.overrides("__getitem__"):
        raise ValueError(
            f"OrderStrategy='angularDistance' gives each scan of a batch its own order, which "
            f"{type(A.given).__name__}.__getitem__ cannot follow. Use 'random2', or solve scan "
            "by scan."
        )
    orders = np.reshape([_spread(r) for r in rays.reshape(-1, *rays.shape[-2:])], rays.shape[:-1])
    index = as_tensor(orders[..., None, None], y.device, torch.int64)
    scan, index = A.scan(y.device), index.expand(y.shape)
    projector = A.given._with_scan(scan.with_vectors(pick_each(scan.vectors, orders)))
    weights = None if A.weights is None else A.weights.expand(y.shape).gather(-3, index)
    return System(projector, weights), y.gather(-3, index), "ordered"


def _strategy(given: Any) -> str:
    return one_of("OrderStrategy", given, STRATEGIES)


def _central_rays(A: System) -> np.ndarray:
    """(..., views, 3), at the present angles. It waits for those on a GPU."""
    if A.projector is None:
        raise ValueError(
            f"OrderStrategy='angularDistance' needs a Projector's angles; got a "
            f"{type(A.given).__name__}. Use 'interleaved'."
        )
    with torch.no_grad():
        scan = A.scan()
    return View.of(numbers("angles", scan.vectors)).central_ray(scan.layout.parallel).stacked()


def _spread(rays: np.ndarray) -> list[int]:
    """Each view is the one at the widest angle to all before it, or in a tie to the last."""
    order, nearest = [0], np.zeros(len(rays))
    for _ in range(len(rays) - 1):
        cosine = np.abs(rays @ rays[order[-1]])  # opposite views see the same lines
        nearest = np.maximum(nearest, cosine.round(9))
        nearest[order[-1]] = np.inf
        order.append(int(np.argmin(np.where(nearest == nearest.min(), cosine, np.inf))))
    return order
