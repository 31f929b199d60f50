"""The code cache: a table per thread that needs no lock, one per process, and then the disk."""

import os
import threading
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from kernelbay.native import compiling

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
        with _lock:
            address = _per_thread.addresses[cache_dir, key] = _load(cache_dir, key)
    return address


def _load(cache_dir: Path, key: Key) -> int:
    from kernelbay_numba.code import disk, linker

    loaded = _per_process.get(key)
    if loaded is None or cache_dir not in loaded.stored_in:
        path = disk.path_for(cache_dir, repr(key))
        stored = disk.read(path)
        if loaded is None:
            machine_code = stored or _compile(key)
            loaded = _per_process[key] = _Loaded(linker.link(machine_code), machine_code, set())
        if stored is None:
            disk.write(path, loaded.machine_code)
        loaded.stored_in.add(cache_dir)
    return loaded.address


def _compile(key: Key) -> bytes:
    with compiling(key[0]):
        from kernelbay_numba.code.compiler import compile_object

        machine_code = compile_object(*key)
    compilations[key] += 1
    return machine_code
