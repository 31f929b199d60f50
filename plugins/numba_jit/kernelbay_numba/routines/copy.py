"""Copies between strided tensors. Only the size of an element matters."""

from collections.abc import Callable

from kernelbay_numba.routines.walk import Plane, walk
from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Value,
    at_most,
    constant,
    loop,
    round_down,
    shuffle,
    spans,
    transposed,
    when,
)
from kernelbay_numba.simd.values import joined
from kernelbay_numba.toolkit import InstructionSet

_LARGEST_SQUARE = 16
# So many columns are done at a time, so that the lines and pages of both tensors are used up while at hand.
_STRIP = 64


def copy_row(source: Ref, destination: Ref, count: Value, lanes: int) -> None:
    for span in spans(count, lanes):
        span.store(destination, span.load(source))


def rows(isa: InstructionSet, itemsize: int) -> Routine:
    """For tensors that are both contiguous along a row."""

    def copy_plane(source: Plane, destination: Plane, height: Value, width: Value) -> None:
        for row in loop(0, height):
            copy_row(source.row(row), destination.row(row), width, isa.vector_bytes // itemsize)

    return _as_step(itemsize, copy_plane)


def short_rows(_isa: InstructionSet, itemsize: int) -> Routine:
    """As `rows`, for rows of 2 to 8 elements. Each is covered by two small vectors, which may overlap."""

    def copy_plane(source: Plane, destination: Plane, height: Value, width: Value) -> None:
        for lanes, is_suitable in ((2, width < 4), (4, width >= 4)):
            with when(is_suitable):
                for row in loop(0, height):
                    for start in (0, width - lanes):
                        (destination.row(row) + start).store((source.row(row) + start).load(lanes))

    return _as_step(itemsize, copy_plane)


def fill(isa: InstructionSet, itemsize: int) -> Routine:
    """For a source that is the same all along a row, where the destination is contiguous."""

    def copy_plane(source: Plane, destination: Plane, height: Value, width: Value) -> None:
        for row in loop(0, height):
            vector = source.row(row)[0].splat(isa.vector_bytes // itemsize)
            for span in spans(width, vector.lanes):
                span.store(destination.row(row), vector)

    return _as_step(itemsize, copy_plane)


def spaced(isa: InstructionSet, itemsize: int, spacing: int) -> Routine:
    """For a source whose elements lie `spacing` apart along a row, where the destination is contiguous."""
    lanes = isa.vector_bytes // itemsize

    def copy_plane(source: Plane, destination: Plane, height: Value, width: Value) -> None:
        # A load takes in the gap after each element, so the last element must be left out of them.
        end_of_vectors = round_down(width - 1, lanes)
        for row in loop(0, height):
            for column in loop(0, end_of_vectors, lanes):
                with_gaps = source.at(row, column).load(spacing * lanes)
                destination.at(row, column).store(shuffle(with_gaps, range(0, spacing * lanes, spacing)))
        _copy_each(source, destination, height, width, first_column=end_of_vectors)

    return _as_step(itemsize, copy_plane)


def interleaved(isa: InstructionSet, itemsize: int, width: int) -> Routine:
    """The reverse of `spaced`, for all colours at once: a few contiguous columns become dense rows."""
    lanes = isa.vector_bytes // itemsize
    by_row = [column * lanes + row for row in range(lanes) for column in range(width)]

    def copy_plane(source: Plane, destination: Plane, height: Value, _width: Value) -> None:
        whole_rows = round_down(height, lanes)
        for row in loop(0, whole_rows, lanes):
            columns = [source.at(row, column).load(lanes) for column in range(width)]
            if width == 3:  # Only a power of two of vectors can be joined.
                columns.append(columns[-1])
            destination.row(row).store(shuffle(joined(columns), by_row))
        _copy_each(source, destination, height, constant(width), first_row=whole_rows)

    return _as_step(itemsize, copy_plane)


def elements(_isa: InstructionSet, itemsize: int) -> Routine:
    """For any strides."""
    return _as_step(itemsize, _copy_each)


def tiles(isa: InstructionSet, itemsize: int) -> Routine:
    """For a source that is contiguous down a column, and a destination that is contiguous along a row."""
    side = min(isa.vector_bytes // itemsize, _LARGEST_SQUARE)

    def copy_plane(source: Plane, destination: Plane, height: Value, width: Value) -> None:
        whole_rows = round_down(height, side)
        whole_columns = round_down(width, side)
        for first in loop(0, whole_columns, _STRIP):
            for row in loop(0, whole_rows, side):
                for column in loop(first, at_most(first + _STRIP, whole_columns), side):
                    square = [source.at(row, column + lane).load(side) for lane in range(side)]
                    for lane, vector in enumerate(transposed(square)):
                        destination.at(row + lane, column).store(vector)
        _copy_each(source, destination, whole_rows, width, first_column=whole_columns)
        _copy_each(source, destination, height, width, first_row=whole_rows)

    return _as_step(itemsize, copy_plane)


def _copy_each(
    source: Plane,
    destination: Plane,
    end_row: Value,
    end_column: Value,
    first_row: Numeric = 0,
    first_column: Numeric = 0,
) -> None:
    for row in loop(first_row, end_row):
        for column in loop(first_column, end_column):
            destination.at(row, column)[0] = source.at(row, column)[0]


def _as_step(itemsize: int, copy_plane: Callable[[Plane, Plane, Value, Value], None]) -> Routine:
    def visit(planes: list[Plane], height: Value, width: Value) -> None:
        source, destination = planes
        copy_plane(source, destination, height, width)

    dtype = f"uint{8 * itemsize}"
    return walk([dtype, dtype], visit)
