"""Reconstruction methods, with TIGRE's names and keywords. See docs/algorithms.md."""

from .consistency import prox
from .presets import (
    asd_pocs,
    awasd_pocs,
    cgls,
    fista,
    ista,
    lsmr,
    lsqr,
    mlem,
    os_asd_pocs,
    os_awasd_pocs,
    ossart,
    ossart_tv,
    sart,
    sart_tv,
    sirt,
)
from .protocol import Operator as Operator  # a type, and no method
from .single_pass_algorithms import fbp, fdk

__all__ = [
    "asd_pocs",
    "awasd_pocs",
    "cgls",
    "fbp",
    "fdk",
    "fista",
    "ista",
    "lsmr",
    "lsqr",
    "mlem",
    "os_asd_pocs",
    "os_awasd_pocs",
    "ossart",
    "ossart_tv",
    "prox",
    "sart",
    "sart_tv",
    "sirt",
]
