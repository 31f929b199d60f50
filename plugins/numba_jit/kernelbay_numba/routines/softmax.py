"""Softmax along any axis."""

from typing import Any

from kernelbay_numba.arguments import Rows
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.simd.bridge import inline, reader, step
from kernelbay_numba.simd.flow import Span, Variable, fold, loop, spans
from kernelbay_numba.simd.math import LOG2_E, exp2_nonpositive
from kernelbay_numba.simd.memory import Ref, first_lanes
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.simd.values import Value, at_least, at_most, constant

INFINITY = float("inf")


def row_peak(x: Ref, size: Value, lanes: int) -> Value:
    """The largest element. It may skip a NaN, which spoils the row's sum all the same."""
    return fold(size, constant(-INFINITY, Vector(x.kind.element, lanes)), lambda span: span.load(x), at_least)


def exponentiate_row(x: Ref, y: Ref, size: Value, peak: Value, lanes: int) -> Value:
    """Write e^(x - peak) to `y`, and give its sum."""

    def term(span: Span) -> Value:
        power = exp2_nonpositive((span.load(x) - peak) * LOG2_E)
        span.store(y, power)
        return power

    return fold(size, constant(0, Vector(x.kind.element, lanes)), term)


def along_rows(isa: InstructionSet, dtype: str) -> Any:
    read, lanes = reader(Rows, dtype), isa.lanes(dtype)

    @inline
    def softmax_row(x: Ref, y: Ref, size: Value) -> None:
        share = 1 / exponentiate_row(x, y, size, row_peak(x, size, lanes), lanes)
        for span in spans(size, lanes):
            span.store(y, span.load(y) * share)

    @step
    def softmax_rows(words: Any, task: int, _scratch: Any) -> int:
        p = read(words)
        for row in range(task * p.per_task, min((task + 1) * p.per_task, p.outer)):
            softmax_row(p.x + row * p.size, p.y + row * p.size, p.size)
        return 0

    return softmax_rows


def along_columns(isa: InstructionSet, dtype: str) -> Any:
    """Each lane is a column of its own, and a task is a number of such strips."""
    read, lanes = reader(Rows, dtype), isa.lanes(dtype)

    @inline
    def softmax_strip(x: Ref, y: Ref, size: Value, stride: Value, columns: Value) -> None:
        mask = first_lanes(at_most(columns, lanes), lanes)
        peak = Variable(constant(-INFINITY, Vector(scalar(dtype), lanes)))
        total = Variable(constant(0, Vector(scalar("float64"), lanes)))
        for at in loop(0, size * stride, stride):
            peak.value = at_least(peak.value, (x + at).load(lanes, mask))
        for at in loop(0, size * stride, stride):
            power = exp2_nonpositive(((x + at).load(lanes, mask) - peak.value) * LOG2_E)
            (y + at).store(power, mask)
            total.value += power
        share = (1 / total.value).to(dtype)
        for at in loop(0, size * stride, stride):
            (y + at).store((y + at).load(lanes, mask) * share, mask)

    @step
    def softmax_strips(words: Any, task: int, _scratch: Any) -> int:
        p = read(words)
        strips = (p.inner + lanes - 1) // lanes
        for strip in range(task * p.per_task, min((task + 1) * p.per_task, p.outer * strips)):
            column = strip % strips * lanes
            start = strip // strips * p.size * p.inner + column
            softmax_strip(p.x + start, p.y + start, p.size, p.inner, p.inner - column)
        return 0

    return softmax_strips
