"""Compile a routine with numba, into an object file that needs nothing of numba's to run."""

from collections.abc import Hashable
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm

from kernelbay_numba.code.linker import ENTRY
from kernelbay_numba.code.machine import target_machine


def compile_object(name: str, parameters: tuple[Hashable, ...]) -> bytes:
    machine_code: bytes = target_machine().emit_object(_module(name, parameters))
    return machine_code


def assembly(name: str, *parameters: Hashable) -> str:
    """The routine's machine code as text, for reading."""
    return str(target_machine().emit_assembly(_module(name, parameters)))


def _module(name: str, parameters: tuple[Hashable, ...]) -> Any:
    file, _, builder = name.partition(".")
    function = getattr(import_module(f"kernelbay_numba.routines.{file}"), builder)(*parameters)
    module = llvm.parse_assembly(function.inspect_llvm())
    module.get_function(function.native_name).name = ENTRY
    for other in module.functions:
        if other.name != ENTRY and not other.is_declaration:
            other.linkage = "internal"
    # With everything else internal, the wrapper's path for Python exceptions is seen to be dead.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(target_machine(), options)
    passes.getModulePassManager().run(module, passes)
    imports = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    assert not imports, f"{name} may raise or allocate: it needs {imports}"
    return module
