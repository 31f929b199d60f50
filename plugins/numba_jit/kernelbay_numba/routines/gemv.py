"""Matrix-vector products, which run at the speed of memory and so read the matrix once, in order."""

from typing import Any

from kernelbay_numba.arguments import VectorProduct
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.walk import outer_offsets
from kernelbay_numba.simd.bridge import inline, reader
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.flow import Variable, loop, spans
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.types import Vector
from kernelbay_numba.simd.values import Value, across, at_most, constant, fma

_STREAMS = 8  # rows read side by side: each is a stream of its own for the hardware's prefetcher

batch_offsets = inline(lambda table, axes, index: outer_offsets(table, axes, index, 2))


def _as_step(dtype: str, multiply: Any) -> Any:
    read = reader(VectorProduct, dtype)

    @product_step
    def multiply_part(words: Any, task: int, _scratch: Any) -> int:
        p = read(words)
        parts = (p.outputs + p.outputs_per_task - 1) // p.outputs_per_task
        batch, first = task // parts, task % parts * p.outputs_per_task
        x_offset, matrix_offset = batch_offsets(p.table, p.batch_axes, batch)
        count = min(p.outputs_per_task, p.outputs - first)
        multiply(
            p.x + x_offset, p.matrix + matrix_offset, p.y + batch * p.outputs, first, count, p.depth, p.stride
        )
        return 0

    return multiply_part


def weighted_rows(isa: InstructionSet, dtype: str) -> Any:
    """For a matrix that is contiguous along the outputs: y is a weighted sum of its rows."""
    lanes = isa.lanes(dtype)

    @inline
    def multiply(
        x: Ref, matrix: Ref, y: Ref, first: Value, count: Value, depth: Value, stride: Value
    ) -> None:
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

    return _as_step(dtype, multiply)


def dot_products(isa: InstructionSet, dtype: str) -> Any:
    """For a matrix that is contiguous along the depth: each output is a dot product."""
    lanes = isa.lanes(dtype)

    @inline
    def multiply(
        x: Ref, matrix: Ref, y: Ref, first: Value, count: Value, depth: Value, stride: Value
    ) -> None:
        zero, block_size = constant(0, Vector(y.kind.element, lanes)), 1024 * lanes
        grouped = first + (count - count % _STREAMS)
        for start, stop, group in ((first, grouped, _STREAMS), (grouped, first + count, 1)):
            for output in loop(start, stop, group):
                totals = [Variable(zero) for _ in range(group)]
                for block in loop(0, depth, block_size):  # sums start afresh, to bound their rounding error
                    sums = [Variable(zero) for _ in range(group)]
                    for span in spans(at_most(block + block_size, depth), lanes, block):
                        weights = span.load(x)
                        for r, partial in enumerate(sums):
                            partial.value = fma(
                                weights, span.load(matrix + (output + r) * stride), partial.value
                            )
                    for total, partial in zip(totals, sums):
                        total.value += partial.value
                for r, total in enumerate(totals):
                    y[output + r] = across(total.value, Value.__add__)

    return _as_step(dtype, multiply)
