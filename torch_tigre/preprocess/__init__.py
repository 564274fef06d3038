"""From a scanner's counts to line integrals that fit the model. See docs/measured.md."""

from .air import subtract_air
from .counts import line_integrals
from .dead_pixels import find_dead_pixels
from .hardening import correct_hardening, fit_hardening
from .mending import mend
from .phase import paganin
from .rings import remove_rings

__all__ = [
    "correct_hardening",
    "find_dead_pixels",
    "fit_hardening",
    "line_integrals",
    "mend",
    "paganin",
    "remove_rings",
    "subtract_air",
]
