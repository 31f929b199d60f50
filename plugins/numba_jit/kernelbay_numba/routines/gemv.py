"""Matrix-vector products, which run at the speed of memory and so read the matrix once, in order."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from kernelbay_numba.routines.walk import outer_offsets
from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Value,
    Variable,
    across,
    at_most,
    ceil_div,
    constant,
    emitted_step,
    fma,
    in_groups,
    loop,
    spans,
)
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.types import Vector
from kernelbay_numba.steps.gemv import GemvArguments
from kernelbay_numba.toolkit import InstructionSet

# So many rows are read side by side. Each is a stream of its own for the hardware's prefetcher.
_STREAMS = 8
# After so many vectors a sum starts afresh, which bounds its rounding error.
_VECTORS_PER_PARTIAL_SUM = 1024


class VectorProduct(NamedTuple):
    """y = matrix · x, for so many `outputs` from `first` on."""

    x: Ref
    matrix: Ref
    y: Ref
    outputs: Value
    depth: Value
    stride: Value
    """The matrix's stride along the axis that is not contiguous."""
    first: Numeric = 0


def weigh_rows(product: VectorProduct, lanes: int) -> None:
    """For a matrix that is contiguous along the outputs: y is a weighted sum of its rows."""
    matrix = product.matrix + product.first
    y = product.y + product.first
    for span in spans(product.outputs, lanes):
        span.store(y, constant(0, Vector(y.kind.element, lanes)))
    for k, group in in_groups(0, product.depth, _STREAMS):
        terms = [
            (product.x[k + stream].splat(lanes), matrix + (k + stream) * product.stride)
            for stream in range(group)
        ]
        for span in spans(product.outputs, lanes):
            weight, row = terms[0]
            total = weight * span.load(row)
            for weight, row in terms[1:]:
                total = fma(weight, span.load(row), total)
            span.store(y, span.load(y) + total)


def dot_rows(product: VectorProduct, lanes: int) -> None:
    """For a matrix that is contiguous along the depth: each output is a dot product."""
    zero = constant(0, Vector(product.y.kind.element, lanes))
    block_size = _VECTORS_PER_PARTIAL_SUM * lanes
    for output, group in in_groups(product.first, product.outputs, _STREAMS):
        totals = [Variable(zero) for _ in range(group)]
        for block in loop(0, product.depth, block_size):
            partial_sums = [Variable(zero) for _ in range(group)]
            for span in spans(at_most(block + block_size, product.depth), lanes, start=block):
                weights = span.load(product.x)
                for stream, partial in enumerate(partial_sums):
                    row = product.matrix + (output + stream) * product.stride
                    partial.value = fma(weights, span.load(row), partial.value)
            for total, partial in zip(totals, partial_sums):
                total.value += partial.value
        for stream, total in enumerate(totals):
            product.y[output + stream] = across(total.value, operator.add)


def weighted_rows(isa: InstructionSet, dtype: str) -> Routine:
    return _as_step(isa, dtype, weigh_rows)


def dot_products(isa: InstructionSet, dtype: str) -> Routine:
    return _as_step(isa, dtype, dot_rows)


def _as_step(isa: InstructionSet, dtype: str, multiply: Callable[[VectorProduct, int], None]) -> Routine:
    def multiply_part(arguments: GemvArguments, task: Value, _scratch: Ref) -> None:
        parts = ceil_div(arguments.outputs, arguments.outputs_per_task)
        batch = task // parts
        first = task % parts * arguments.outputs_per_task
        x_offset, matrix_offset = outer_offsets(arguments.table, arguments.batch_axes, batch, operands=2)
        product = VectorProduct(
            outputs=at_most(arguments.outputs - first, arguments.outputs_per_task),
            first=first,
            x=arguments.x + x_offset,
            matrix=arguments.matrix + matrix_offset,
            y=arguments.y + batch * arguments.outputs,
            depth=arguments.depth,
            stride=arguments.stride,
        )
        multiply(product, isa.lanes(dtype))

    return emitted_step(GemvArguments, dtype, multiply_part, product_step)
