"""ASD-POCS (Sidky and Pan, 2008), and its adaptive-weighted form (Liu, Ma, Fan and Liang, 2012)."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from .. import variation
from ..errors import warn, whole_number, without_scan_warnings
from . import items, starts
from .algebraic import Sweep
from .items import norm, ratio
from .system import System

SMOOTHING = 1e-6  # of TV's kink at zero, as a fraction of the image's largest value
DELTA = -0.005  # TIGRE's, for voxels of 1 or more


def pocs_core(
    A: System,
    y: torch.Tensor,
    x: torch.Tensor,
    *,
    blocksize: Any = 20,
    OrderStrategy: str | None = None,
    lmbda: Any = 1,
    lmbda_red: Any = 1,
    noneg: bool = True,
    backprojection_type: str | None = None,
    tviter: int = 20,
    alpha: Any = 0.002,
    alpha_red: Any = 0.95,
    rmax: Any = 0.95,
    maxl2err: Any = None,
    delta: Any = None,
    adaptive: bool = True,
) -> Iterator[torch.Tensor]:
    """Sweeps towards the data, each followed by descent on TV that shortens when it undoes them."""
    lmbda, lmbda_red = (
        items.parameter("lmbda", lmbda, y),
        items.parameter("lmbda_red", lmbda_red, y),
    )
    alpha = items.parameter("alpha", alpha, y, "0 or more")
    alpha_red, rmax = items.parameter("alpha_red", alpha_red, y), items.parameter("rmax", rmax, y)
    # Attenuation for each unit of length rises as the unit does, and the edges to spare with it.
    delta = DELTA / min(1, A.voxel_size) if delta is None else delta
    delta = items.parameter("delta", delta, y, "other than 0") if adaptive else None
    tviter = whole_number("tviter", tviter)
    if maxl2err is None:
        with without_scan_warnings():  # FDK only sets a scale here, so it need not suit the scan
            direct = starts.direct(A, y, filter="ram_lak")
        tolerance = 0.0 if direct is None else 0.2 * A.norm(A(direct) - y)
    else:
        tolerance = items.parameter("maxl2err", maxl2err, y, "0 or more")
    smooths = tviter > 0 and not adaptive  # which would spare a growing pattern as edges
    sweep = Sweep(A, y, noneg, blocksize, OrderStrategy, backprojection_type, smooths)

    step, done = None, torch.zeros_like(lmbda, dtype=torch.bool)
    for iteration in itertools.count(1):
        fitted = sweep(x, lmbda)
        if iteration == 2 and tviter and fitted.requires_grad:
            warn(
                "Gradients through several iterations of a POCS method are chaotic, and may "
                "overflow. For a layer with a TV penalty, use fista or ossart_tv.",
                UserWarning,
            )
        fits = A.norm(A(fitted) - y) <= tolerance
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
        overlap = (by_tv * by_data).sum(items.AXES, keepdim=True)
        done = done | (fits & (overlap < -0.99 * tv_change * data_change)) | (lmbda < 0.005)
        if items.all_are(done):
            return


def _descend(
    x: torch.Tensor, step: torch.Tensor, iterations: int, delta: torch.Tensor | None
) -> torch.Tensor:
    smoothing = SMOOTHING * x.abs().amax(items.AXES, keepdim=True)
    smoothing = smoothing.masked_fill(smoothing == 0, 1)  # an empty image has no slope at any
    for _ in range(iterations):
        slope = variation.gradient(x, smoothing, delta)
        x = torch.addcmul(x, slope, ratio(step, norm(slope)), value=-1)
    return x
