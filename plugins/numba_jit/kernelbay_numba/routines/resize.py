"""Resize along one axis."""

from collections.abc import Callable

from kernelbay_numba.kernels.resize import ResizeArguments, StretchArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    emitted_step,
    filled,
    first_lanes,
    fma,
    items_of_task,
    loop,
    pointer_at,
    spans,
    when,
)
from kernelbay_numba.simd.values import permuted_lanes
from kernelbay_numba.toolkit import InstructionSet


def blend(isa: InstructionSet, dtype: str) -> Routine:
    def blended(arguments: ResizeArguments, x: Ref, output: Value, load: Callable[[Ref], Value]) -> Value:
        """The weighted sum of what `load` reads from the rows of `x` under this output's taps."""
        indices = arguments.indices + output * arguments.taps
        weights = arguments.weights + output * arguments.taps
        total: Variable[Value] = Variable(load(x + indices[0] * arguments.inner) * weights[0])
        for tap in loop(1, arguments.taps):
            total.value = fma(load(x + indices[tap] * arguments.inner), weights[tap], total.value)
        return total.value

    def blend_rows(arguments: ResizeArguments, task: Value, _scratch: Ref) -> None:
        inner, outputs = arguments.inner, arguments.outputs
        runs = inner // arguments.run
        # These two follow the rows along, which saves a division for each.
        first = task * arguments.rows_per_task
        x = Variable(arguments.x + first // outputs * arguments.size * inner)
        output = Variable(first % outputs)
        for row in items_of_task(task, arguments.rows_per_task, arguments.outer * outputs):
            with when(inner == 1):
                arguments.y[row] = blended(arguments, x.value, output.value, lambda place: place[0])
            with when(inner > 1):
                for run in loop(0, runs):
                    source = x.value + run * arguments.run
                    y = arguments.y + (row * runs + run) * arguments.run_stride
                    for span in spans(arguments.run, isa.lanes(dtype)):
                        span.store(y, blended(arguments, source, output.value, span.load))
            output.value += 1
            with when(output.value == outputs):
                x.value += arguments.size * inner
                output.value = 0

    return emitted_step(ResizeArguments, dtype, blend_rows)


def stretch(isa: InstructionSet, dtype: str) -> Routine:
    lanes = isa.lanes(dtype)

    def stretch_rows(arguments: StretchArguments, task: Value, _scratch: Ref) -> None:
        offsets = pointer_at(arguments.offsets, "int32")
        for row in items_of_task(task, arguments.rows_per_task, arguments.rows):
            x = arguments.x + row * arguments.size
            for span in spans(arguments.outputs, lanes):
                first = span.start // lanes * arguments.taps
                # Unlike zero, negative zero changes the sign of nothing that is added to it.
                total = Variable(filled(-0.0, dtype, lanes))
                for entry in loop(first, first + arguments.taps):
                    start = arguments.starts[entry]
                    inputs = (x + start).load(lanes, first_lanes(arguments.size - start, lanes))
                    chosen = permuted_lanes(inputs, (offsets + entry * lanes).load(lanes))
                    total.value = fma(chosen, (arguments.weights + entry * lanes).load(lanes), total.value)
                span.store(arguments.y + row * arguments.outputs, total.value)

    return emitted_step(StretchArguments, dtype, stretch_rows)
