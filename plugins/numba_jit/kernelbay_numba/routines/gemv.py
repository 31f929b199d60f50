"""Matrix-vector products, which run at the speed of memory and so read the matrix once, in order."""

from functools import partial
from typing import Any

from kernelbay_numba.arguments import VectorProduct
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.walk import outer_offsets
from kernelbay_numba.simd.bridge import emitted_step
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.flow import Variable, loop, spans
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.types import Vector
from kernelbay_numba.simd.values import Value, across, at_most, ceil_div, constant, fma

_STREAMS = 8  # rows read side by side: each is a stream of its own for the hardware's prefetcher


def _as_step(dtype: str, multiply: Any) -> Any:
    def multiply_part(p: Any, task: Value, _scratch: Ref) -> None:
        parts = ceil_div(p.outputs, p.outputs_per_task)
        batch, first = task // parts, task % parts * p.outputs_per_task
        x_offset, matrix_offset = outer_offsets(p.table, p.batch_axes, batch, 2)
        count = at_most(p.outputs - first, p.outputs_per_task)
        multiply(
            p.x + x_offset, p.matrix + matrix_offset, p.y + batch * p.outputs, first, count, p.depth, p.stride
        )

    return emitted_step(VectorProduct, dtype, multiply_part, product_step)


def weigh_rows(
    lanes: int, x: Ref, matrix: Ref, y: Ref, first: Any, count: Value, depth: Value, stride: Value
) -> None:
    """For a matrix that is contiguous along the outputs: y is a weighted sum of its rows."""
    matrix, y = matrix + first, y + first
    for span in spans(count, lanes):
        span.store(y, constant(0, Vector(y.kind.element, lanes)))
    grouped = depth - depth % _STREAMS
    for start, stop, group in ((0, grouped, _STREAMS), (grouped, depth, 1)):
        for k in loop(start, stop, group):
            terms = [(x[k + r].splat(lanes), matrix + (k + r) * stride) for r in range(group)]
            for span in spans(count, lanes):
                total = terms[0][0] * span.load(terms[0][1])
                for weight, row in terms[1:]:
                    total = fma(weight, span.load(row), total)
                span.store(y, span.load(y) + total)


def weighted_rows(isa: InstructionSet, dtype: str) -> Any:
    return _as_step(dtype, partial(weigh_rows, isa.lanes(dtype)))


def dot_rows(
    lanes: int, x: Ref, matrix: Ref, y: Ref, first: Any, count: Value, depth: Value, stride: Value
) -> None:
    """For a matrix that is contiguous along the depth: each output is a dot product."""
    zero, block_size = constant(0, Vector(y.kind.element, lanes)), 1024 * lanes
    grouped = first + (count - count % _STREAMS)
    for start, stop, group in ((first, grouped, _STREAMS), (grouped, first + count, 1)):
        for output in loop(start, stop, group):
            totals = [Variable(zero) for _ in range(group)]
            for block in loop(0, depth, block_size):  # sums start afresh, to bound their rounding error
                sums = [Variable(zero) for _ in range(group)]
                for span in spans(at_most(block + block_size, depth), lanes, block):
                    weights = span.load(x)
                    for r, part in enumerate(sums):
                        part.value = fma(weights, span.load(matrix + (output + r) * stride), part.value)
                for total, part in zip(totals, sums):
                    total.value += part.value
            for r, total in enumerate(totals):
                y[output + r] = across(total.value, Value.__add__)


def dot_products(isa: InstructionSet, dtype: str) -> Any:
    return _as_step(dtype, partial(dot_rows, isa.lanes(dtype)))
