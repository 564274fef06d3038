"""From the user's geometry to a `Scan`, the only form that the operators know."""
