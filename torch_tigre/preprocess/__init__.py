"""From a scanner's counts to line integrals that fit the model. See docs/measured.md."""

from .air import subtract_air
from .counts import line_integrals
from .dead_pixels import find_dead_pixels
from .mending import mend

__all__ = ["find_dead_pixels", "line_integrals", "mend", "subtract_air"]
