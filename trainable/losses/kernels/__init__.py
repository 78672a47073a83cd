"""Numba and Triton kernels of the losses."""
