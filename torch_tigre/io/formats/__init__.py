"""One module for each scanner's format. Each has a function that returns a `Description`."""
