"""Link an object file with LLVM, which knows every system's format. It needs llvmlite but not numba."""

import ctypes
import sys
from functools import cache
from itertools import count

import llvmlite.binding as llvm

from kernelbay_numba.code import machine
from kernelbay_numba.code.lifetime import immortal

_library_numbers = count()


def link(machine_code: bytes, entry: str) -> int:
    """The address of the function `entry`. Raises RuntimeError if any symbol does not resolve."""
    builder = llvm.JITLibraryBuilder().add_object_img(machine_code).add_current_process().export_symbol(entry)
    if sys.platform == "win32":
        # Windows grows a stack one page at a time, so a routine with a large frame has this touch each page.
        probe = ctypes.WinDLL("ntdll")["__chkstk"]
        builder.import_symbol("__chkstk", ctypes.cast(probe, ctypes.c_void_p).value)
    library = immortal(builder.link(_engine(), f"kernelbay{next(_library_numbers)}"))
    address: int = library[entry]
    return address


@cache
def _engine() -> llvm.LLJIT:
    engine = llvm.create_lljit_compiler(
        machine.target_machine(), use_jit_link=machine.HAS_JIT_LINK, suppress_errors=True
    )
    return immortal(engine)
