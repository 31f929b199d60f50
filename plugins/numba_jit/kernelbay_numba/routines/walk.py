"""The loops that walk several strided tensors together. See `arguments.Walk`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kernelbay_numba.arguments import Walk
from kernelbay_numba.simd.bridge import inline, reader, step
from kernelbay_numba.simd.flow import Variable, loop
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.values import Value


class Plane(NamedTuple):
    """One operand's part of a plane. Strides are in bytes."""

    start: Value
    row_stride: Value
    column_stride: Value
    dtype: str

    def row(self, number: Any) -> Ref:
        return pointer_at(self.start + self.row_stride * number, self.dtype)

    def at(self, row: Any, column: Any) -> Ref:
        return pointer_at(self.start + self.row_stride * row + self.column_stride * column, self.dtype)


def outer_offsets(table: Ref, axes: Value, index: Value, operands: int) -> tuple[Value, ...]:
    """Each operand's offset at a flat index, from a table of (size, strides) innermost first."""
    offsets, rest = [Variable(0) for _ in range(operands)], Variable(index)
    for axis in loop(0, axes):
        entry = table + axis * (operands + 1)
        position, rest.value = rest.value % entry[0], rest.value // entry[0]
        for operand, offset in enumerate(offsets):
            offset.value += position * entry[1 + operand]
    return tuple(offset.value for offset in offsets)


def walk(dtypes: Sequence[str], visit: Callable[[list[Plane], Value, Value], None]) -> Any:
    """A step that calls `visit(planes, rows, columns)` on the pieces of planes that make up each task."""
    read, operands = reader(Walk, "int64"), len(dtypes)

    @inline
    def visit_piece(w: Any, plane: Value, row: Value, rows: Value, column: Value, columns: Value) -> None:
        column_axis, row_axis, outer = (w.table + (operands + axis * (operands + 1)) for axis in range(3))
        planes = []
        for operand, offset in enumerate(outer_offsets(outer, w.outer_axes, plane, operands)):
            row_stride, column_stride = row_axis[1 + operand], column_axis[1 + operand]
            start = w.table[operand] + offset + row * row_stride + column * column_stride
            planes.append(Plane(start, row_stride, column_stride, dtypes[operand]))
        visit(planes, rows, columns)

    @step
    def walk_task(words: Any, task: int, _scratch: Any) -> int:
        w = read(words)
        width, height = w.table[operands], w.table[2 * operands + 1]
        column, row = task % w.column_tasks * w.columns_per_task, task // w.column_tasks * w.rows_per_task
        end = min(row + w.rows_per_task, w.rows)
        while row < end:
            rows = min(end - row, height - row % height)
            visit_piece(w, row // height, row % height, rows, column, min(w.columns_per_task, width - column))
            row += rows
        return 0

    return walk_task
