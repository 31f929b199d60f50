"""Load object files into this process."""

from kernelbay_numba.code import elf
from kernelbay_numba.code.host import require_real_features, subnormals_are_slow

ENTRY = "entry"
"""The name of the function that every object file exports."""
FLUSHING_ENTRY = "entry_flushing_subnormals"
"""A second way into a routine that sums products, for processors that subnormal numbers would stall."""


def link(machine_code: bytes) -> int:
    """The address of the object's entry. Raises RuntimeError if any symbol in it does not resolve."""
    has_second_entry = FLUSHING_ENTRY.encode() in machine_code  # The table of symbols spells its name.
    entry = FLUSHING_ENTRY if has_second_entry and subnormals_are_slow() else ENTRY
    require_real_features()
    address = elf.link(machine_code, entry)
    if address is not None:
        return address
    from kernelbay_numba.code import llvm_linker

    return llvm_linker.link(machine_code, entry)
