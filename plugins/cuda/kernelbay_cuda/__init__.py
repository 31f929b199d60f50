"""NVIDIA GPU kernels for Kernelbay, compiled by numba.cuda."""
