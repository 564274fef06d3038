"""TIGRE's iterative methods, each a core with some keywords fixed."""

from typing import Any

from .algebraic import relax
from .driver import preset
from .krylov import conjugate_gradients, least_squares, minimum_residual
from .pocs import alternate
from .proximal import shrink
from .statistical import maximise
from .subsets import ALL

_NO_TV: dict[str, Any] = {"tviter": 0, "tvlambda": 1.0}

sirt = preset(
    "sirt", "SIRT: every view at once.", relax, blocksize=ALL, OrderStrategy=None, **_NO_TV
)
sart = preset("sart", "SART: one view at a time.", relax, blocksize=1, **_NO_TV)
ossart = preset("ossart", "OS-SART: `blocksize` views at a time.", relax, **_NO_TV)
sart_tv = preset("sart_tv", "SART, with TV denoising after each iteration.", relax, blocksize=1)
ossart_tv = preset("ossart_tv", "OS-SART, with TV denoising after each iteration.", relax)

cgls = preset("cgls", "Least squares by conjugate gradients.", conjugate_gradients)
lsqr = preset("lsqr", "Least squares by LSQR.", least_squares)
lsmr = preset("lsmr", "Least squares by LSMR, damped by `lmbda`.", minimum_residual)

mlem = preset("mlem", "Maximum likelihood for Poisson data.", maximise, positive=True)

ista = preset("ista", "Least squares with a TV penalty.", shrink, fista_p=0.0, fista_q=0.0)
fista = preset("fista", "Least squares with a TV penalty, sped up by momentum.", shrink)

asd_pocs = preset("asd_pocs", "SART, with descent on TV.", alternate, blocksize=1, delta=None)
os_asd_pocs = preset("os_asd_pocs", "OS-SART, with descent on TV.", alternate, delta=None)
awasd_pocs = preset("awasd_pocs", "SART, with descent on edge-sparing TV.", alternate, blocksize=1)
os_awasd_pocs = preset("os_awasd_pocs", "OS-SART, with descent on edge-sparing TV.", alternate)
