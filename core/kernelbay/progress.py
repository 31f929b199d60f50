"""Tell a person at a terminal why a first run takes so long."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_compiled: ContextVar[list[str] | None] = ContextVar("compiled", default=None)


@contextmanager
def showing_compilation() -> Iterator[None]:
    """While this is open, and standard error is a terminal, each `compiling` shows a status line."""
    token = _compiled.set([] if sys.stderr and sys.stderr.isatty() else None)
    try:
        yield
    finally:
        _compiled.reset(token)


@contextmanager
def compiling(name: str) -> Iterator[None]:
    """For a backend to put around a compilation."""
    compiled = _compiled.get()
    if compiled is None:
        yield
        return
    from rich.console import Console
    from rich.text import Text

    compiled.append(name)
    with Console(stderr=True).status(
        Text(f"Compiling kernel {len(compiled)}, once for this machine: {name}")
    ):
        yield
