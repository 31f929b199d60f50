"""The code that runs on the GPU.

Each routine comes from a factory, which takes what the code is specialised on and returns a plain function
for a machine to compile. Sizes and strides are never specialised on: they are the routine's arguments.

Every float constant is a float32, since a Python float would turn the arithmetic around it into float64.
"""

from importlib import import_module

from kernelbay_cuda.launch import Function, Routine


def function_for(routine: Routine) -> Function:
    """Return what the routine's factory makes of its settings. This is what loads numba."""
    module, _, factory = routine.factory.partition(".")
    function: Function = getattr(import_module(f"{__name__}.{module}"), factory)(**routine.settings)
    return function
