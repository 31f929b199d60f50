"""Compile a routine into an object file that needs nothing of numba's to run."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from importlib import import_module

from kernelbay_numba.code.authors import builder_named, reporting_mistakes
from kernelbay_numba.code.generator import generate
from kernelbay_numba.code.linker import link
from kernelbay_numba.code.locks import using_a_core, using_compiler, using_linker
from kernelbay_numba.code.machine import generating_for
from kernelbay_numba.fingerprint import is_from_another_package
from kernelbay_numba.levels import Level


class Routine:
    """A C function that is yet to be compiled, as `emitted_step` gives it."""

    def __init__(self, *parts: Callable[[], str], vectorise: bool = True) -> None:
        self.parts = parts  # Each gives a module as text, and one of those defines `ENTRY`.
        self.vectorise = vectorise

    @cached_property
    def address(self) -> int:
        """The function in this process, compiled without the code cache."""
        with using_a_core():
            machine_code = self.generated()
        with using_linker():
            return link(machine_code)

    def generated(self, *, as_assembly: bool = False) -> bytes:
        """The function's object file, or else its assembly."""
        with using_compiler():
            modules = [part() for part in self.parts]
        return generate(modules, vectorise=self.vectorise, as_assembly=as_assembly)


def compile_object(name: str, parameters: tuple[Hashable, ...], level: Level) -> bytes:
    with generating_for(level), _checks_for(name, parameters):
        return _built(name, parameters).generated()


def assembly(name: str, *parameters: Hashable) -> str:
    """The routine's machine code as text, for reading."""
    with using_a_core(), _checks_for(name, parameters):
        return _built(name, parameters).generated(as_assembly=True).decode()


def _checks_for(name: str, parameters: tuple[Hashable, ...]) -> AbstractContextManager[None]:
    return reporting_mistakes(name, parameters) if is_from_another_package(name) else nullcontext()


def _built(name: str, parameters: tuple[Hashable, ...]) -> Routine:
    with using_compiler():
        if is_from_another_package(name):
            build = builder_named(name)
        else:
            file, _, builder_name = name.partition(".")
            build = getattr(import_module(f"kernelbay_numba.routines.{file}"), builder_name)
        routine = build(*parameters)
    if not isinstance(routine, Routine):
        raise TypeError(f"it must return what `emitted_step` gives, and returned {type(routine).__name__}")
    return routine
