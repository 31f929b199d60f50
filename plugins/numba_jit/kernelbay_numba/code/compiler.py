"""Compile a routine with numba, into an object file that needs nothing of numba's to run."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from importlib import import_module

import llvmlite.binding as llvm
from numba import config
from numba.core.compiler_lock import global_compiler_lock

from kernelbay_numba.code.linker import ENTRY
from kernelbay_numba.code.locks import hold_during_forks
from kernelbay_numba.code.machine import target_machine

hold_during_forks(global_compiler_lock)


def compile_object(name: str, parameters: tuple[Hashable, ...]) -> bytes:
    machine_code: bytes = target_machine().emit_object(_optimised_module(name, parameters))
    return machine_code


def assembly(name: str, *parameters: Hashable) -> str:
    """The routine's machine code as text, for reading."""
    return str(target_machine().emit_assembly(_optimised_module(name, parameters)))


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging a program's own functions. Routines cannot run as Python."""
    if not config.DISABLE_JIT:
        yield
        return
    with global_compiler_lock:
        config.DISABLE_JIT = False
        try:
            yield
        finally:
            config.DISABLE_JIT = True


def _optimised_module(name: str, parameters: tuple[Hashable, ...]) -> llvm.ModuleRef:
    file, _, builder_name = name.partition(".")
    build = getattr(import_module(f"kernelbay_numba.routines.{file}"), builder_name)
    with _jit_enabled():
        function = build(*parameters)
    module = llvm.parse_assembly(function.inspect_llvm())
    module.get_function(function.native_name).name = ENTRY
    # With everything else internal, LLVM sees that the wrapper's path for Python exceptions is dead.
    for other in module.functions:
        if other.name != ENTRY and not other.is_declaration:
            other.linkage = "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = False
    options.loop_unrolling = False
    passes = llvm.create_pass_builder(target_machine(), options)
    passes.getModulePassManager().run(module, passes)

    declared = [other.name for other in module.functions if other.is_declaration]
    imports = [symbol for symbol in declared if not symbol.startswith("llvm.")]
    assert not imports, f"{name} may raise or allocate: it needs {imports}"
    return module
