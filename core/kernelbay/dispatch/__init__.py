"""Who should do it: choosing a kernel for a call, and binding it."""
