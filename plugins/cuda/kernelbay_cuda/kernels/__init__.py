"""The kernels as the runtime sees them. Each imports its routine, and so numba, only to make a launch."""
