"""Is it right: running a kernel on guarded tensors, and holding its results to the reference."""
