"""ISTA and FISTA with a TV penalty (Beck and Teboulle, 2009)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .. import variation
from ..errors import whole_number
from ..projector import Projector
from . import items

MARGIN = 1.02  # the power iteration approaches the norm from below
NORM_STEPS = 30


def fista_core(
    A: Projector,
    y: torch.Tensor,
    x: torch.Tensor,
    *,
    hyper: Any = None,
    tviter: int = 20,
    tvlambda: Any = 0.1,
    noneg: bool = True,
    fista_p: float = 1,
    fista_q: float = 1,
) -> Iterator[torch.Tensor]:
    """Gradient steps on |A x - y|², each followed by denoising.

    The momentum follows Liang, Luo and Schönlieb's rule, which with p = q = 0 gives none: ISTA.
    """
    tviter = whole_number("tviter", tviter)
    tvlambda = items.parameter("tvlambda", tvlambda, y, "0 or more")
    p = items.parameter("fista_p", fista_p, y, "0 or more")
    q = items.parameter("fista_q", fista_q, y, "0 or more")
    if hyper is None:  # any step will do if every ray misses
        hyper = 2 * MARGIN * A._norms(NORM_STEPS, y.device) ** 2
        hyper = np.broadcast_to(np.where(hyper > 0, hyper, 1), y.shape[:-3])
    hyper = items.parameter("hyper", hyper, y)

    ahead, t = x, torch.ones_like(p)
    while True:
        previous, x = x, torch.addcmul(ahead, A.T(y - A(ahead)), 2 / hyper)
        x = variation.denoise(x, tviter, hyper / (2 * tvlambda))
        x = x.clamp(min=0) if noneg else x
        yield x
        before, t = t, (p + (q + 4 * t * t).sqrt()) / 2
        ahead = torch.lerp(x, previous, (1 - before) / t)
