"""The kernels: from a call to a launch. Nothing here imports numba."""
