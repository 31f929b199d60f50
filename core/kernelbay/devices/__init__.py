"""Where tensors live: devices, their memory, and how callers' objects become tensors."""
