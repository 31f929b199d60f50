"""Softmax along any axis."""

from math import inf

from kernelbay_numba.kernels.softmax import SoftmaxArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_least,
    at_most,
    ceil_div,
    constant,
    emitted_step,
    filled,
    first_lanes,
    fold,
    items_of_task,
    loop,
    spans,
)
from kernelbay_numba.simd.math import LOG2_E, exp2_nonpositive
from kernelbay_numba.simd.types import Vector
from kernelbay_numba.toolkit import InstructionSet


def exponentiate_row(x: Ref, y: Ref, size: Value, peak: Value, lanes: int) -> Value:
    """Write e^(x - peak) to `y`, and give its sum."""

    def term(span: Span) -> Value:
        power = exp2_nonpositive((span.load(x) - peak) * LOG2_E)
        span.store(y, power)
        return power

    return fold(size, constant(0, Vector(x.kind.element, lanes)), term)


def along_rows(isa: InstructionSet, dtype: str) -> Routine:
    """For the innermost axis."""
    lanes = isa.lanes(dtype)

    def softmax_row(x: Ref, y: Ref, size: Value) -> None:
        # The peak may skip a NaN, which spoils the row's sum all the same.
        peak = fold(size, filled(-inf, dtype, lanes), lambda span: span.load(x), at_least)
        share = 1 / exponentiate_row(x, y, size, peak, lanes)
        for span in spans(size, lanes):
            span.store(y, span.load(y) * share)

    def softmax_rows(arguments: SoftmaxArguments, task: Value, _scratch: Ref) -> None:
        size = arguments.size
        for row in items_of_task(task, arguments.items_per_task, arguments.outer):
            softmax_row(arguments.x + row * size, arguments.y + row * size, size)

    return emitted_step(SoftmaxArguments, dtype, softmax_rows)


def along_columns(isa: InstructionSet, dtype: str) -> Routine:
    """For any other axis. Each lane is a column of its own, and a vector's width of them is a strip."""
    lanes = isa.lanes(dtype)

    def softmax_strip(x: Ref, y: Ref, size: Value, stride: Value, columns: Value) -> None:
        mask = first_lanes(at_most(columns, lanes), lanes)
        peak = Variable(filled(-inf, dtype, lanes))
        total = Variable(filled(0, "float64", lanes))
        for offset in loop(0, size * stride, stride):
            peak.value = at_least(peak.value, (x + offset).load(lanes, mask))
        for offset in loop(0, size * stride, stride):
            power = exp2_nonpositive(((x + offset).load(lanes, mask) - peak.value) * LOG2_E)
            (y + offset).store(power, mask)
            total.value += power
        share = (1 / total.value).to(dtype)
        for offset in loop(0, size * stride, stride):
            (y + offset).store((y + offset).load(lanes, mask) * share, mask)

    def softmax_strips(arguments: SoftmaxArguments, task: Value, _scratch: Ref) -> None:
        size, inner = arguments.size, arguments.inner
        strips = ceil_div(inner, lanes)
        for strip in items_of_task(task, arguments.items_per_task, arguments.outer * strips):
            column = strip % strips * lanes
            start = strip // strips * size * inner + column
            softmax_strip(
                arguments.x + start, arguments.y + start, size, stride=inner, columns=inner - column
            )

    return emitted_step(SoftmaxArguments, dtype, softmax_strips)
