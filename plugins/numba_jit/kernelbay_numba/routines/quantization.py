"""Dynamic quantisation, of a whole tensor or of each row."""

import operator
from collections.abc import Callable
from functools import partial

from kernelbay_numba.kernels.quantization import DynamicRangeArguments, RowArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    across,
    at_least,
    at_most,
    ceil_div,
    constant,
    emitted_step,
    filled,
    is_nan,
    items_of_task,
    loop,
    maximum,
    minimum,
    pointer_at,
    select,
    spans,
)
from kernelbay_numba.simd.integers import quantized
from kernelbay_numba.simd.narrowing import ROUNDER
from kernelbay_numba.simd.types import scalar
from kernelbay_numba.toolkit import InstructionSet

_VECTORS_AT_ONCE = 2
# QuantizeRows gives no smaller scale than the least normal float32, whose reciprocal is still finite.
_SMALLEST_SCALE = 2.0**-126


def _range_of(count: Value, lanes: int, load: Callable[[Span], Value]) -> tuple[Value, Value]:
    """The least and the greatest of 0 and some elements, or NaN for both if there is one among them."""
    zeros = filled(0, "float32", lanes)
    low = Variable(zeros)
    high = Variable(zeros)
    nans = Variable(zeros)  # Noting these apart keeps the other two to one instruction each.
    for span in spans(count, lanes):
        vector = load(span)
        low.value = at_most(low.value, vector)
        high.value = at_least(high.value, vector)
        nans.value = select(is_nan(vector), vector, nans.value)
    zero_or_nan = across(nans.value, operator.add)
    return across(low.value, at_most) + zero_or_nan, across(high.value, at_least) + zero_or_nan


def extremes(isa: InstructionSet) -> Routine:
    """Each task finds the range of its elements, widened to include 0 as ONNX asks."""
    lanes = _VECTORS_AT_ONCE * isa.lanes("float32")

    def find(arguments: DynamicRangeArguments, task: Value, _scratch: Ref) -> None:
        first = task * arguments.elements_per_task
        count = at_most(arguments.size - first, arguments.elements_per_task)
        low, high = _range_of(count, lanes, lambda span: span.load(arguments.x + first))
        arguments.extremes[2 * task] = low
        arguments.extremes[2 * task + 1] = high

    return emitted_step(DynamicRangeArguments, "float32", find)


def parameters(_isa: InstructionSet) -> Routine:
    """One task derives the scale and the zero point from those ranges."""

    def derive(arguments: DynamicRangeArguments, _task: Value, _scratch: Ref) -> None:
        low = Variable(arguments.extremes[0])
        high = Variable(arguments.extremes[1])
        for task in loop(1, ceil_div(arguments.size, arguments.elements_per_task)):
            low.value = minimum(low.value, arguments.extremes[2 * task])
            high.value = maximum(high.value, arguments.extremes[2 * task + 1])
        spacing = (high.value - low.value) / 255
        scale = select(spacing == 0, 1, spacing)
        arguments.scale[0] = scale
        zero = -low.value / scale
        no_offset = constant(0, scalar("uint8"))
        pointer_at(arguments.zero, "uint8")[0] = quantized(select(is_nan(zero), 0, zero), no_offset)

    return emitted_step(DynamicRangeArguments, "float32", derive)


def rows(isa: InstructionSet) -> Routine:
    """QuantizeRows. A task finds all its rows' ranges first, so that their divisions can overlap."""
    lanes = _VECTORS_AT_ONCE * isa.lanes("float32")

    def quantize(arguments: RowArguments, task: Value, _scratch: Ref) -> None:
        zeros = pointer_at(arguments.zeros, "uint8")

        def smoothed(row: Value, span: Span) -> Value:
            x = span.load(arguments.x + row * arguments.size)
            return (x - span.load(arguments.offset)) * span.load(arguments.factor)

        for row in items_of_task(task, arguments.rows_per_task, arguments.rows):
            low, high = _range_of(arguments.size, lanes, partial(smoothed, row))
            scale = at_least((high - low) / 255, _SMALLEST_SCALE)
            zero = -low * (1 / scale)
            arguments.scales[row] = scale
            zeros[row] = quantized(select(is_nan(zero), 0, zero), constant(0, scalar("uint8")))
        for row in items_of_task(task, arguments.rows_per_task, arguments.rows):
            inverse = 1 / arguments.scales[row]
            zero = zeros[row].to("float32")
            levels = pointer_at(arguments.levels, "uint8") + row * arguments.size
            for span in spans(arguments.size, lanes):
                # A row whose scale is not finite has the zero point 0, to which this also takes a NaN.
                steps = at_most(at_least(-zero, smoothed(row, span) * inverse), 255 - zero)
                span.store(levels, (steps + ROUNDER).bits_as("int32") + zeros[row].to("int32"))

    return emitted_step(RowArguments, "float32", quantize)
