"""The matrix product's outer loops. A task is an MC × NC block of C, which it completes KC at a time."""

from math import inf
from typing import Any

from kernelbay_numba.arguments import Panel, Product
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.elementwise import ended
from kernelbay_numba.routines.walk import outer_offsets
from kernelbay_numba.routines.weights import address_in, row_times_panels, unpack
from kernelbay_numba.simd.bridge import call, call_with, emitted_step, offset_unless_null
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.flow import Variable, loop, spans, when
from kernelbay_numba.simd.memory import Ref, pointer_at, stack
from kernelbay_numba.simd.values import Value, at_most, ceil_div, select
from kernelbay_numba.storage import Storage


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


def product(isa: InstructionSet, dtype: str, width: int, storage: Storage) -> Any:
    def multiply_block(p: Any, task: Value, scratch: Ref) -> None:
        room = pointer_at(scratch, dtype)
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
                source = address_in(storage, b, k * p.b_stride + column * p.b_column_stride)
                weights, stride = Variable(pointer_at(source, dtype)), Variable(p.b_stride)
                if storage.is_narrow:
                    unpack(storage, source, depth, room, width, isa.lanes(dtype))
                    weights.value = room
                with when(p.pack != 0):
                    call(p.pack, source, select(by_rows, p.b_stride, p.b_column_stride), room, depth, columns)
                    weights.value, stride.value = room, width

                # The next panel is this task's, or the first of the task that this thread will take next.
                goes_on = column + width < last
                next_k = select(goes_on, k, select(is_last, 0, k + p.kc))
                next_column = select(goes_on, column + width, select(is_last, last % p.n, first))
                corner = (batch * p.m + row) * p.n + column
                panel = Panel(
                    *(a + k, p.a_stride, weights.value, stride.value, p.c + corner, p.n),
                    *(rows, columns, depth, p.alpha),
                    ahead=address_in(storage, b, next_k * p.b_stride + next_column * p.b_column_stride),
                    ahead_bytes=at_most(p.k - next_k, p.kc) * (width * storage.bytes_per_128) >> 7,
                    ahead_stride=select(by_rows, p.b_stride * b.itemsize, 0),
                )
                multiply_part(p, panel, column, corner, k == 0, is_last)

    return emitted_step(Product, dtype, multiply_block, product_step)


def single_row(isa: InstructionSet, dtype: str, width: int, storage: Storage, group: int) -> Any:
    """One row of A, at the speed of memory: `group` packed panels are read side by side."""
    lanes = isa.lanes(dtype)

    def multiply_row(p: Any, task: Value, _scratch: Ref) -> None:
        sums, first = stack(dtype, group * width), task * p.nc
        last = at_most(first + p.nc, p.n)
        for column in loop(first, last, group * width):
            starts = (at_most(column + n * width, (last - 1) // width * width) for n in range(group))
            panels = [address_in(storage, p.b, start * p.b_column_stride) for start in starts]
            row_times_panels(storage, p.a, panels, p.k, sums, width, lanes, streams=True)
            for span in spans(at_most(last - column, group * width), lanes):
                total = Variable(span.load(sums) * p.alpha)
                for term in (p.ending.bias, p.ending.residual):
                    with when(term.address != 0):
                        total.value += span.load(term + column)
                span.store(p.c + column, ended(p.ending, None, total.value))
        with when(p.activate != 0):
            call(p.activate, p.c + first, 0, 1, last - first, p.ending.slope)

    return emitted_step(Product, dtype, multiply_row, product_step)
