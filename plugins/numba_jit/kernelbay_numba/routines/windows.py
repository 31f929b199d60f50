"""Fill an indirection buffer: the address of the pixel under each tap of some windows."""

from collections.abc import Iterator
from typing import NamedTuple

from kernelbay_numba.simd import Numeric, Ref, Value, Variable, at_least, at_most, lane_numbers, loop, select
from kernelbay_numba.steps.windows import INDIRECTION_SLACK, Grid

# Whole vectors of addresses are written, and the last may run over into a row's slack.
_LANES = INDIRECTION_SLACK


class IndirectionBuffer(NamedTuple):
    """Addresses as [taps, windows], with `stride` words between taps."""

    start: Ref
    stride: Value

    @classmethod
    def at(cls, start: Ref, windows: Value) -> "IndirectionBuffer":
        return cls(start, stride=windows + INDIRECTION_SLACK)

    def row(self, tap: Numeric) -> Ref:
        return self.start + self.stride * tap

    def from_window(self, window: Value) -> "IndirectionBuffer":
        """The same buffer without the windows before this one."""
        return IndirectionBuffer(self.start + window, self.stride)


def locate_in_line(grid: Grid, line: Value, start: Value, count: Value, buffer: IndirectionBuffer) -> None:
    """Fill the buffer for `count` windows of one line along x, from the position `start` on."""
    plane = line // grid.count_y
    y = line % grid.count_y
    batch = plane // grid.count_z
    z = plane % grid.count_z
    lanes = lane_numbers(_LANES).to("int64")
    lane_columns = lanes * grid.window_stride_x
    lane_offsets = lanes * (grid.window_stride_x * grid.stride_x)
    for tap in loop(0, grid.tap_count):
        at_z = z * grid.window_stride_z + grid.taps[3 * tap]
        at_y = y * grid.window_stride_y + grid.taps[3 * tap + 1]
        at_x = start * grid.window_stride_x + grid.taps[3 * tap + 2]
        is_line_inside = (at_z >= 0) & (at_z < grid.size_z) & (at_y >= 0) & (at_y < grid.size_y)
        width = select(is_line_inside, grid.size_x, 0)
        line_start = grid.image + batch * grid.batch_stride + at_z * grid.stride_z + at_y * grid.stride_y
        columns = Variable(lane_columns + at_x)
        addresses = Variable(lane_offsets + (line_start + at_x * grid.stride_x))
        for window in loop(0, count, _LANES):
            is_inside = (columns.value >= 0) & (columns.value < width)
            (buffer.row(tap) + window).store(select(is_inside, addresses.value, grid.blank))
            columns.value += grid.window_stride_x * _LANES
            addresses.value += grid.window_stride_x * grid.stride_x * _LANES


def locate_listed(
    grid: Grid, starts_y: Ref, starts_x: Ref, first: Value, count: Value, buffer: IndirectionBuffer
) -> None:
    """As `locate`, for windows that are unevenly spaced along y and x, so that tables give their starts.

    `starts_x` must be readable for `INDIRECTION_SLACK` words past its end.
    """
    for line, start, windows, part in _lines(grid, first, count, buffer):
        plane = line // grid.count_y
        image = grid.image + plane // grid.count_z * grid.batch_stride
        z = plane % grid.count_z * grid.window_stride_z
        y = starts_y[line % grid.count_y]
        for window in loop(0, windows, _LANES):
            columns = (starts_x + (start + window)).load(_LANES)
            corners = columns * grid.stride_x + image
            for tap in loop(0, grid.tap_count):
                at_z = z + grid.taps[3 * tap]
                at_y = y + grid.taps[3 * tap + 1]
                tap_x = grid.taps[3 * tap + 2]
                is_line_inside = (at_z >= 0) & (at_z < grid.size_z) & (at_y >= 0) & (at_y < grid.size_y)
                at_x = columns + tap_x
                is_inside = (at_x >= 0) & (at_x < select(is_line_inside, grid.size_x, 0))
                addresses = corners + (at_z * grid.stride_z + at_y * grid.stride_y + tap_x * grid.stride_x)
                (part.row(tap) + window).store(select(is_inside, addresses, grid.blank))


def locate(grid: Grid, first: Value, count: Value, buffer: IndirectionBuffer) -> None:
    """Fill the buffer for `count` windows from the position `first` on, which may cross lines."""
    for line, start, windows, part in _lines(grid, first, count, buffer):
        locate_in_line(grid, line, start, windows, part)


def _lines(
    grid: Grid, first: Value, count: Value, buffer: IndirectionBuffer
) -> Iterator[tuple[Value, Value, Value, IndirectionBuffer]]:
    """A loop over the lines of some windows. It gives a line, the first and the number of its windows, and
    their part of the buffer."""
    for line in loop(first // grid.count_x, (first + count - 1) // grid.count_x + 1):
        line_start = line * grid.count_x
        start = at_least(first, line_start)
        end = at_most(first + count, line_start + grid.count_x)
        yield line, start - line_start, end - start, buffer.from_window(start - first)
