"""Checking indices, and turning coordinates into the numbers of slices."""

from collections.abc import Iterator
from contextlib import contextmanager

from kernelbay_numba.routines.boxes import Box, box_routine
from kernelbay_numba.simd import Ref, Routine, Value, loop, pointer_at
from kernelbay_numba.simd.values import builder
from kernelbay_numba.steps.indices import IndexedAxis
from kernelbay_numba.toolkit import InstructionSet


def from_start(index: Value, size: Value) -> Value:
    """The position that an index stands for. A negative index counts from the end."""
    return index + ((index >> 63) & size)


def is_below(position: Value, size: Value) -> Value:
    """Whether 0 ≤ position < size. Without its sign, a negative number is greater than any size."""
    return position.to("uint64") < size.to("uint64")


@contextmanager
def checked(index: Value, size: Value, box: Box) -> Iterator[Value]:
    """Run the body with the index's position. An index that is out of range becomes the status instead."""
    position = from_start(index, size)
    with builder().if_else(is_below(position, size).ir, likely=True) as (inside, outside):
        with inside:
            yield position
        with outside:
            box.status.value = index


def moved(place: Ref, position: Value, axis: IndexedAxis, dtype: str) -> Ref:
    """The place that lies `position` elements along the indexed axis."""
    return pointer_at(place.address + position * axis.stride, dtype)


def append_coordinate(_isa: InstructionSet) -> Routine:
    """numbers = so_far · size + coordinates."""

    def visit(axis: IndexedAxis, box: Box) -> None:
        so_far, coordinates, numbers = box.planes
        for row in loop(box.first_row, box.end_row):
            for column in loop(box.first_column, box.end_column):
                with checked(coordinates.at(row, column)[0], axis.size, box) as position:
                    numbers.at(row, column)[0] = so_far.at(row, column)[0] * axis.size + position

    return box_routine(IndexedAxis, ["int64"] * 3, visit)
