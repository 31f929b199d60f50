"""Load object files into this process. It needs llvmlite but not numba, which keeps a warm start short."""

from functools import cache
from itertools import count

import llvmlite.binding as llvm

from kernelbay import KernelError
from kernelbay_numba.code import machine
from kernelbay_numba.code.lifetime import immortal

ENTRY = "entry"
"""The name of the one function that an object file exports."""

_library_numbers = count()


def link(machine_code: bytes) -> int:
    """The address of the object's entry. Raises RuntimeError if any symbol in it does not resolve."""
    builder = llvm.JITLibraryBuilder().add_object_img(machine_code).add_current_process().export_symbol(ENTRY)
    library = immortal(builder.link(_engine(), f"kernelbay{next(_library_numbers)}"))
    address: int = library[ENTRY]
    return address


@cache
def _engine() -> llvm.LLJIT:
    if lacking := machine.features_that_the_host_lacks():
        raise KernelError(
            f"NUMBA_CPU_FEATURES asks for {', '.join(sorted(lacking))}, which this processor does not have: "
            "unset it, or name only features of this processor"
        )
    engine = llvm.create_lljit_compiler(
        machine.target_machine(), use_jit_link=machine.HAS_JIT_LINK, suppress_errors=True
    )
    return immortal(engine)
