"""The torch operators, their derivatives, and the argument checks before them."""
