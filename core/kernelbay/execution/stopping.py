"""Giving up a run when its caller says so."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from kernelbay.errors import RunCancelled

ShouldStop: TypeAlias = Callable[[], bool]

current_should_stop: ContextVar[ShouldStop | None] = ContextVar("should_stop", default=None)


@contextmanager
def stopped_by(should_stop: ShouldStop) -> Iterator[None]:
    """Have `should_stop` asked before each step of any model that this thread runs meanwhile."""
    token = current_should_stop.set(should_stop)
    try:
        yield
    finally:
        current_should_stop.reset(token)


def stop_if_asked() -> None:
    should_stop = current_should_stop.get()
    if should_stop is not None and should_stop():
        raise RunCancelled("the run was stopped at its caller's request")
