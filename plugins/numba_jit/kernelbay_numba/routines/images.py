"""Resize along one axis, and local response normalisation."""

from typing import Any

from kernelbay_numba.arguments import Blend, Response
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.simd.bridge import emitted_step
from kernelbay_numba.simd.flow import Variable, loop, spans, when
from kernelbay_numba.simd.math import exp, log
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.values import Value, at_most, fma, sqrt


def blend(isa: InstructionSet, dtype: str) -> Any:
    """A task is a number of (outer, i) pairs."""

    def blend_rows(p: Any, task: Value, _scratch: Ref) -> None:
        first = task * p.per_task
        x, position = Variable(p.x + first // p.outputs * p.size * p.inner), Variable(first % p.outputs)
        for item in loop(first, at_most(first + p.per_task, p.outer * p.outputs)):
            indices, weights = p.indices + position.value * p.taps, p.weights + position.value * p.taps

            def blended(load: Any, indices: Ref = indices, weights: Ref = weights) -> Any:
                total = Variable(load(x.value + indices[0] * p.inner) * weights[0])
                for tap in loop(1, p.taps):
                    total.value = fma(load(x.value + indices[tap] * p.inner), weights[tap], total.value)
                return total.value

            with when(p.inner == 1):
                p.y[item] = blended(lambda place: place[0])
            with when(p.inner > 1):
                for span in spans(p.inner, isa.lanes(dtype)):
                    span.store(p.y + item * p.inner, blended(span.load))
            position.value += 1
            with when(position.value == p.outputs):
                x.value, position.value = x.value + p.size * p.inner, 0

    return emitted_step(Blend, dtype, blend_rows)


def local_response(isa: InstructionSet, dtype: str, three_quarters: bool) -> Any:
    """The usual power, -3/4, needs only square roots."""
    lanes = isa.lanes(dtype)

    def normalize_rows(p: Any, task: Value, scratch: Ref) -> None:
        squares = pointer_at(scratch, dtype)
        for at in loop(0, p.size + p.window + lanes):
            squares[at] = 0
        for row in loop(task * p.per_task, at_most((task + 1) * p.per_task, p.rows)):
            x = p.x + row * p.size
            for span in spans(p.size, lanes):
                (squares + ((p.window - 1) // 2 + span.start)).store(span.load(x) * span.load(x))
            for span in spans(p.size, lanes):
                total = Variable((squares + span.start).load(lanes))
                for neighbour in loop(1, p.window):
                    total.value += (squares + (span.start + neighbour)).load(lanes)
                base = fma(total.value, p.scale, p.bias)
                divisor = sqrt(base) * sqrt(sqrt(base)) if three_quarters else exp(log(base) * p.power)
                span.store(p.y + row * p.size, span.load(x) / divisor)

    return emitted_step(Response, dtype, normalize_rows)
