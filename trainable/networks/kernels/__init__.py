"""Numba kernels for the layers that are trained on cached features."""
