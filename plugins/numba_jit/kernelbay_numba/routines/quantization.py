"""The scale and the zero point of dynamic quantisation."""

import operator

from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.quantization import DynamicRangeArguments
from kernelbay_numba.simd.bridge import Routine, emitted_step
from kernelbay_numba.simd.flow import Variable, loop, spans
from kernelbay_numba.simd.integers import quantized
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.types import scalar
from kernelbay_numba.simd.values import (
    Value,
    across,
    at_least,
    at_most,
    ceil_div,
    constant,
    filled,
    is_nan,
    maximum,
    minimum,
    select,
)

_VECTORS_AT_ONCE = 2


def extremes(isa: InstructionSet) -> Routine:
    """Each task finds the range of its elements, widened to include 0 as ONNX asks."""
    lanes = _VECTORS_AT_ONCE * isa.lanes("float32")
    zeros = filled(0, "float32", lanes)

    def find(arguments: DynamicRangeArguments, task: Value, _scratch: Ref) -> None:
        first = task * arguments.elements_per_task
        x = arguments.x + first
        count = at_most(arguments.size - first, arguments.elements_per_task)
        low = Variable(zeros)
        high = Variable(zeros)
        nans = Variable(zeros)  # Noting these apart keeps the other two to one instruction each.
        for span in spans(count, lanes):
            vector = span.load(x)
            low.value = at_most(low.value, vector)
            high.value = at_least(high.value, vector)
            nans.value = select(is_nan(vector), vector, nans.value)
        zero_or_nan = across(nans.value, operator.add)
        arguments.extremes[2 * task] = across(low.value, at_most) + zero_or_nan
        arguments.extremes[2 * task + 1] = across(high.value, at_least) + zero_or_nan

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
