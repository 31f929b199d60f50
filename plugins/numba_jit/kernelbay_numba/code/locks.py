"""The backend's two locks, and how a fork waits for them.

A child process has only the thread that forked. If another thread was importing numba, compiling or linking
at that moment, the child would inherit locks that nobody releases and an LLVM in mid-change. So a fork first
takes every lock under which such work is done.
"""

# numba logs while it compiles, so a fork must take our locks before logging's. Python runs the handlers of
# a fork in the reverse order of their registration, so logging has to register its own first.
import logging  # noqa: F401
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from kernelbay.native import ProcessLock, delaying_forks

_SWITCH_INTERVAL = 0.0002

_compiler_lock = ProcessLock()
_linker_lock = ProcessLock()
_library_locks: list[AbstractContextManager[object]] = []
_held_for_fork = ExitStack()


@contextmanager
def using_compiler() -> Iterator[None]:
    """Wraps the import of numba and the compilation of a routine, which take seconds."""
    # A fork that began before this module was imported does not know our locks, but it knows the core's.
    with _compiler_lock.held(), delaying_forks(), _sharing_the_gil():
        yield


@contextmanager
def _sharing_the_gil() -> Iterator[None]:
    """Make Python pass the GIL on sooner, for as long as the block lasts.

    Compiling is seconds of pure Python. Meanwhile, every other thread would wait 5 ms for the GIL after each
    file that it reads and each native call that it makes, and a model's first run makes hundreds.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_INTERVAL))
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if sys.getswitchinterval() == ours:  # Otherwise the program has made a choice of its own meanwhile.
            sys.setswitchinterval(usual)


@contextmanager
def using_linker() -> Iterator[None]:
    """Wraps the import of llvmlite and the reading, linking or storing of a routine, which take a moment.

    Nothing in here may ask for the compiler. So code that is on disk never queues behind a compilation.
    """
    with _linker_lock.held(), delaying_forks():
        yield


def hold_during_forks(lock: AbstractContextManager[object]) -> None:
    """Make a fork wait for a library's lock too. The lock that was added last is taken first.

    Other code in the process may use numba, and the garbage collector calls into llvmlite on any thread.
    """
    _library_locks.insert(0, lock)


def _before_fork() -> None:
    _held_for_fork.enter_context(_compiler_lock.held())
    _held_for_fork.enter_context(_linker_lock.held())
    for lock in _library_locks:
        _held_for_fork.enter_context(lock)


def _after_fork() -> None:
    # The stack is emptied first, because another thread's fork may fill it as soon as the locks are free.
    _held_for_fork.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
