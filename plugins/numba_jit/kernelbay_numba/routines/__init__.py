"""The code that numba compiles. Only a miss in the code cache imports these modules.

A module here belongs to the one of the same name in `kernels/` or `steps/`, which defines its argument block.
`Target.routine("module.function", ...)` calls a function here with what the code is specialised on, and the
function returns a compiled C function.
"""
