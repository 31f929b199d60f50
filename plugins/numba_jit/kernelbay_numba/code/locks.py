"""The backend's locks, and how a fork waits for them.

A child process has only the thread that forked. If another thread was importing numba, compiling or linking
at that moment, the child would inherit locks that nobody releases and an LLVM in mid-change. So a fork first
takes every lock under which such work is done.
"""

# numba logs while it compiles, so a fork must take our locks before logging's. Python runs the handlers of
# a fork in the reverse order of their registration, so logging has to register its own first.
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from kernelbay.native import ProcessLock, allowed_cores, delaying_forks

_SWITCH_INTERVAL = 0.0002


class _Cores:
    """Lets as many threads compile as there are cores. A thread that has one may ask again."""

    def __init__(self) -> None:
        self._holders: list[int] = []
        self._changed = threading.Condition()

    @contextmanager
    def one_taken(self) -> Iterator[None]:
        me = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: me in self._holders or len(set(self._holders)) < allowed_cores())
            self._holders.append(me)
        try:
            yield
        finally:
            with self._changed:
                self._holders.remove(me)
                self._changed.notify_all()

    @contextmanager
    def all_taken(self) -> Iterator[None]:
        """Wait until no other thread compiles, and keep it so."""
        me = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: set(self._holders) <= {me})
            yield


_cores = _Cores()
_compiler_lock = ProcessLock()
_linker_lock = ProcessLock()
_library_locks: list[AbstractContextManager[object]] = []
_held_for_fork = ExitStack()


@contextmanager
def using_a_core() -> Iterator[None]:
    """Wraps the whole compilation of a routine. It is taken before the other locks."""
    # A fork that began before this module was imported does not know our locks, but it knows the core's.
    with _cores.one_taken(), delaying_forks():
        yield


@contextmanager
def using_compiler() -> Iterator[None]:
    """Wraps the import of numba and the emission of a routine, which are Python and so go one at a time."""
    with using_a_core(), _compiler_lock.held(), _sharing_the_gil():
        yield


@contextmanager
def _sharing_the_gil() -> Iterator[None]:
    """Make Python pass the GIL on sooner, for as long as the block lasts.

    Emitting a routine is pure Python. Meanwhile, every other thread would wait 5 ms for the GIL after each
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
    _held_for_fork.enter_context(_cores.all_taken())
    _held_for_fork.enter_context(_linker_lock.held())
    for lock in _library_locks:
        _held_for_fork.enter_context(lock)


def _after_fork() -> None:
    # The stack is emptied first, because another thread's fork may fill it as soon as the locks are free.
    _held_for_fork.pop_all().close()


def _after_fork_in_child() -> None:
    global _cores
    _after_fork()
    _cores = _Cores()  # The old one has a queue of threads that the child lacks.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
