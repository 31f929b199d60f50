"""What several kernels use to build their launches. A function named `add_...` adds native steps to one."""
