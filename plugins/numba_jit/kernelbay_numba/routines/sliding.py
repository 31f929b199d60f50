"""Windows on each channel alone: depthwise convolution and pooling.

A vector is neighbouring channels of one pixel. The code is specialised on `reach` taps along x and on their
`stride`, so that an input is loaded once for all the neighbouring outputs that use it. The grid's taps are
the others: with a `reach` of 1 they are all of them, which serves any window.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

from kernelbay_numba.dtypes import lowest
from kernelbay_numba.routines.epilogue import clamped_or_activated
from kernelbay_numba.routines.windows import IndirectionBuffer, locate_in_line
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_most,
    ceil_div,
    emitted_step,
    filled,
    fma,
    is_given,
    items_of_task,
    loop,
    maximum,
    pointer_at,
    round_up,
    spans,
    when,
)
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.memory import keep_order
from kernelbay_numba.steps.sliding import OUTPUTS_AT_ONCE, SlidingArguments
from kernelbay_numba.toolkit import InstructionSet

Combine: TypeAlias = Callable[[Value, Value], Value]
"""Takes an input and a total, and gives the new total."""


class _Operation(NamedTuple):
    """What is done with a window, for the channels of one span."""

    start: Callable[[SlidingArguments, Span], Value]
    """Gives the total of an empty window."""
    combiners: Callable[[SlidingArguments, Span, Value], list[Combine]]
    """For a tap of the grid, gives a function for each tap along x."""
    finish: Callable[[SlidingArguments, Span, Value, Value], Value]
    """Takes an output's number and its total, and gives its value."""


def depthwise(isa: InstructionSet, dtype: str, reach: int, stride: int, activation: str | None) -> Routine:
    def start(arguments: SlidingArguments, span: Span) -> Value:
        return span.load(arguments.epilogue.bias)

    def combiners(arguments: SlidingArguments, span: Span, tap: Value) -> list[Combine]:
        weights = [
            span.load(arguments.weights + (tap * reach + x) * arguments.channels) for x in range(reach)
        ]
        return [partial(fma, weight) for weight in weights]

    def finish(arguments: SlidingArguments, span: Span, pixel: Value, value: Value) -> Value:
        epilogue = arguments.epilogue
        total = Variable(value)
        with when(is_given(epilogue.residual)):
            total.value += span.load(epilogue.residual + pixel * arguments.residual_stride)
        return clamped_or_activated(epilogue, activation, total.value)

    body = _slide(isa, dtype, reach, stride, _Operation(start, combiners, finish))
    return emitted_step(SlidingArguments, dtype, body, product_step)


def pool(isa: InstructionSet, dtype: str, reach: int, stride: int, averages: bool) -> Routine:
    def start(_arguments: SlidingArguments, span: Span) -> Value:
        return filled(0 if averages else lowest(dtype), dtype, span.lanes)

    def combiners(_arguments: SlidingArguments, _span: Span, _tap: Value) -> list[Combine]:
        combine: Combine = operator.add if averages else maximum
        return [combine] * reach

    def finish(arguments: SlidingArguments, _span: Span, pixel: Value, total: Value) -> Value:
        if not averages:
            return total
        windows_per_image = arguments.grid.count_z * arguments.grid.count_y * arguments.width
        share: Value = arguments.weights[pixel % windows_per_image]
        return total * share

    body = _slide(isa, dtype, reach, stride, _Operation(start, combiners, finish))
    return emitted_step(SlidingArguments, dtype, body)


def _slide(
    isa: InstructionSet, dtype: str, reach: int, stride: int, operation: _Operation
) -> Callable[[SlidingArguments, Value, Ref], None]:
    """The body of a step, whose scratch is the indirection buffer of one piece of a line."""

    def compute_neighbours(
        arguments: SlidingArguments, indirection: IndirectionBuffer, pixel: Value, outputs_left: Value
    ) -> None:
        """Compute `OUTPUTS_AT_ONCE` outputs from `pixel` on, and store those that the piece has."""
        for span in spans(arguments.channels, isa.vector_bytes // arguments.y.itemsize):
            initial = operation.start(arguments, span)
            totals = [Variable(initial) for _ in range(OUTPUTS_AT_ONCE)]
            for tap in loop(0, arguments.grid.tap_count):
                addresses = indirection.row(tap)
                combiners = operation.combiners(arguments, span, tap)
                for column in range((OUTPUTS_AT_ONCE - 1) * stride + reach):
                    x = span.load(pointer_at(addresses[column], dtype))
                    for output, total in enumerate(totals):
                        tap_along_x = column - output * stride
                        if 0 <= tap_along_x < reach:
                            total.value = combiners[tap_along_x](x, total.value)
                    keep_order()
            for output, total in enumerate(totals):
                with when(outputs_left > output):
                    y = arguments.y + (pixel + output) * arguments.y_stride
                    span.store(y, operation.finish(arguments, span, pixel + output, total.value))

    def slide(arguments: SlidingArguments, task: Value, scratch: Ref) -> None:
        pieces_per_line = ceil_div(arguments.width, arguments.piece_width)
        for piece in items_of_task(task, arguments.pieces_per_task, arguments.lines * pieces_per_line):
            line = piece // pieces_per_line
            first = piece % pieces_per_line * arguments.piece_width
            outputs = at_most(arguments.width - first, arguments.piece_width)
            columns = (round_up(outputs, OUTPUTS_AT_ONCE) - 1) * stride + reach
            indirection = IndirectionBuffer.at(pointer_at(scratch, "int64"), columns)
            locate_in_line(arguments.grid, line, first * stride, columns, indirection)
            for x in loop(0, outputs, OUTPUTS_AT_ONCE):
                pixel = line * arguments.width + first + x
                compute_neighbours(arguments, indirection.from_window(x * stride), pixel, outputs - x)

    return slide
