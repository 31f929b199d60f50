"""Load object files into this process. It needs llvmlite but not numba, which keeps a warm start short."""

from functools import cache
from itertools import count

import llvmlite.binding as llvm

from kernelbay_numba.code import machine
from kernelbay_numba.code.host import require_real_features, subnormals_are_slow
from kernelbay_numba.code.lifetime import immortal

ENTRY = "entry"
"""The name of the function that every object file exports."""
FLUSHING_ENTRY = "entry_flushing_subnormals"
"""A second way into a routine that sums products, for processors that subnormal numbers would stall."""

_library_numbers = count()


def link(machine_code: bytes) -> int:
    """The address of the object's entry. Raises RuntimeError if any symbol in it does not resolve."""
    has_second_entry = FLUSHING_ENTRY.encode() in machine_code  # The table of symbols spells its name.
    entry = FLUSHING_ENTRY if has_second_entry and subnormals_are_slow() else ENTRY
    builder = llvm.JITLibraryBuilder().add_object_img(machine_code).add_current_process().export_symbol(entry)
    library = immortal(builder.link(_engine(), f"kernelbay{next(_library_numbers)}"))
    address: int = library[entry]
    return address


@cache
def _engine() -> llvm.LLJIT:
    require_real_features()
    engine = llvm.create_lljit_compiler(
        machine.target_machine(), use_jit_link=machine.HAS_JIT_LINK, suppress_errors=True
    )
    return immortal(engine)
