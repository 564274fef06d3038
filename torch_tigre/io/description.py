"""`Description`: what the reader of one format finds."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from .stack import Stack


@dataclasses.dataclass
class Description:
    """A whole scan, before anything is binned, cropped or skipped.

    Attributes:
        format: its name for people, such as "Nikon".
        path: the metadata file, or the folder if there is none.
        geo: the scanner, with the whole panel and without a volume. None if the files have none.
        angles: radians, one for each frame of `counts`. None with vectors, or if they are unknown.
        counts, flats, darks: the images. With the metadata alone, `counts` has `AbsentImages`.
        white: the counts of a ray through air, if the flats are already applied: one number, or one
            for each view.
        is_logged: whether `counts` already holds line integrals.
        unit: of the geometry's lengths: "mm", or "pixel" if the files give no pixel size.
        notes: whole sentences on what was assumed or left out, which `torch-tigre info` prints.
    """

    format: str
    path: Path
    geo: Any
    angles: np.ndarray | None
    counts: Stack
    flats: Stack | None = None
    darks: Stack | None = None
    white: float | np.ndarray | None = None
    is_logged: bool = False
    unit: str = "mm"
    notes: tuple[str, ...] = ()
