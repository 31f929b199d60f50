"""The threads behind `run_async`."""

import os
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from concurrent.futures import Executor

Callback: TypeAlias = Callable[[list[Any], Any, str], object]
"""Takes the outputs, the caller's own data, and an error's message, which is empty after a success."""


def run_in_background(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    """Return at once. `callback` is called exactly once, on another thread."""
    _threads().submit(_run_and_report, run, callback, user_data)


def _run_and_report(run: Callable[[], list[Any]], callback: Callback, user_data: Any) -> None:
    try:
        outputs, message = run(), ""
    except Exception as error:
        outputs, message = [], str(error) or type(error).__name__
    try:
        callback(outputs, user_data, message)
    except Exception as error:  # nobody waits for this call, so the error would vanish
        sys.excepthook(type(error), error, error.__traceback__)


@cache
def _threads() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor  # which a plain run should not wait for

    return ThreadPoolExecutor(thread_name_prefix="kernelbay-run-async")


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_threads.cache_clear)
