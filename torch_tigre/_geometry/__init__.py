"""The geometries that users write, and their reading into a `Scan`."""
