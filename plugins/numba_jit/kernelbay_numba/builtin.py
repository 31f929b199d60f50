"""Routines as Python's built-in functions, which cost a tenth of a call through ctypes."""

import ctypes
from collections.abc import Callable
from typing import Any

from kernelbay_numba.code.lifetime import immortal

METH_O = 0x08
METH_FASTCALL = 0x80

DATA_WORD = object.__basicsize__ // 8
"""Where an object's own fields begin. Its type is in the word before, and a NumPy array's data is first."""


class _MethodDef(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_NewFunction = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_function = _NewFunction(("PyCFunction_NewEx", ctypes.pythonapi))


def python_api(name: str) -> int:
    """The address of a function of CPython's."""
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def method_for(name: str, entry: int, convention: int) -> int:
    """The address of a new PyMethodDef, which is never freed."""
    method = _MethodDef(name=name.encode(), function=entry, flags=convention, doc=None)
    return ctypes.addressof(immortal(method))


def bound_function(method: int, owner: object) -> Callable[..., Any]:
    """A built-in function that keeps `owner`, and passes it to the method's routine as `self`."""
    function: Callable[..., Any] = _new_function(method, owner, None)
    return function
