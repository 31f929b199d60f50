"""The code cache: a table for each thread, which needs no lock, one for the process, and then the disk."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TypeVar

from kernelbay import BackendUnavailable, KernelbayError, KernelError
from kernelbay.native import ProcessLock, compiling
from kernelbay_numba.code import linker, saved
from kernelbay_numba.code.host import host_level
from kernelbay_numba.code.locks import using_a_core, using_compiler, using_linker
from kernelbay_numba.fingerprint import PACKAGE, digest_with_imports, is_from_another_package, routine_digest
from kernelbay_numba.levels import Level

T = TypeVar("T")

Key = tuple[str, tuple[Hashable, ...]]
"""A routine's name, and the parameters that its code is specialised on."""
Listener = Callable[[int, Key, Level], None]
"""It is told a routine's address, its key, and the level that it was asked for at."""


class _Loaded(NamedTuple):
    address: int
    machine_code: bytes
    offered_to: set[Path]
    """The cache folders that hold a copy, or that could not take one."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.addresses: dict[tuple[Path, Key, Level | None], int] = {}
        self.listener: Listener | None = None


_per_thread = _PerThread()
_per_process: dict[Key, _Loaded] = {}
_lock_of: dict[Key, ProcessLock] = {}
compilations: Counter[Key] = Counter()
"""How often this process has compiled each routine for this machine."""


def address_of(cache_dir: Path, name: str, *parameters: Hashable, level: Level | None = None) -> int:
    """The C function that `routines.<name>(*parameters)` builds. Sizes are never among the parameters.

    It is always made for this machine. With a `level`, code for that level is stored as well.
    """
    key = (name, parameters)
    address = _per_thread.addresses.get((cache_dir, key, level))
    if address is None:
        address = _saved_address(key, level or host_level()) or _own_address(cache_dir, key, level)
        _per_thread.addresses[cache_dir, key, level] = address
    if _per_thread.listener is not None:
        _per_thread.listener(address, key, level or host_level())
    return address


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Tell `listener` of each routine that this thread asks for meanwhile."""
    outer = _per_thread.listener
    _per_thread.listener = listener
    try:
        yield
    finally:
        _per_thread.listener = outer


def _saved_address(key: Key, level: Level) -> int | None:
    """The routine as a saved model brought it. Such code is never written to the cache folder."""
    if not saved.objects or key in _per_process:
        return None
    symbol = stored_name(key, level)
    return saved.address_of(symbol) if symbol in saved.objects else None


def _own_address(cache_dir: Path, key: Key, level: Level | None) -> int:
    name, _ = key
    with _blaming_the_compiler():
        while not _load(cache_dir, key):
            with compiling(name):
                _run_uninterrupted(lambda: _compile(key))
        if level is not None:
            machine_code_for(level, cache_dir, key)
    return _per_process[key].address


def machine_code_for(level: Level, cache_dir: Path, key: Key) -> bytes:
    """The routine's object file for any level. It is compiled and stored if it is new."""
    name, _ = key
    if from_a_file := saved.objects.get(stored_name(key, level)):
        return from_a_file
    if level == host_level():
        _own_address(cache_dir, key, level=None)
        return _per_process[key].machine_code
    with using_linker():
        from kernelbay_numba.code import disk

        stored = disk.read(cache_dir, stored_name(key, level))
    if stored is not None:
        return stored
    with compiling(f"{name} for {level.name}"):
        machine_code = _run_uninterrupted(lambda: _compile_for(level, key))
    with using_linker():
        disk.write(cache_dir, stored_name(key, level), machine_code)
    return machine_code


def obstacle() -> str | None:
    """Why no routine can be compiled, if that is so.

    Saved models bring their own code, and a machine that serves them need not have numba. So its absence
    counts only once it has been missed, and never takes the backend away from such a model.
    """
    is_untried = _compiler_fault.cache_info().currsize == 0
    if saved.objects or (is_untried and find_spec("numba") is None):
        return None
    return _compiler_fault()


