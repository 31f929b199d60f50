"""Keep alive what native code uses."""

import ctypes
from typing import TypeVar

T = TypeVar("T")


def immortal(resource: T) -> T:
    """Never free `resource`: the pool's threads may still be using it while the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))
    return resource
