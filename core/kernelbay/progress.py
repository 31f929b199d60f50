"""Tell a person at a terminal why a first run or a tuning takes so long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_compiled: ContextVar[list[str] | None] = ContextVar("compiled", default=None)
_relabel_bar: ContextVar[Callable[[str], None] | None] = ContextVar("relabel_bar", default=None)
_before_compiling: ContextVar[Callable[[], None] | None] = ContextVar("before_compiling", default=None)


def stop_showing() -> None:
    """For a helping thread, which has a copy of another's context. That thread alone draws the progress."""
    _compiled.set(None)
    _relabel_bar.set(None)
    _before_compiling.set(None)


@contextmanager
def before_compiling(action: Callable[[], None]) -> Iterator[None]:
    """While this is open, each `compiling` on this thread begins by calling `action`."""
    token = _before_compiling.set(action)
    try:
        yield
    finally:
        _before_compiling.reset(token)


@contextmanager
def showing_compilation() -> Iterator[None]:
    """While this is open, and standard error is a terminal, each `compiling` shows a status line."""
    token = _compiled.set([] if _is_terminal() else None)
    try:
        yield
    finally:
        _compiled.reset(token)


@contextmanager
def compiling(name: str) -> Iterator[None]:
    """For a backend to put around a compilation."""
    if action := _before_compiling.get():
        action()
    if relabel := _relabel_bar.get():  # a second live line would draw over the bar
        relabel(" (compiling)")
        yield
        relabel("")
        return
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


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of the steps done and their total, as `tune` takes. It draws only on a terminal."""
    if not _is_terminal():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Refreshing from a thread would take a core from what is being timed.
    with Progress(console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task = bar.add_task(label, total=None)
        token = _relabel_bar.set(lambda note: bar.update(task, description=label + note, refresh=True))
        try:
            yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
        finally:
            _relabel_bar.reset(token)


def _is_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())
