"""The torch operators, their derivatives, and the argument checks before them."""

from . import library as library  # which registers them
