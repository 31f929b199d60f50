"""Writing at indices, or folding updates into what is there."""

import operator
from collections.abc import Callable

from kernelbay_numba.kernels.scatter import PositionArguments, RowParameters
from kernelbay_numba.routines.boxes import Box, box_routine
from kernelbay_numba.routines.indices import checked, is_below, moved
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    at_most,
    emitted_step,
    loop,
    maximum,
    minimum,
    select,
    spans,
    stack,
    when,
)
from kernelbay_numba.simd.types import scalar
from kernelbay_numba.steps.indices import IndexedAxis
from kernelbay_numba.toolkit import InstructionSet

_FOLDS: dict[str, Callable[[Value, Value], Value]] = {
    "none": lambda _old, update: update,
    "add": operator.add,
    "mul": operator.mul,
    "max": maximum,
    "min": minimum,
}
# A task sorts out its own among so many indices at a time.
_BATCH = 512


def elements(_isa: InstructionSet, dtype: str, reduction: str) -> Routine:
    """For any strides."""
    fold = _FOLDS[reduction]

    def visit(axis: IndexedAxis, box: Box) -> None:
        y, indices, updates = box.planes
        for row in loop(box.first_row, box.end_row):
            for column in loop(box.first_column, box.end_column):
                with checked(indices.at(row, column)[0], axis.size, box) as position:
                    place = moved(y.at(row, column), position, axis, dtype)
                    place[0] = fold(place[0], updates.at(row, column)[0])

    return box_routine(IndexedAxis, [dtype, "int64", dtype], visit)


def rows(isa: InstructionSet, dtype: str, reduction: str) -> Routine:
    """For contiguous rows that have one index each. The box's rows are those of the result."""
    fold = _FOLDS[reduction]
    lanes = 8 * isa.vector_bytes // scalar(dtype).bitwidth

    def visit(parameters: RowParameters, box: Box) -> None:
        y, indices, updates = box.planes
        axis = IndexedAxis(size=parameters.axis_size, stride=parameters.axis_stride)
        width = box.end_column - box.first_column
        own_rows = stack("int64", _BATCH)
        own_positions = stack("int64", _BATCH)
        for first in loop(0, parameters.updates, _BATCH):
            # Whose an update is cannot be predicted, so each is noted, and only the task's own are counted.
            count = Variable(0)
            for row in loop(first, at_most(first + _BATCH, parameters.updates)):
                with checked(indices.row(row)[0], axis.size, box) as position:
                    own_rows[count.value] = row
                    own_positions[count.value] = position
                    is_own = is_below(position - box.first_row, box.end_row - box.first_row)
                    count.value += is_own.to("int64")
            for own in loop(0, count.value):
                source = updates.at(own_rows[own], box.first_column)
                destination = moved(y.at(0, box.first_column), own_positions[own], axis, dtype)
                for span in spans(width, lanes):
                    span.store(destination, fold(span.load(destination), span.load(source)))

    return box_routine(RowParameters, [dtype, "int64", dtype], visit)


def positions(_isa: InstructionSet) -> Routine:
    """The status is a start from which the update would not fit, which 0 never is."""

    def list_positions(arguments: PositionArguments, _task: Value, _scratch: Ref) -> Value:
        size, length = arguments.size, arguments.length
        status = Variable(0)
        for entry in loop(0, arguments.batch):
            start = arguments.starts[entry]
            fits = is_below(start, size - length + 1)
            with when(~fits & (arguments.is_circular == 0) & (status.value == 0)):
                status.value = start
            # The remainder is unsigned, and ~start is the distance of a negative start from -1.
            first = select(start < 0, size - 1 - ~start % size, start % size)
            for step in loop(0, length):
                arguments.positions[entry * length + step] = (first + step) % size
        return status.value

    return emitted_step(PositionArguments, "int64", list_positions)
