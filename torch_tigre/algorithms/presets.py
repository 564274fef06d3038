"""TIGRE's iterative methods, each a core with some keywords fixed."""

from typing import Any

from .algebraic import sart_core
from .driver import preset
from .krylov import cgls_core, lsmr_core, lsqr_core, settled
from .pocs import pocs_core
from .proximal import fista_core
from .statistical import mlem_core
from .subsets import ALL

_NO_TV: dict[str, Any] = {"tviter": 0, "tvlambda": 1.0}
_PLAIN_TV: dict[str, Any] = {"adaptive": False, "delta": None}

sirt = preset(
    "sirt", "SIRT: every view at once.", sart_core, blocksize=ALL, OrderStrategy=None, **_NO_TV
)
sart = preset("sart", "SART: one view at a time.", sart_core, blocksize=1, **_NO_TV)
ossart = preset("ossart", "OS-SART: `blocksize` views at a time.", sart_core, **_NO_TV)
sart_tv = preset("sart_tv", "SART, with TV denoising after each iteration.", sart_core, blocksize=1)
ossart_tv = preset("ossart_tv", "OS-SART, with TV denoising after each iteration.", sart_core)

cgls = preset("cgls", "Least squares by conjugate gradients.", cgls_core, finish=settled)
lsqr = preset("lsqr", "Least squares by LSQR.", lsqr_core, finish=settled)
lsmr = preset("lsmr", "Least squares by LSMR, damped by `lmbda`.", lsmr_core, finish=settled)

mlem = preset("mlem", "Maximum likelihood for Poisson data.", mlem_core, positive=True)

ista = preset("ista", "Least squares with a TV penalty.", fista_core, fista_p=0.0, fista_q=0.0)
fista = preset("fista", "Least squares with a TV penalty, sped up by momentum.", fista_core)

asd_pocs = preset("asd_pocs", "SART, with descent on TV.", pocs_core, blocksize=1, **_PLAIN_TV)
os_asd_pocs = preset("os_asd_pocs", "OS-SART, with descent on TV.", pocs_core, **_PLAIN_TV)
awasd_pocs = preset(
    "awasd_pocs", "SART, with descent on edge-sparing TV.", pocs_core, blocksize=1, adaptive=True
)
os_awasd_pocs = preset(
    "os_awasd_pocs", "OS-SART, with descent on edge-sparing TV.", pocs_core, adaptive=True
)
