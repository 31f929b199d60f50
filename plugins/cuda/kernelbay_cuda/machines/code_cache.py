"""Compiled routines: in this process, and in the runtime's cache folder."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kernelbay.native import compiling, delaying_forks, read_code, report_unstored, write_code
from kernelbay_cuda.launch import Argument, Axes, Pointer, Step

_PACKAGE = Path(__file__).parents[1]


class Compiled(NamedTuple):
    """A routine's machine code."""

    entry: str
    """The name of the routine in it."""
    parameters: list[str]
    cubin: bytes

    def encoded(self) -> bytes:
        return json.dumps([self.entry, self.parameters]).encode() + b"\n" + self.cubin

    @classmethod
    def decoded(cls, stored: bytes) -> "Compiled":
        header, _, cubin = stored.partition(b"\n")
        entry, parameters = json.loads(header)
        return cls(entry=entry, parameters=parameters, cubin=cubin)


class CodeCache:
    """The routines for GPUs of one compute capability, under drivers for one major version of CUDA.

    A driver cannot load what a later major version's toolkit has compiled. Such code is never made, and so
    never stored, where it would outlast the installing of the right toolkit.
    """

    def __init__(self, capability: tuple[int, int], *, driver_major: int) -> None:
        self._capability = capability
        self._driver_major = driver_major
        self._source_digest = _source_digest()
        self._compiled: dict[str, Compiled] = {}
        self._stored: set[tuple[str, Path]] = set()

    def find(self, step: Step, cache_dir: Path | None) -> Compiled:
        """Return the step's routine, compiled for the types of its arguments. It is kept in `cache_dir`."""
        types = {name: _type_of(argument) for name, argument in step.arguments.items()}
        key = f"{step.routine} {types} {step.grid.threads}"
        if key in self._compiled and (cache_dir is None or (key, cache_dir) in self._stored):
            return self._compiled[key]
        if cache_dir is None:
            return self._compiled.setdefault(key, self._compile(step))

        file_key = f"cuda {self._capability} {self._driver_major} {_toolchain()} {self._source_digest} {key}"
        if stored := read_code(cache_dir, file_key):
            compiled = self._compiled.setdefault(key, Compiled.decoded(stored))
        else:
            compiled = self._compiled.get(key) or self._compiled.setdefault(key, self._compile(step))
            if _source_digest() == self._source_digest:
                write_code(cache_dir, file_key, compiled.encoded())
            else:
                report_unstored("the CUDA backend's source changed while it was in use")
        self._stored.add((key, cache_dir))
        return compiled

    def _compile(self, step: Step) -> Compiled:
        with compiling(step.routine.factory):
            with delaying_forks():
                from kernelbay_cuda import compiler

            compiler.require_toolkit_for(self._driver_major)
            assembly = compiler.assembly_of(step, self._capability)
            cubin = compiler.machine_code(assembly, self._capability)
        return Compiled(entry=assembly.entry, parameters=assembly.parameters, cubin=cubin)


def _type_of(argument: Argument) -> object:
    """Return all that compiled code depends on in an argument."""
    if isinstance(argument, Pointer):
        return argument.dtype
    if isinstance(argument, Axes):
        return len(argument.inner_sizes)
    if isinstance(argument, tuple):
        return [type(argument).__name__, *map(_type_of, argument)]
    return "float" if isinstance(argument, float) else "int"


def _source_digest() -> str:
    files = [_PACKAGE / "launch.py", _PACKAGE / "compiler.py", *sorted(_PACKAGE.glob("routines/*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@cache
def _toolchain() -> str:
    with delaying_forks():
        from importlib.metadata import version

        return version("numba-cuda")
