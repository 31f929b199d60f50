"""The loop over a task's share of the lines that are columns."""

from collections.abc import Iterator

from kernelbay_numba.simd import Span, Value, at_most, ceil_div, items_of_task, spans
from kernelbay_numba.steps.lines import STRIP, Lines


def columns_of_task(lines: Lines, task: Value, lanes: int) -> Iterator[tuple[Value, Span]]:
    """Gives a position along the outer axis, and a vector's width of the inner one."""
    strips = ceil_div(lines.inner, STRIP)
    for strip in items_of_task(task, lines.items_per_task, lines.outer * strips):
        first = strip % strips * STRIP
        for span in spans(at_most(first + STRIP, lines.inner), lanes, start=first):
            yield strip // strips, span
