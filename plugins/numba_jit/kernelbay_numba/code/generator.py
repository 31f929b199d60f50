"""From LLVM's text to machine code: one round of optimisation and one of generation.

Several threads may do this at once. llvmlite lets one thread at a time into LLVM, because its users share a
context. Here each routine has a context and a target machine of its own, which is how LLVM is meant to be
used from threads, so the two long calls go round that lock.
"""

from collections.abc import Sequence
from ctypes import string_at
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from kernelbay_numba.code.linker import ENTRY, FLUSHING_ENTRY
from kernelbay_numba.code.machine import target_machine


def generate(texts: Sequence[str], *, vectorise: bool, as_assembly: bool = False) -> bytes:
    """The object file of these modules, or else its assembly."""
    with target_machine() as machine, llvm.create_context() as context:
        module, *others = [_parsed(text, machine, context) for text in texts]
        with module:
            for other in others:
                module.link_in(other)
            module.verify()
            _optimise(module, machine, vectorise)
            _require_no_imports(module)
            return _emitted(module, machine, as_assembly)


def _parsed(text: str, machine: llvm.TargetMachine, context: llvm.ContextRef) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text, context)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    return module


def _without_the_lock(name: str) -> Any:
    return getattr(ffi.lib, name)._cfn


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine, vectorise: bool) -> None:
    # With everything else internal, LLVM sees that numba's path for Python exceptions is dead.
    for function in list(module.functions):
        if function.name not in (ENTRY, FLUSHING_ENTRY) and not function.is_declaration:
            function.linkage = "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = True
    with llvm.create_pass_builder(machine, options) as builder:
        if vectorise:
            with builder.getModulePassManager() as passes:
                _without_the_lock("LLVMPY_RunNewModulePassManager")(passes, module, builder)
        else:
            # This is the first half of the whole pipeline. The second vectorises loops and tidies up after.
            with builder.getFunctionPassManager() as passes:
                _without_the_lock("LLVMPY_RunNewFunctionPassManager")(
                    passes, module.get_function(ENTRY), builder
                )


def _require_no_imports(module: llvm.ModuleRef) -> None:
    declared = [function.name for function in module.functions if function.is_declaration]
    imports = [symbol for symbol in declared if not symbol.startswith("llvm.")]
    assert not imports, f"a routine may raise or allocate: it needs {imports}"


def _emitted(module: llvm.ModuleRef, machine: llvm.TargetMachine, as_assembly: bool) -> bytes:
    with ffi.OutputString() as error:
        emit = _without_the_lock("LLVMPY_TargetMachineEmitToMemory")
        buffer = emit(machine, module, int(not as_assembly), error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
