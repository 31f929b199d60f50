"""The kernels as the runtime sees them."""
