"""For each family of CUDA kernels, its layouts and launch shapes, in both directions."""
