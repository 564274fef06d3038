"""From a scanner's counts to line integrals that fit the model. See docs/measured.md."""

from .air import subtract_air
from .axis import AxisFit, find_axis, fit_axis
from .counts import line_integrals
from .dead_pixels import find_dead_pixels
from .hardening import correct_hardening, fit_hardening
from .mending import mend
from .phase import paganin
from .rings import remove_rings

__all__ = [
    "AxisFit",
    "correct_hardening",
    "find_axis",
    "find_dead_pixels",
    "fit_axis",
    "fit_hardening",
    "line_integrals",
    "mend",
    "paganin",
    "remove_rings",
    "subtract_air",
]
