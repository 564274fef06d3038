"""Dead pixels."""

REACH = 2  # rows
