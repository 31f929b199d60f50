"""Load object files into this process. It needs llvmlite but not numba, which keeps a warm start short."""

import ctypes
from functools import cache
from itertools import count
from typing import Any, TypeVar

import llvmlite.binding as llvm

from kernelbay_numba.code.machine import target_machine

ENTRY = "entry"
T = TypeVar("T")
_library_numbers = count()


def immortal(resource: T) -> T:
    """Never free `resource`: the pool's threads may still be using it while the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))
    return resource


@cache
def _engine() -> Any:
    return immortal(llvm.create_lljit_compiler(target_machine(), suppress_errors=True))


def link(machine_code: bytes) -> int:
    """The address of the object's entry. Raises RuntimeError if any symbol in it does not resolve."""
    builder = llvm.JITLibraryBuilder().add_object_img(machine_code).add_current_process().export_symbol(ENTRY)
    library = immortal(builder.link(_engine(), f"kernelbay{next(_library_numbers)}"))
    address: int = library[ENTRY]
    return address
