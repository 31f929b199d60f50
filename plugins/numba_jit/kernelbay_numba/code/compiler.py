"""Compile a routine into an object file that needs nothing of numba's to run."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from importlib import import_module

import llvmlite.binding as llvm

from kernelbay_numba.code.authors import builder_named, reporting_mistakes
from kernelbay_numba.code.linker import ENTRY, FLUSHING_ENTRY, link
from kernelbay_numba.code.locks import using_compiler, using_linker
from kernelbay_numba.code.machine import generating_for, target_machine
from kernelbay_numba.fingerprint import is_from_another_package
from kernelbay_numba.levels import Level


class Routine:
    """A C function that is yet to be compiled, as `emitted_step` gives it."""

    def __init__(self, *parts: Callable[[], llvm.ModuleRef]) -> None:
        self.parts = parts  # Each gives a module, and one of those defines `ENTRY`.

    @cached_property
    def address(self) -> int:
        """The function in this process, compiled without the code cache."""
        with using_compiler():
            machine_code = self.machine_code()
        with using_linker():
            return link(machine_code)

    def machine_code(self) -> bytes:
        machine = target_machine()
        machine_code: bytes = machine.emit_object(self._optimised(machine))
        return machine_code

    def assembly(self) -> str:
        machine = target_machine()
        return str(machine.emit_assembly(self._optimised(machine)))

    def _optimised(self, machine: llvm.TargetMachine) -> llvm.ModuleRef:
        module, *others = [part() for part in self.parts]
        for each in (module, *others):
            each.triple = machine.triple
            each.data_layout = str(machine.target_data)
        for other in others:
            module.link_in(other)
        module.verify()
        # With everything else internal, LLVM sees that numba's path for Python exceptions is dead.
        for function in module.functions:
            if function.name not in (ENTRY, FLUSHING_ENTRY) and not function.is_declaration:
                function.linkage = "internal"
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = True
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)

        declared = [function.name for function in module.functions if function.is_declaration]
        imports = [symbol for symbol in declared if not symbol.startswith("llvm.")]
        assert not imports, f"a routine may raise or allocate: it needs {imports}"
        return module


def compile_object(name: str, parameters: tuple[Hashable, ...], level: Level) -> bytes:
    with generating_for(level), _checks_for(name, parameters):
        return _built(name, parameters).machine_code()


def assembly(name: str, *parameters: Hashable) -> str:
    """The routine's machine code as text, for reading."""
    with _checks_for(name, parameters):
        return _built(name, parameters).assembly()


def _checks_for(name: str, parameters: tuple[Hashable, ...]) -> AbstractContextManager[None]:
    return reporting_mistakes(name, parameters) if is_from_another_package(name) else nullcontext()


def _built(name: str, parameters: tuple[Hashable, ...]) -> Routine:
    if is_from_another_package(name):
        build = builder_named(name)
    else:
        file, _, builder_name = name.partition(".")
        build = getattr(import_module(f"kernelbay_numba.routines.{file}"), builder_name)
    routine = build(*parameters)
    if not isinstance(routine, Routine):
        raise TypeError(f"it must return what `emitted_step` gives, and returned {type(routine).__name__}")
    return routine
