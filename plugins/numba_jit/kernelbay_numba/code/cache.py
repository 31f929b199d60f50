"""The code cache: a table per thread that needs no lock, one per process, and then the disk."""

import logging  # noqa: F401  numba logs as it compiles, so a fork must take our lock before logging's
import os
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from kernelbay.native import compiling
from kernelbay_numba.fingerprint import PACKAGE, digest_with_imports

Key = tuple[str, tuple[Hashable, ...]]


class _Loaded(NamedTuple):
    address: int
    machine_code: bytes
    stored_in: set[Path]


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.addresses: dict[tuple[Path, Key], int] = {}


_per_thread = _PerThread()
_per_process: dict[Key, _Loaded] = {}
_lock = threading.RLock()
compilations: Counter[Key] = Counter()
"""How often this process has compiled each routine."""

if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in mid-thought
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def address_of(cache_dir: Path, name: str, *parameters: Hashable) -> int:
    """The C function that `routines.<name>(*parameters)` builds. Sizes are never among the parameters."""
    key = (name, parameters)
    address = _per_thread.addresses.get((cache_dir, key))
    if address is None:
        if not _load(cache_dir, key):
            with compiling(name):
                _sheltered(lambda: _compile(cache_dir, key))
        address = _per_thread.addresses[cache_dir, key] = _per_process[key].address
    return address


def _stored_name(key: Key) -> str:
    """The routine's name on disk, which changes with any source that can affect its code."""
    name, parameters = key
    file, _, _ = name.partition(".")
    modules = {f"{PACKAGE}.routines.{file}", f"{PACKAGE}.code.compiler", *_defining_modules(parameters)}
    return f"{digest_with_imports(frozenset(modules))} {key!r}"


def _defining_modules(parameter: object) -> Iterator[str]:
    """Where a parameter's classes are defined. A routine can call their methods without importing them."""
    yield type(parameter).__module__
    if isinstance(parameter, tuple):
        for item in parameter:
            yield from _defining_modules(item)


def _load(cache_dir: Path, key: Key) -> bool:
    """Whether the routine is in this process now. Every cache folder in use gets a copy."""
    if key in _per_process and cache_dir in _per_process[key].stored_in:
        return True  # with no wait for another thread's compilation
    with _lock:
        from kernelbay_numba.code import disk, linker

        stored = disk.read(cache_dir, _stored_name(key))
        if key not in _per_process:
            if stored is None:
                return False
            _per_process[key] = _Loaded(linker.link(stored), stored, set())
        if stored is None:
            disk.write(cache_dir, _stored_name(key), _per_process[key].machine_code)
        _per_process[key].stored_in.add(cache_dir)
        return True


def _compile(cache_dir: Path, key: Key) -> None:
    with _lock:
        if key not in _per_process:
            from kernelbay_numba.code import compiler, linker

            machine_code = compiler.compile_object(*key)
            compilations[key] += 1
            _per_process[key] = _Loaded(linker.link(machine_code), machine_code, set())
        _load(cache_dir, key)


def _sheltered(work: Callable[[], None]) -> None:
    """Ctrl-C ends the wait for `work`, but never `work`: numba does not survive being stopped halfway."""
    if threading.current_thread() is not threading.main_thread() or not threading.main_thread().is_alive():
        return work()  # only the main thread is interrupted, and none can be started during exit
    from concurrent.futures import ThreadPoolExecutor

    executor = ThreadPoolExecutor(1, "kernelbay-compiler")
    try:
        executor.submit(work).result()
    finally:
        executor.shutdown(wait=False)
