"""The processor that code is generated for, and the form of its object files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from kernelbay_numba.code.host import architecture, host_level
from kernelbay_numba.code.locks import hold_during_forks
from kernelbay_numba.levels import Level

hold_during_forks(llvm.ffi.lib._lock)

HAS_JIT_LINK = os.name != "nt"
"""Whether llvmlite offers LLVM's newer linker, which keeps all the sections of an object together."""

_other_level: ContextVar[Level | None] = ContextVar("level", default=None)


class Processor(NamedTuple):
    """What code is generated for: a processor that has a level's features and no others."""

    level: Level
    triple: str

    @property
    def is_x86(self) -> bool:
        return self.level.architecture == "x86_64"

    @property
    def enabled(self) -> set[str]:
        """The features that code can count on."""
        return set(self.level.features)

    @property
    def features(self) -> str:
        """As LLVM takes them: "+avx2,+fma"."""
        return ",".join([*(f"+{feature}" for feature in self.level.features), *self.level.tuning])


@contextmanager
def generating_for(level: Level) -> Iterator[None]:
    """Make this thread generate code for `level`, which this machine need not be able to run."""
    token = _other_level.set(level)
    try:
        yield
    finally:
        _other_level.reset(token)


def processor() -> Processor:
    return _processor_at(_other_level.get() or host_level())


@cache
def _processor_at(level: Level) -> Processor:
    _, _, system = llvm.get_process_triple().partition("-")
    return Processor(level, triple=f"{level.architecture}-{system}")


def target_machine() -> llvm.TargetMachine:
    level, triple = processor()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    if level.architecture != architecture():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    if HAS_JIT_LINK:
        relocation, code_model = "pic", "small"
    else:
        # The older linker maps code and constants one by one, so a large array can come between them. The
        # large code model reaches constants at any distance.
        relocation, code_model = "static", "large"
    if "windows" in triple:
        triple += "-elf"  # The unwinding tables of Windows' own format hold 32-bit distances.
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(
        cpu=level.model, features=processor().features, opt=3, reloc=relocation, codemodel=code_model
    )
