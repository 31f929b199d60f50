"""Exact products of bytes, and the range that dynamic quantisation needs.

A task gathers its pixels' windows into rows of words, multiplies them by each panel, and converts the sums.
"""

from typing import Any

from kernelbay_numba.arguments import TABLE_SLACK, Extremes, IntegerProduct, Panel
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.windows import locate
from kernelbay_numba.simd.bridge import call, call_with, emitted_step
from kernelbay_numba.simd.flow import Span, Variable, fold, loop, spans, when
from kernelbay_numba.simd.integers import add_small_quads, quantized
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.simd.values import (
    Value,
    any_lane,
    at_least,
    at_most,
    ceil_div,
    constant,
    maximum,
    minimum,
    select,
)
from kernelbay_numba.variants import Integers

_EVEN = 0x00FF00FF


def multiply(isa: InstructionSet, width: int, variant: Integers) -> Any:
    lanes, per_word = isa.lanes("int32"), variant.per_word
    element = "int16" if per_word == 2 else "uint8"
    runs = (isa.vector_bytes * per_word // 4, 16, 4, 1)

    def as_operand(x: Value, zero: Value) -> Any:
        if per_word == 2:
            return x.to(element) - zero
        return x.to(element) ^ 0x80 if variant.image == "int8" else x

    def gather(p: Any, table: Ref, stride: Value, rows: Value, start: Value, a: Ref, zero: Value) -> None:
        """Bytes have no masked loads, so the last vector of a run overlaps the one before it."""
        row_size = ceil_div(p.grid.tap_count * p.depth, per_word) * per_word
        for longer, run in zip((2**62, *runs), runs):
            with when((p.depth >= run) & (p.depth < longer)):
                for row in loop(0, rows):
                    for tap in loop(0, p.grid.tap_count):
                        pixel, target = table[tap * stride + row], a + (row * row_size + tap * p.depth)
                        for offset in loop(0, p.depth, run):
                            at, x = at_most(offset, p.depth - run), Variable(zero.splat(run))
                            with when(pixel != 0):
                                x.value = (pointer_at(pixel, variant.image) + (start + at)).load(run)
                            (target + at).store(as_operand(x.value, zero))

    def split(a: Ref, count: Value, words: Value, parts: Ref) -> Any:
        """Move the odd bytes of each unsafe word to `parts`, as (row, k, word). Gives the entries' end."""

        def is_unsafe(word: Value) -> Any:
            return ((word & _EVEN) + (word >> 8 & _EVEN) + 0x7EFF7EFF) & -0x7FFF8000 != 0  # a sum over 256

        end = Variable(0)
        for span in spans(count, lanes):
            with when(any_lane(is_unsafe(span.load(a)))):
                for at in loop(span.start, at_most(span.start + lanes, count)):
                    with when(is_unsafe(a[at])):
                        for n, value in enumerate((at // words, at % words, a[at] & ~_EVEN)):
                            parts[end.value + n] = value
                        a[at], end.value = a[at] & _EVEN, end.value + 3
        return end.value

    def add_parts(parts: Ref, end: Value, b: Ref, sums: Ref) -> None:
        for at in loop(0, end, 3):
            for column in range(0, width, lanes):
                total = sums + (parts[at] * width + column)
                weights = (b + (parts[at + 1] * width + column)).load(lanes)
                total.store(add_small_quads(parts[at + 2].splat(lanes), weights, total.load(lanes)))

    def convert(
        p: Any, sums: Ref, span: Span, column: Value, corner: Value, rows: Value, zero: Value
    ) -> None:
        """One vector's columns of all the rows."""
        offset, stride = Variable(span.load(p.whole_bias + column)), p.groups * p.filters
        if per_word == 4:
            offset.value -= span.load(p.b_sums + column) * as_operand(zero, zero)
        factors = pointer_at(p.factor, "float32")
        if variant.result != "int32":
            factor = Variable(factors[0].splat(lanes))
            with when(p.factor_stride != 0):
                factor.value = span.load(factors + column)
        if variant.result == "float32":
            bias = span.load(pointer_at(p.ending.bias, "float32") + column)
        elif variant.result != "int32":
            y_zero = pointer_at(p.y_zero, variant.result)[0].splat(lanes)
        for row in loop(0, rows):
            total = (sums + (row * width + span.start)).load(lanes) + offset.value
            if variant.result == "float32":
                value = Variable(total.to("float32") * factor.value + bias)
                with when(p.ending.residual.address != 0):
                    value.value += span.load(
                        pointer_at(p.ending.residual, "float32") + (corner + row * stride)
                    )
                total = at_least(value.value, p.ending.low)
            elif variant.result != "int32":
                total = quantized(total.to("float32") * factor.value, y_zero)
            span.store(pointer_at(p.y, variant.result) + (corner + row * stride), total)

    def multiply_block(p: Any, task: Value, scratch: Ref) -> None:
        per_group, words = ceil_div(p.filters, width), ceil_div(p.grid.tap_count * p.depth, per_word)
        across = ceil_div(p.groups * per_group, p.panels_per_task)
        pixel, first = task // across * p.pixels_per_task, task % across * p.panels_per_task
        rows, zero = at_most(p.pixels - pixel, p.pixels_per_task), pointer_at(p.zero, variant.image)[0]
        table, stride = pointer_at(scratch, "int64"), rows + TABLE_SLACK
        sums = pointer_at(table + ceil_div(p.grid.tap_count * stride, 8) * 8, "int32")
        a = sums + rows * width
        parts, parts_end = a + rows * words, Variable(0)
        locate(p.grid, pixel, rows, table, stride)
        for number in loop(first, at_most(first + p.panels_per_task, p.groups * per_group)):
            group, index = number // per_group, number % per_group
            with when((number == first) | (index == 0)):
                gather(p, table, stride, rows, group * p.depth, pointer_at(a, element), zero)
                if variant.words == "split quads":
                    parts_end.value = split(a, rows * words, words, parts)
            column, columns = group * p.filters + index * width, at_most(p.filters - index * width, width)
            for k in loop(0, words, p.words_per_block):
                b, depth = p.b + (number * words + k) * width, at_most(words - k, p.words_per_block)
                panel = Panel(
                    *(a + k, words, b, width, sums, width, rows, ceil_div(columns, lanes) * lanes, depth),
                    addend=select(k != 0, sums, 0),
                    ahead=(b + depth * width).address,
                    ahead_bytes=p.words_per_block * (4 * width),
                )
                call_with(p.multiply, panel)
            if variant.words == "split quads":
                add_parts(parts, parts_end.value, p.b + number * words * width, sums)
            corner = pixel * p.groups * p.filters + column
            for span in spans(columns, lanes):
                convert(p, sums, span, column, corner, rows, zero)
            with when(p.activate != 0):
                block = pointer_at(p.y, "float32") + corner
                call(p.activate, block, p.groups * p.filters, rows, columns, p.ending.slope)

    return emitted_step(IntegerProduct, "int32", multiply_block)


def extremes(isa: InstructionSet) -> Any:
    zero = constant(0, Vector(scalar("float32"), isa.lanes("float32")))

    def find(p: Any, task: Value, _scratch: Ref) -> None:
        x, count = p.x + task * p.per_task, at_most(p.size - task * p.per_task, p.per_task)
        for side, combine in enumerate((minimum, maximum)):
            p.found[2 * task + side] = fold(count, zero, lambda span: span.load(x), combine)

    return emitted_step(Extremes, "float32", find)


def parameters(_isa: InstructionSet) -> Any:
    """From the extremes, the scale and the zero point."""

    def derive(p: Any, _task: Value, _scratch: Ref) -> None:
        low, high = Variable(p.found[0]), Variable(p.found[1])
        for task in loop(1, ceil_div(p.size, p.per_task)):
            low.value, high.value = (
                minimum(low.value, p.found[2 * task]),
                maximum(high.value, p.found[2 * task + 1]),
            )
        spread = (high.value - low.value) / 255
        p.scale[0] = scale = select(spread == 0, 1, spread)
        steps = -low.value / scale
        pointer_at(p.zero, "uint8")[0] = quantized(
            select(steps == steps, steps, 0), constant(0, scalar("uint8"))
        )

    return emitted_step(Extremes, "float32", derive)
