"""Which views go together, and in what order."""

from typing import Any

import numpy as np
import torch

from .._core.scan import VIEW, View
from .._geometry.fields import numbers
from ..errors import one_of, whole_number
from ..projector import Projector

STRATEGIES = ("ordered", "random", "random2", "angularDistance")
ALL = object()  # as a blocksize


def blocks(A: Projector, blocksize: Any, strategy: Any) -> list[list[int]]:
    """The views of each subset."""
    views = A.range_shape[0]
    strategy = "ordered" if strategy is None else one_of("OrderStrategy", strategy, STRATEGIES)
    size = views if blocksize is ALL else whole_number("blocksize", blocksize, 1)
    order = list(range(views))
    if strategy == "random2":
        order = _shuffled(order)
    elif strategy == "angularDistance":
        order = _spread(A)
    parts = [order[start : start + size] for start in range(0, views, size)]
    return _shuffled(parts) if strategy == "random" else parts


def _shuffled(things: list[Any]) -> list[Any]:
    return [things[i] for i in torch.randperm(len(things), device="cpu").tolist()]


def _spread(A: Projector) -> list[int]:
    """Each view is the one at the widest angle to all before it, or in a tie to the last.

    It reads the present angles, and waits for those on a GPU. A batch takes its first scan's order.
    """
    with torch.no_grad():
        scan = A._scan()
    w = View.of(numbers("angles", scan.vectors).reshape(-1, scan.views, VIEW)[0])
    rays = (w.source if scan.layout.parallel else w.pivot - w.source).unit().stacked()
    order, nearest = [0], np.zeros(len(rays))
    for _ in range(len(rays) - 1):
        cosine = np.abs(rays @ rays[order[-1]])  # opposite views see the same lines
        nearest = np.maximum(nearest, cosine.round(9))
        nearest[order[-1]] = np.inf
        order.append(int(np.argmin(np.where(nearest == nearest.min(), cosine, np.inf))))
    return order
