"""Compiles CUDA sources with NVRTC and launches them, through CuPy."""
