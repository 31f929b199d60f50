"""Windows on each channel alone: depthwise convolution and pooling. See `arguments.Sliding`.

A vector is neighbouring channels of one pixel. The code is specialised on `reach` taps along x and on their
`step`, so that an input is loaded once for all the outputs of a block that use it. The grid's taps are the
others: with a `reach` of 1 they are all of them, which serves any window.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from kernelbay_numba.arguments import BLOCK, TABLE_SLACK, Sliding
from kernelbay_numba.expression import lowest
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.elementwise import ended
from kernelbay_numba.routines.windows import locate_in_line
from kernelbay_numba.simd.bridge import emitted_step
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.flow import Span, Variable, loop, spans, when
from kernelbay_numba.simd.memory import Ref, keep_order, pointer_at
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.simd.values import Value, at_most, ceil_div, constant, fma, maximum


def _slide(
    isa: InstructionSet,
    dtype: str,
    reach: int,
    stride: int,
    start: Callable[[Any, Span], Value],
    combiners: Callable[[Any, Span, Value], list[Callable[[Value, Value], Value]]],
    finish: Callable[[Any, Span, Value, Value], Value],
) -> Callable[[Any, Value, Ref], None]:
    """`combiners` gives, for a tap of the grid, a function of an input and a total for each tap along x."""

    def slide_block(p: Any, table: Ref, table_stride: Value, pixel: Value, count: Value) -> None:
        for span in spans(p.channels, isa.vector_bytes // p.y.itemsize):
            first = start(p, span)
            totals = [Variable(first) for _ in range(BLOCK)]
            for tap in loop(0, p.grid.tap_count):
                pixels, combine = table + tap * table_stride, combiners(p, span, tap)
                for column in range((BLOCK - 1) * stride + reach):
                    x = span.load(pointer_at(pixels[column], dtype))
                    for output, total in enumerate(totals):
                        if 0 <= column - output * stride < reach:
                            total.value = combine[column - output * stride](x, total.value)
                    keep_order()
            for output, total in enumerate(totals):
                with when(count > output):
                    span.store(
                        p.y + (pixel + output) * p.channels, finish(p, span, pixel + output, total.value)
                    )

    def slide(p: Any, task: Value, scratch: Ref) -> None:
        table, pieces = pointer_at(scratch, "int64"), ceil_div(p.width, p.piece_width)
        for item in loop(task * p.per_task, at_most((task + 1) * p.per_task, p.lines * pieces)):
            line, first = item // pieces, item % pieces * p.piece_width
            count = at_most(p.width - first, p.piece_width)
            columns = (ceil_div(count, BLOCK) * BLOCK - 1) * stride + reach
            locate_in_line(p.grid, line, first * stride, columns, table, columns + TABLE_SLACK)
            for x in loop(0, count, BLOCK):
                slide_block(
                    p, table + x * stride, columns + TABLE_SLACK, line * p.width + first + x, count - x
                )

    return slide


def depthwise(isa: InstructionSet, dtype: str, reach: int, stride: int, activation: str | None) -> Any:
    def combiners(p: Any, span: Span, tap: Value) -> list[Callable[[Value, Value], Value]]:
        return [partial(fma, span.load(p.weights + (tap * reach + x) * p.channels)) for x in range(reach)]

    def finish(p: Any, span: Span, pixel: Value, value: Value) -> Value:
        total = Variable(value)
        with when(p.ending.residual.address != 0):
            total.value += span.load(p.ending.residual + pixel * p.channels)
        return ended(p.ending, activation, total.value)

    body = _slide(isa, dtype, reach, stride, lambda p, span: span.load(p.ending.bias), combiners, finish)
    return emitted_step(Sliding, dtype, body, product_step)


def pool(isa: InstructionSet, dtype: str, reach: int, stride: int, averages: bool) -> Any:
    def start(p: Any, span: Span) -> Value:
        return constant(0 if averages else lowest(dtype), Vector(scalar(dtype), span.lanes))

    def finish(p: Any, span: Span, pixel: Value, total: Value) -> Any:
        if not averages:
            return total
        return total * p.weights[pixel % (p.grid.count_z * p.grid.count_y * p.width)]

    combiners = [operator.add if averages else maximum] * reach
    return emitted_step(
        Sliding, dtype, _slide(isa, dtype, reach, stride, start, lambda *_: combiners, finish)
    )
