"""The kernels, which are what the core sees. Each turns a call into a launch, and none imports numba.

A kernel that needs compiled code of its own has it in the module of the same name in `routines/`.
"""
