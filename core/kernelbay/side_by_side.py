"""Work done ahead of need on other threads, for Python code that spends its time outside the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from typing import Generic, Self, TypeVar

from kernelbay.progress import stop_showing

T = TypeVar("T")


class SideBySide(Generic[T]):
    """A context manager for jobs that threads take in turn. Those not begun by the block's end are dropped.

    The first failure ends them quietly, since the caller meets it again when it does that job itself.
    """

    def __init__(self, jobs: Iterable[Callable[[], T]]) -> None:
        self.results: list[T] = []
        """In no particular order."""
        self._waiting = deque(jobs)
        self._helpers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._waiting.clear()
        if not isinstance(error, KeyboardInterrupt):
            for helper in self._helpers:
                helper.join()

    def recruit(self, count: int) -> None:
        """Start threads, until there are `count` beside the caller's."""
        with suppress(RuntimeError):  # The system may have no thread to give.
            while self._waiting and len(self._helpers) < count:
                helper = threading.Thread(
                    target=copy_context().run, args=[self._help], name="kernelbay-helper"
                )
                helper.start()
                self._helpers.append(helper)

    def take_part(self) -> None:
        """Do jobs on this thread until none is waiting."""
        with suppress(Exception):  # An empty queue raises too.
            while True:
                self.results.append(self._waiting.popleft()())
        self._waiting.clear()

    def _help(self) -> None:
        stop_showing()
        self.take_part()
