"""The loops that walk several strided tensors together."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Value,
    Variable,
    at_most,
    emitted_step,
    endless,
    loop,
    pointer_at,
)
from kernelbay_numba.steps.walk import WalkArguments


class Plane(NamedTuple):
    """One operand's part of a plane. Strides are in bytes."""

    start: Value
    row_stride: Value
    column_stride: Value
    dtype: str

    def row(self, number: Numeric) -> Ref:
        return pointer_at(self.start + self.row_stride * number, self.dtype)

    def at(self, row: Numeric, column: Numeric) -> Ref:
        return pointer_at(self.start + self.row_stride * row + self.column_stride * column, self.dtype)


def outer_offsets(table: Ref, axes: Value, index: Value, operands: int) -> list[Value]:
    """Each operand's offset at a flat index. The table has each axis's size and strides, innermost first."""
    offsets = [Variable(0) for _ in range(operands)]
    rest = Variable(index)
    for axis in loop(0, axes):
        entry = table + axis * (operands + 1)
        size = entry[0]
        position = rest.value % size
        rest.value //= size
        for operand, offset in enumerate(offsets):
            offset.value += position * entry[1 + operand]
    return [offset.value for offset in offsets]


def walk(dtypes: Sequence[str], visit: Callable[[list[Plane], Value, Value], None]) -> Routine:
    """A step that calls `visit(planes, rows, columns)` on the pieces of planes that make up each task."""
    operands = len(dtypes)
    # These are positions in the table, which starts with the operands' addresses.
    column_axis = operands
    row_axis = column_axis + operands + 1
    first_outer_axis = row_axis + operands + 1

    def visit_piece(
        arguments: WalkArguments, plane: Value, row: Value, rows: Value, column: Value, columns: Value
    ) -> None:
        table = arguments.table
        offsets = outer_offsets(table + first_outer_axis, arguments.outer_axes, plane, operands)
        planes = []
        for operand, offset in enumerate(offsets):
            row_stride = table[row_axis + 1 + operand]
            column_stride = table[column_axis + 1 + operand]
            start = table[operand] + offset + row * row_stride + column * column_stride
            planes.append(Plane(start, row_stride, column_stride, dtypes[operand]))
        visit(planes, rows, columns)

    def walk_task(arguments: WalkArguments, task: Value, _scratch: Ref) -> None:
        width = arguments.table[column_axis]
        height = arguments.table[row_axis]
        column = task % arguments.column_tasks * arguments.columns_per_task
        columns = at_most(arguments.columns_per_task, width - column)
        next_row = Variable(task // arguments.column_tasks * arguments.rows_per_task)
        end = at_most(next_row.value + arguments.rows_per_task, arguments.rows)
        with endless() as leave_if:
            row = next_row.value
            leave_if(row >= end)
            rows = at_most(end - row, height - row % height)
            visit_piece(arguments, row // height, row % height, rows, column, columns)
            next_row.value = row + rows

    return emitted_step(WalkArguments, "int64", walk_task)
