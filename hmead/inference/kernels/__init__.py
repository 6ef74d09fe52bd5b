"""Numba kernels, and the array layouts that they use."""
