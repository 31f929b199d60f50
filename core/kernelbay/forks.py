"""Keeping a forked child from waiting for a thread that only its parent has.

A child gets a copy of every lock, but only the thread that forked. A lock that another thread held at that
moment would never be released there. Our own locks are therefore made anew in each process. Python's locks
on modules that are being imported are not ours to replace, so a fork waits for our imports to end.
"""

# Finding the plugins imports logging, which has hooks of its own around a fork. Were it imported while a fork
# waits, the hook that releases its lock would run without the one that takes it.
import gc
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")

_LONGEST_DELAY = 60.0
"""In seconds. A plugin that never finishes its import must not stop the process from forking.

A child that is forked sooner hangs on that import, and a busy machine can take many seconds over one.
"""

_COLLECTOR_THRESHOLD = 200_000
"""The new objects that set off a garbage collection during our imports, in place of Python's few hundred.

Nearly all that an import makes lives on, and looking it over again and again took a sixth of a model's start.
"""


class ProcessLock:
    """A re-entrant lock that starts out free in a forked child. Use it as `with lock.held():`."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def held(self) -> AbstractContextManager[bool]:
        """Return this process's lock, for a `with` statement."""
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(process, threading.RLock())


class cached_property(Generic[T]):
    """As `functools.cached_property`, which before Python 3.12 holds one lock for all instances of a class.

    Threads that arrive together may each compute the value, but they all get the first one to be stored.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type) -> T: ...

    def __get__(self, instance: object, owner: type) -> Self | T:
        if instance is None:
            return self
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


class _Importers:
    """The threads that are inside `delaying_forks`."""

    def __init__(self) -> None:
        self.threads: list[int] = []
        self.changed = threading.Condition()
        self._usual_threshold = gc.get_threshold()[0]
        self._modules_before = 0

    def enter(self) -> None:
        with self.changed:
            if not self.threads:
                self._usual_threshold = gc.get_threshold()[0]
                self._modules_before = len(sys.modules)
                if 0 < self._usual_threshold < _COLLECTOR_THRESHOLD:
                    gc.set_threshold(_COLLECTOR_THRESHOLD)
            self.threads.append(threading.get_ident())

    def leave(self) -> None:
        with self.changed:
            self.threads.remove(threading.get_ident())
            self._restore_collector()
            self.changed.notify_all()

    def _restore_collector(self) -> None:
        # With any other threshold, the program has made a choice of its own meanwhile.
        if not self.threads and gc.get_threshold()[0] == _COLLECTOR_THRESHOLD:
            if len(sys.modules) > self._modules_before and gc.get_count()[0] > self._usual_threshold:
                _age_young_objects()
            gc.set_threshold(self._usual_threshold)

    def before_fork(self) -> None:
        """The lock stays held across the fork, so that no other thread begins an import meanwhile."""
        forking_thread = threading.get_ident()
        self.changed.acquire()
        self.changed.wait_for(lambda: set(self.threads) <= {forking_thread}, _LONGEST_DELAY)

    def after_fork_in_parent(self) -> None:
        self.changed.release()

    def after_fork_in_child(self) -> None:
        was_busy = bool(self.threads)
        self.threads = [thread for thread in self.threads if thread == threading.get_ident()]
        self.changed = threading.Condition()
        if was_busy:
            self._restore_collector()


def _age_young_objects() -> None:
    """Put what an import made in the oldest generation, without the two collections that would take it there.

    Any garbage among it waits for a full collection. That is little, since a module is imported only once.
    """
    if not gc.get_freeze_count():  # What the program itself has frozen must stay so.
        gc.freeze()
        gc.unfreeze()


_importers = _Importers()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_importers.before_fork,
        after_in_parent=_importers.after_fork_in_parent,
        after_in_child=_importers.after_fork_in_child,
    )


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Wraps a first import, or a transaction on the records. A fork in another thread waits for its end.

    Garbage is collected less often meanwhile.
    """
    _importers.enter()
    try:
        yield
    finally:
        _importers.leave()
