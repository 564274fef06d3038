"""From a scanner's counts to line integrals that fit the model. See docs/measured.md."""

from .counts import line_integrals

__all__ = ["line_integrals"]
