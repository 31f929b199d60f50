"""Watching a model run, step by step. Profiles, tuning and verification are all watchers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:  # A saved model starts without importing plans.
    from kernelbay.planning.steps import PlannedStep

Watcher: TypeAlias = Callable[["PlannedStep", Sequence[Any], Callable[[], Sequence[Any]]], object]
"""Called with a step, its inputs and a function that runs it. It must call that function once.

The arrays are valid only until it returns.
"""

current_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    """Have `watcher` called for each step of any model that this thread runs meanwhile."""
    token = current_watcher.set(watcher)
    try:
        yield
    finally:
        current_watcher.reset(token)
