"""Multi-threaded SIMD CPU kernels for Kernelbay, compiled by numba."""
