"""Winograd's F(2, 3) on bytes: the points of each tile, and their products with the weights' points."""

from collections.abc import Callable, Sequence

from kernelbay_numba.kernels.integer_winograd import (
    DIFFERENCE_ZERO,
    POINTS,
    SUM_POINT,
    TransformArguments,
    WinogradArguments,
)
from kernelbay_numba.routines.integer_results import Rows, convert, spans_of_panel
from kernelbay_numba.routines.integers import TaskShare
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.routines.windows import IndirectionBuffer, locate
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    at_most,
    call_with,
    ceil_div,
    emitted_step,
    loop,
    pointer_at,
    round_up,
    when,
)
from kernelbay_numba.steps.integers import IntegerVariant, WordForm, values_per_word
from kernelbay_numba.toolkit import InstructionSet


def _along_both_axes(
    function: Callable[[Sequence[Value]], list[Value]], square: Sequence[Value]
) -> list[Value]:
    """A transform of four values, applied to the rows of a 4 × 4 square and then to its columns."""
    rows = [function(square[start : start + 4]) for start in range(0, POINTS, 4)]
    columns = [function(column) for column in zip(*rows)]
    return [value for row in zip(*columns) for value in row]


def _to_points(d: Sequence[Value]) -> list[Value]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _to_outputs(m: Sequence[Value]) -> list[Value]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def transform(isa: InstructionSet, form: WordForm, dtype: str, rounds_points: bool) -> Routine:
    """Each task writes the points of some tiles, as the micro-kernel's words."""
    lanes = 2 * isa.lanes("int32")
    per_word = values_per_word(form)

    def as_operand(point: Value, number: int, zero: Value) -> Value:
        if not rounds_points:
            return point - 4 * zero if number == SUM_POINT else point
        # The 2 makes the shift round to nearest.
        if number == SUM_POINT:
            level = (point + 2) >> 2
            return level - zero if form == "pairs" else level
        level = at_most((point + (2 + 4 * DIFFERENCE_ZERO)) >> 2, 255)
        return level - DIFFERENCE_ZERO if form == "pairs" else level

    def transform_tiles(arguments: TransformArguments, task: Value, scratch: Ref) -> None:
        first = task * arguments.tiles_per_task
        count = at_most(arguments.tiles - first, arguments.tiles_per_task)
        indirection = IndirectionBuffer.at(pointer_at(scratch, "int64"), count)
        locate(arguments.grid, first, count, indirection)
        zero = pointer_at(arguments.zero, dtype)[0].to("int16")
        points = pointer_at(arguments.points, "int16" if form == "pairs" else "uint8")
        point_stride = round_up(arguments.channels, per_word)
        for tile in loop(0, count):
            # Bytes have no masked loads, so the last vector overlaps the one before.
            for unclamped in loop(0, arguments.channels, lanes):
                channel = at_most(unclamped, arguments.channels - lanes)
                sources = [pointer_at(indirection.row(tap)[tile], dtype) + channel for tap in range(POINTS)]
                pixels = [source.load(lanes).to("int16") for source in sources]
                destination = points + ((first + tile) * arguments.tile_stride * per_word + channel)
                for number, point in enumerate(_along_both_axes(_to_points, pixels)):
                    (destination + point_stride * number).store(as_operand(point, number, zero))

    return emitted_step(TransformArguments, "int32", transform_tiles)


def multiply(isa: InstructionSet, width: int, variant: IntegerVariant, rounds_points: bool) -> Routine:
    """Each task multiplies some tiles by some panels. Its scratch holds one panel's sums at every point."""
    lanes = isa.lanes("int32")

    def multiply_tiles(arguments: WinogradArguments, task: Value, scratch: Ref) -> None:
        product = arguments.product
        share = TaskShare.of(product, task, panels=ceil_div(product.filters, width))
        words = ceil_div(product.depth, values_per_word(variant.form))
        sums = pointer_at(scratch, "int32")
        # An odd number of rows keeps a tile's points out of one set of the cache.
        point_stride = (share.rows | 1) * width
        block_bytes = words * (width * sums.itemsize)

        def outputs(column: Value, span: Span) -> Rows:
            grid = product.grid
            offsets = [
                span.load(arguments.offsets + (product.filters * number + column)) for number in range(4)
            ]
            for row in loop(0, share.rows):
                tile = share.first_pixel + row
                line = tile // grid.count_x
                top = line % grid.count_y * 2
                left = tile % grid.count_x * 2
                corner = (line // grid.count_y * arguments.height + top) * arguments.width + left
                start = sums + (row * width + span.start)
                points = [(start + point_stride * number).load(span.lanes) for number in range(POINTS)]
                for number, total in enumerate(_along_both_axes(_to_outputs, points)):
                    down, across = divmod(number, 2)
                    with when((top + down < arguments.height) & (left + across < arguments.width)):
                        pixel = corner + arguments.width * down + across
                        if not rounds_points:
                            total >>= 2  # The filters' points are four times their true size.
                        elif variant.form != "pairs":
                            total -= offsets[number]
                        yield pixel, total

        for panel in loop(share.first_panel, share.end_panel):
            column = panel * width
            columns = at_most(product.filters - column, width)
            for point in loop(0, POINTS):
                b = product.b + (panel * POINTS + point) * words * width
                at_point = MicrokernelArguments(
                    a=arguments.points + (share.first_pixel * arguments.tile_stride + point * words),
                    a_stride=arguments.tile_stride,
                    b=b,
                    b_stride=width,
                    c=sums + point * point_stride,
                    c_stride=width,
                    rows=share.rows,
                    columns=round_up(columns, lanes),
                    depth=words,
                    ahead=b.address + 2 * block_bytes,
                    ahead_bytes=block_bytes,
                )
                call_with(product.multiply, at_point)
            for span in spans_of_panel(columns, width, lanes):
                convert(product, variant, column, span, outputs(column, span))

    return emitted_step(WinogradArguments, "int32", multiply_tiles)
