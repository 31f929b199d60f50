"""Work done ahead of need on several threads, for Python code that spends its time outside the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
ResultT = TypeVar("ResultT")


def side_by_side(work: Callable[[T], ResultT], items: Iterable[T], threads: int) -> list[ResultT]:
    """The results of `work` in any order, with the caller as one of the threads.

    The first failure ends it quietly, since the caller meets it again when it does that item itself.
    """
    waiting = deque(items)
    results: list[ResultT] = []

    def do_the_rest() -> None:
        with suppress(Exception):  # An empty queue raises too.
            while True:
                results.append(work(waiting.popleft()))
        waiting.clear()

    helpers = []
    try:
        with suppress(RuntimeError):  # The system may have no thread to give.
            for _ in range(threads - 1):
                helper = threading.Thread(
                    target=copy_context().run, args=[do_the_rest], name="kernelbay-helper"
                )
                helper.start()
                helpers.append(helper)
        do_the_rest()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    return results
