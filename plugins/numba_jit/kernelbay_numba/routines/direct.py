"""Direct convolution. The micro-kernel reads the image through a table of addresses, so nothing is copied."""

from typing import Any

from kernelbay_numba.arguments import TABLE_SLACK, Direct, Panel
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.gemm import multiply_part
from kernelbay_numba.routines.weights import address_in, unpack
from kernelbay_numba.routines.windows import locate
from kernelbay_numba.simd.bridge import emitted_step
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.flow import loop
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.values import Value, at_most, ceil_div
from kernelbay_numba.storage import Storage


def convolve(isa: InstructionSet, dtype: str, width: int, storage: Storage) -> Any:
    def convolve_block(p: Any, task: Value, scratch: Ref) -> None:
        per_group, taps = ceil_div(p.filters, width), p.grid.tap_count
        across = ceil_div(p.groups * per_group, p.panels_per_task)
        pixel, first = task // across * p.pixels_per_task, task % across * p.panels_per_task
        rows = at_most(p.pixels - pixel, p.pixels_per_task)
        room, block = pointer_at(scratch, dtype), p.taps_per_block * p.depth_per_block * width
        table, stride = pointer_at(room + block, "int64"), rows + TABLE_SLACK
        locate(p.grid, pixel, rows, table, stride)
        for number in loop(first, at_most(first + p.panels_per_task, p.groups * per_group)):
            group, index = number // per_group, number % per_group
            column, columns = group * p.filters + index * width, at_most(p.filters - index * width, width)
            corner = pixel * (p.groups * p.filters) + column
            # A block is several whole taps or a part of one, so the weights are read in their order.
            for tap in loop(0, taps, p.taps_per_block):
                for k in loop(0, p.depth, p.depth_per_block):
                    count, depth = (
                        at_most(taps - tap, p.taps_per_block),
                        at_most(p.depth - k, p.depth_per_block),
                    )
                    offset = ((number * taps + tap) * p.depth + k) * width
                    b = address_in(storage, p.b, offset)
                    if storage.is_narrow:
                        unpack(storage, b, count * depth, room, width, isa.lanes(dtype))
                    panel = Panel(
                        *(table + tap * stride, stride, room if storage.is_narrow else b, width),
                        *(p.y + corner, p.groups * p.filters, rows, columns, depth),
                        ahead=address_in(storage, p.b, offset + count * depth * width),
                        ahead_bytes=block * (storage.bits // 8),
                        taps=count,
                        a_offset=group * p.depth + k,
                    )
                    is_last = (tap + count == taps) & (k + depth == p.depth)
                    multiply_part(p, panel, column, corner, (tap == 0) & (k == 0), is_last)

    return emitted_step(Direct, dtype, convolve_block, product_step)
