"""`MeasuredScan`: a scan's geometry, and its images on the disk."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .integrals import LineIntegrals
from .stack import Stack


@dataclasses.dataclass(eq=False)
class MeasuredScan:
    """What `read` returns. No image is read until it is asked for.

    Row 0 of every image is the bottom of the panel, as the operators have it.

    Attributes:
        geo: a `Geometry` with a default volume, or for RTK a `VectorGeometry`.
        angles: radians, one for each view. None with a `VectorGeometry`.
        counts: (views, nv, nu). It slices like a float32 NumPy array, and reads only that part.
        flats, darks: (frames, nv, nu) likewise, or None.
        white: the counts of a ray through air, if there are no flats: one number, or one a view.
        is_logged: whether `counts` already holds line integrals.
        unit: of the geometry's lengths: "mm", or "pixel" if the files give no pixel size.
        format, path: the format's name, and the metadata file or the folder.
        notes: sentences on what was assumed or left out.
    """

    format: str
    path: Path
    geo: Any
    angles: np.ndarray | None
    counts: Stack
    flats: Stack | None
    darks: Stack | None
    white: float | np.ndarray | None
    is_logged: bool
    unit: str
    notes: tuple[str, ...]

    def line_integrals(
        self,
        views: Any = slice(None),
        *,
        mend: bool = True,
        air: Any = None,
        device: Any = "cpu",
    ) -> torch.Tensor:
        """Read the views, as data for the operators.

        Args:
            views: a slice, an index list or a mask.
            mend: find the dead pixels, and fill them from their neighbours.
            air: bring the air of each view to zero, as in `preprocess.subtract_air`.
            device: where they are computed and returned.

        Returns:
            float32, (views, nv, nu).
        """
        return LineIntegrals(self, device, mend, air)[views]
