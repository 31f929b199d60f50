"""How a backend tells `kernelbay warm` that compiled code did not reach the cache folder.

A run does without a cache that cannot be written, so a backend raises nothing itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_reasons: ContextVar[list[str] | None] = ContextVar("reasons", default=None)


def report_unstored(reason: str) -> None:
    """For a backend to call when it could not keep compiled code in the cache folder."""
    reasons = _reasons.get()
    if reasons is not None:
        reasons.append(reason)


@contextmanager
def collecting_unstored() -> Iterator[list[str]]:
    """Gives a list, which receives the reasons that this thread reports while the block is open."""
    reasons: list[str] = []
    token = _reasons.set(reasons)
    try:
        yield reasons
    finally:
        _reasons.reset(token)
