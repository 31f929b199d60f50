"""The matrix product's outer loops. A task is an MC × NC block of C, which it completes KC at a time."""

from typing import Any

from kernelbay_numba.arguments import Product
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.walk import outer_offsets
from kernelbay_numba.simd.bridge import (
    address_of,
    call,
    caster,
    inline,
    offset_unless_null,
    reader,
)
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.types import scalar

batch_offsets = inline(lambda table, axes, index: outer_offsets(table, axes, index, 2))


def product(_isa: InstructionSet, dtype: str, width: int) -> Any:
    read, elements, itemsize = reader(Product, dtype), caster(dtype), scalar(dtype).bitwidth // 8

    @product_step
    def multiply_block(words: Any, task: int, scratch: Any) -> int:
        p = read(words)
        across, down = (p.n + p.nc - 1) // p.nc, (p.m + p.mc - 1) // p.mc
        batch, row, first = task // across // down, task // across % down * p.mc, task % across * p.nc
        rows, last = min(p.mc, p.m - row), min(first + p.nc, p.n)
        a_offset, b_offset = batch_offsets(p.table, p.batch_axes, batch)
        a, b, null = p.a + (a_offset + row * p.a_stride), p.b + b_offset, elements(0)
        for k in range(0, p.k, max(p.kc, 1)):  # a step that might be 0 would let `range` raise
            depth = min(p.kc, p.k - k)
            for column in range(first, last, width):
                columns = min(width, last - column)
                panel, stride = b + (k * p.b_stride + column * p.b_column_stride), p.b_stride
                if p.pack:
                    source_stride = p.b_stride if p.b_column_stride == 1 else p.b_column_stride
                    call(p.pack, panel, source_stride, scratch, depth, columns)
                    panel, stride = elements(scratch), width

                # The next panel is this task's, or the first of the task that this thread will take next.
                next_k, next_column = k, column + width
                if next_column >= last:
                    next_k, next_column = (k + p.kc, first) if k + depth < p.k else (0, last % p.n)
                ahead = address_of(b + (next_k * p.b_stride + next_column * p.b_column_stride))
                ahead_bytes = min(p.kc, p.k - next_k) * width * itemsize
                ahead_stride = p.b_stride * itemsize if p.b_column_stride == 1 else 0

                corner = (batch * p.m + row) * p.n + column
                c = p.c + corner
                bias = null if k else offset_unless_null(p.bias, column)
                addend = c if k else offset_unless_null(p.residual, corner)
                call(
                    p.multiply, a + k, p.a_stride, panel, stride, c, p.n, rows, columns, depth,
                    p.alpha, bias, addend, ahead, ahead_bytes, ahead_stride,
                )  # fmt: skip
                if p.activate and k + depth == p.k:
                    call(p.activate, c, p.n, rows, columns)
        return 0

    return multiply_block
