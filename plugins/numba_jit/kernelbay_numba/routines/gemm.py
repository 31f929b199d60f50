"""The matrix product's outer loops. A task is an MC × NC block of C, which it completes KC at a time."""

from math import inf
from typing import Any

from kernelbay_numba.arguments import Panel, Product
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.walk import outer_offsets
from kernelbay_numba.simd.bridge import call, call_with, emitted_step, offset_unless_null
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.flow import Variable, loop, when
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.values import Value, at_most, ceil_div, select


def multiply_part(p: Any, panel: Any, column: Value, corner: Value, first: Value, last: Value) -> None:
    """One part of a block's sums. The first brings in the bias and the residual, and the last activates."""
    ending = p.ending
    panel = panel._replace(
        bias=select(first, offset_unless_null(ending.bias, column), 0),
        addend=select(first, offset_unless_null(ending.residual, corner), panel.c),
        low=select(last, ending.low, -inf),
        high=select(last, ending.high, inf),
    )
    call_with(p.multiply, panel)
    with when(last & (p.activate != 0)):
        call(p.activate, panel.c, panel.c_stride, panel.rows, panel.columns, ending.slope)


def product(_isa: InstructionSet, dtype: str, width: int) -> Any:
    def multiply_block(p: Any, task: Value, scratch: Ref) -> None:
        across, down = ceil_div(p.n, p.nc), ceil_div(p.m, p.mc)
        batch, row, first = task // across // down, task // across % down * p.mc, task % across * p.nc
        rows, last = at_most(p.m - row, p.mc), at_most(first + p.nc, p.n)
        a_offset, b_offset = outer_offsets(p.table, p.batch_axes, batch, 2)
        a, b, by_rows = p.a + (a_offset + row * p.a_stride), p.b + b_offset, p.b_column_stride == 1
        for k in loop(0, p.k, p.kc):
            depth = at_most(p.k - k, p.kc)
            is_last = k + depth == p.k
            for column in loop(first, last, width):
                columns = at_most(last - column, width)
                weights, stride = (
                    Variable(b + (k * p.b_stride + column * p.b_column_stride)),
                    Variable(p.b_stride),
                )
                with when(p.pack != 0):
                    call(
                        p.pack,
                        weights.value,
                        select(by_rows, p.b_stride, p.b_column_stride),
                        scratch,
                        depth,
                        columns,
                    )
                    weights.value, stride.value = pointer_at(scratch, dtype), width

                # The next panel is this task's, or the first of the task that this thread will take next.
                goes_on = column + width < last
                next_k = select(goes_on, k, select(is_last, 0, k + p.kc))
                next_column = select(goes_on, column + width, select(is_last, last % p.n, first))
                corner = (batch * p.m + row) * p.n + column
                panel = Panel(
                    *(a + k, p.a_stride, weights.value, stride.value, p.c + corner, p.n),
                    *(rows, columns, depth, p.alpha),
                    ahead=(b + (next_k * p.b_stride + next_column * p.b_column_stride)).address,
                    ahead_bytes=at_most(p.k - next_k, p.kc) * (width * b.itemsize),
                    ahead_stride=select(by_rows, p.b_stride * b.itemsize, 0),
                )
                multiply_part(p, panel, column, corner, k == 0, is_last)

    return emitted_step(Product, dtype, multiply_block, product_step)
