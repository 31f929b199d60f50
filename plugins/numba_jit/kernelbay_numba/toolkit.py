"""Public names for the kernels of other packages that run on this backend's compiler and threads.

A kernel fills a block of arguments, and asks its `Target` for a routine by name. The routine is written with
`kernelbay_numba.simd`, in a module of its own. That module and numba are imported only if the routine is not
in the code cache yet.
"""

from collections.abc import Hashable

from kernelbay_numba.arguments import Elements, Real, Table, Word, Words, flat
from kernelbay_numba.code.cache import compilations
from kernelbay_numba.code.host import host_level
from kernelbay_numba.code.locks import using_compiler
from kernelbay_numba.fingerprint import package_digest
from kernelbay_numba.isa import InstructionSet, Tile
from kernelbay_numba.levels import level_named
from kernelbay_numba.target import FMAS_PER_OPERATION, SimdKernel, Split, Target, even_part, isa_at


def assembly(name: str, *parameters: Hashable, level: str | None = None) -> str:
    """A routine's machine code as text, for this machine or for the level of that name.

    `name` and `parameters` are as for `Target.routine`.
    """
    with using_compiler():
        from kernelbay_numba.code import compiler, machine

        with machine.generating_for(level_named(level) or host_level()):
            return compiler.assembly(name, isa_at(level), *parameters)


def compiled_routines() -> list[str]:
    """The names of the routines that this process has had to compile, one for each compilation."""
    return [name for name, _ in compilations.elements()]


__all__ = [
    "FMAS_PER_OPERATION",
    "Elements",
    "InstructionSet",
    "Real",
    "SimdKernel",
    "Split",
    "Table",
    "Target",
    "Tile",
    "Word",
    "Words",
    "assembly",
    "compiled_routines",
    "even_part",
    "flat",
    "package_digest",
]
