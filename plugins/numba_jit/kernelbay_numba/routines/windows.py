"""A table of addresses stands in for padding, strides and dilation. See `arguments.Grid`."""

from typing import Any

from kernelbay_numba.arguments import TABLE_SLACK
from kernelbay_numba.simd.flow import Variable, loop
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.values import Value, at_least, at_most, lane_numbers, select

_LANES = TABLE_SLACK


def locate_in_line(grid: Any, line: Value, start: Value, count: Value, table: Ref, stride: Value) -> None:
    """table[tap, i] = the pixel that the tap reads for the position `start + i` along x of this line.

    It writes whole vectors, so each row of the table needs `TABLE_SLACK` words to spare.
    """
    plane, y = line // grid.count_y, line % grid.count_y
    batch, z = plane // grid.count_z, plane % grid.count_z
    lanes = lane_numbers(_LANES).to("int64")
    columns, offsets = lanes * grid.step_x, lanes * (grid.step_x * grid.stride_x)
    for tap in loop(0, grid.tap_count):
        at_z, at_y, at_x = (
            position * step + grid.taps[3 * tap + axis]
            for axis, (position, step) in enumerate(
                ((z, grid.step_z), (y, grid.step_y), (start, grid.step_x))
            )
        )
        has_line = (at_z >= 0) & (at_z < grid.size_z) & (at_y >= 0) & (at_y < grid.size_y)
        width = select(has_line, grid.size_x, 0)
        origin = grid.image + batch * grid.batch_stride + at_z * grid.stride_z + at_y * grid.stride_y
        column, address = Variable(columns + at_x), Variable(offsets + (origin + at_x * grid.stride_x))
        for i in loop(0, count, _LANES):
            inside = (column.value >= 0) & (column.value < width)
            (table + (tap * stride + i)).store(select(inside, address.value, grid.blank))
            column.value += grid.step_x * _LANES
            address.value += grid.step_x * grid.stride_x * _LANES


def locate(grid: Any, first: Value, count: Value, table: Ref, stride: Value) -> None:
    """The same for the positions from `first` on, which may cross lines."""
    for line in loop(first // grid.count_x, (first + count - 1) // grid.count_x + 1):
        origin = line * grid.count_x
        start, end = at_least(first, origin), at_most(first + count, origin + grid.count_x)
        locate_in_line(grid, line, start - origin, end - start, table + (start - first), stride)
