"""ASD-POCS (Sidky and Pan, 2008), and its adaptive-weighted form (Liu, Ma, Fan and Liang, 2012)."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch

from .. import variation
from ..errors import ScanWarning, whole_number
from ..projector import Projector
from . import items
from .algebraic import Sweep
from .items import norm, ratio

SMOOTHING = 1e-6  # of TV's kink at zero, as a fraction of the image's largest value


def pocs_core(
    A: Projector,
    y: torch.Tensor,
    x: torch.Tensor,
    *,
    blocksize: Any = 20,
    OrderStrategy: str | None = None,
    lmbda: Any = 1,
    lmbda_red: Any = 1,
    noneg: bool = True,
    backprojection_type: str = "FDK",
    tviter: int = 20,
    alpha: Any = 0.002,
    alpha_red: Any = 0.95,
    rmax: Any = 0.95,
    maxl2err: Any = None,
    delta: Any = -0.005,
) -> Iterator[torch.Tensor]:
    """Sweeps towards the data, each followed by descent on TV that shortens when it undoes them."""
    lmbda, lmbda_red = (
        items.parameter("lmbda", lmbda, y),
        items.parameter("lmbda_red", lmbda_red, y),
    )
    alpha = items.parameter("alpha", alpha, y, "0 or more")
    alpha_red, rmax = items.parameter("alpha_red", alpha_red, y), items.parameter("rmax", rmax, y)
    delta = None if delta is None else items.parameter("delta", delta, y, "other than 0")
    tviter = whole_number("tviter", tviter)
    if maxl2err is None:
        with warnings.catch_warnings():  # FDK only sets a scale here, so it need not suit the scan
            warnings.simplefilter("ignore", ScanWarning)
            tolerance = 0.2 * norm(A(A.fdk(y, filter="ram_lak")) - y)
    else:
        tolerance = items.parameter("maxl2err", maxl2err, y, "0 or more")
    sweep = Sweep(A, y, noneg, blocksize, OrderStrategy, backprojection_type)

    step, done = None, torch.zeros_like(lmbda, dtype=torch.bool)
    while True:
        fitted = sweep(x, lmbda)
        fits = norm(A(fitted) - y) <= tolerance
        by_data = fitted - x
        data_change = norm(by_data)
        step = alpha * data_change if step is None else step

        smooth = _descend(fitted, step, tviter, delta)
        by_tv = smooth - fitted
        tv_change = norm(by_tv)
        step = torch.where((tv_change > rmax * data_change) & ~fits, step * alpha_red, step)
        lmbda = lmbda * lmbda_red
        x = torch.where(done, x, smooth.clamp(min=0) if noneg else smooth)
        yield x

        # At the solution, the two pull in opposite directions.
        overlap = (by_tv * by_data).sum((-3, -2, -1), keepdim=True)
        done = done | (fits & (overlap < -0.99 * tv_change * data_change)) | (lmbda < 0.005)
        if done.all():
            return


def _descend(
    x: torch.Tensor, step: torch.Tensor, iterations: int, delta: torch.Tensor | None
) -> torch.Tensor:
    smoothing = SMOOTHING * x.abs().amax((-3, -2, -1), keepdim=True)
    for _ in range(iterations):
        slope = variation.gradient(x, smoothing, delta)
        x = torch.addcmul(x, slope, ratio(step, norm(slope)), value=-1)
    return x
