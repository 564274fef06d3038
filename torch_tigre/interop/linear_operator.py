"""What `to_scipy` returns."""

# mypy: disable-error-code="import-not-found, import-untyped"

import math
import sys
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from .._adapters import TransposedProjector
from ..projector import Projector


class ProjectorOperator(LinearOperator):
    """A projector as a real matrix. SciPy derives every product from `_matmat` and `_adjoint`."""

    def __init__(self, projector: Projector | TransposedProjector, dtype: np.dtype) -> None:
        shape = math.prod(projector.range_shape), math.prod(projector.domain_shape)
        super().__init__(dtype, shape)
        self._projector = projector

    def _matmat(self, columns: Any) -> np.ndarray:
        rows = np.asarray(columns).swapaxes(-1, -2)
        rows = rows.astype(np.result_type(self.dtype, rows), copy=False)
        return self._batch(rows).swapaxes(-1, -2)

    def _batch(self, rows: np.ndarray) -> np.ndarray:
        """(..., n) to (..., m), in one call."""
        if np.iscomplexobj(rows):
            real, imaginary = self._batch(np.stack([rows.real, rows.imag]))
            return real + 1j * imaginary
        batch = rows.shape[:-1]
        result = self._projector(rows.reshape(*batch, *self._projector.domain_shape))
        return result.reshape(*batch, self.shape[0])

    def _adjoint(self) -> "ProjectorOperator":
        return ProjectorOperator(self._projector.T, self.dtype)

    _transpose = _adjoint

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the public function, and not this class."""
        return partial(sys.modules[__package__].to_scipy, dtype=self.dtype.name), (self._projector,)
