"""TIGRE's norms of a whole image."""

from numbers import Real
from typing import Any

import numpy as np
import torch

from .._core import arrays


def im3DNORM(img: Any, normind: Any, varargin: Any = None) -> Any:
    """The p-norm of all elements, for a number p or "fro" (2), or the total variation for "TV".

    The latter is isotropic, from forward differences along the last three axes. The result is a
    NumPy scalar or a 0-d tensor. `varargin` is unused, as in TIGRE.
    """
    if not isinstance(normind, Real) and normind not in ("fro", "TV"):
        raise ValueError(f"normind must be a number, 'fro' or 'TV'; got {normind!r}.")

    def norm(x: torch.Tensor) -> torch.Tensor:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        if normind == "TV":
            axes = range(x.ndim)[-3:]
            steps = [x.diff(dim=axis, append=x.narrow(axis, -1, 1)) for axis in axes]
            return torch.linalg.vector_norm(torch.stack(steps, -1), dim=-1).sum()
        order = 2.0 if normind == "fro" else float(normind)
        return torch.linalg.vector_norm(x, order, dtype=torch.float64).to(x.dtype)

    result = arrays.apply(norm, img, [])
    return result[()] if isinstance(result, np.ndarray) else result