@cache
def _compiler_fault() -> str | None:
    """What goes wrong with a small routine that uses all that the others need of numba and llvmlite."""
    try:
        _run_uninterrupted(lambda: _compile_for(host_level(), ("pool.worker", ())))
    except MemoryError:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        return f"it cannot compile with the installed numba and llvmlite ({cause}): reinstall kernelbay-numba"
    return None


@contextmanager
def _blaming_the_compiler() -> Iterator[None]:
    """Tell a broken or missing numba, without which other backends can serve, from a fault in one routine."""
    try:
        yield
    except (KernelbayError, MemoryError, Warning):
        raise
    except Exception as error:
        if fault := _compiler_fault():
            raise BackendUnavailable(fault) from error
        raise


def _load(cache_dir: Path, key: Key) -> bool:
    """Link the stored routine, or store the linked one. It gives False if the routine is in neither place."""
    if key in _per_process and cache_dir in _per_process[key].offered_to:
        return True
    with using_linker():
        from kernelbay_numba.code import disk

        name = stored_name(key, host_level())
        stored = disk.read(cache_dir, name)
        if stored is not None:
            _link(key, stored)
        elif key in _per_process:
            disk.write(cache_dir, name, _per_process[key].machine_code)
        else:
            return False
        _per_process[key].offered_to.add(cache_dir)
        return True


def _compile(key: Key) -> None:
    with _lock_of.setdefault(key, ProcessLock()).held(), using_a_core():
        if key in _per_process:  # Another thread compiled it while this one waited.
            return
        machine_code = _compile_for(host_level(), key)
        compilations[key] += 1
        _link(key, machine_code)


def _compile_for(level: Level, key: Key) -> bytes:
    with using_a_core():
        with using_compiler():
            from kernelbay_numba.code import compiler

        name, parameters = key
        return compiler.compile_object(name, parameters, level)


def _link(key: Key, machine_code: bytes) -> None:
    with using_linker():
        if key not in _per_process:
            _per_process[key] = _Loaded(linker.link(machine_code), machine_code, offered_to=set())


def stored_name(key: Key, level: Level) -> str:
    """The routine's name on disk, which changes with any source that can affect its code."""
    name, parameters = key
    if is_from_another_package(name):
        _check_parameters(name, parameters)
        module, _, _ = name.partition(":")
        return f"{routine_digest([module, *_defining_modules(parameters)])} {level.name} {key!r}"
    file, _, _ = name.partition(".")
    modules = {f"{PACKAGE}.routines.{file}", f"{PACKAGE}.code.compiler", *_defining_modules(parameters)}
    return f"{digest_with_imports(frozenset(modules))} {level.name} {key!r}"


def _check_parameters(name: str, parameter: object) -> None:
    """A routine is stored under the text of its parameters, which must therefore say all about them."""
    if isinstance(parameter, tuple):
        for item in parameter:
            _check_parameters(name, item)
    elif not isinstance(parameter, int | str | None):
        raise KernelError(
            f"a parameter of {name} is {parameter!r}, but parameters are integers, strings, None and tuples "
            "of those: pass anything else in the block of arguments"
        )


def _defining_modules(parameter: object) -> Iterator[str]:
    """Where a parameter's classes are defined. A routine can call their methods without importing them."""
    yield type(parameter).__module__
    if isinstance(parameter, tuple):
        for item in parameter:
            yield from _defining_modules(item)


def _run_uninterrupted(work: Callable[[], T]) -> T:
    """Run `work` on a thread of its own, and wait for it.

    Ctrl-C then ends the wait but never `work`: numba does not survive being stopped halfway. The cycles of
    exceptions that numba leaves behind also hold that thread's frames, and not those of the caller's model.
    """
    if not threading.main_thread().is_alive():
        return work()  # No thread can be started during exit.
    results: list[T] = []
    failures: list[BaseException] = []
    finished = threading.Event()

    def work_and_report() -> None:
        try:
            results.append(work())
        except BaseException as failure:
            failures.append(failure)
        finally:
            finished.set()

    threading.Thread(target=work_and_report, name="kernelbay-compiler").start()
    finished.wait()
    if failures:
        raise failures.pop()
    return results[0]
