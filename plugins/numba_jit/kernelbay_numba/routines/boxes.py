"""The loop over the planes of a task's box."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelbay_numba.routines.walk import Plane, outer_offsets
from kernelbay_numba.simd import Ref, Routine, Value, Variable, at_most, emitted_step, items_of_task
from kernelbay_numba.simd.bridge import BlockT, read_block
from kernelbay_numba.steps.boxes import BoxArguments


class Box(NamedTuple):
    """A task's part of one plane. Rows and columns are numbered from the start of the plane."""

    planes: list[Plane]
    """One for each operand."""
    first_row: Value
    end_row: Value
    first_column: Value
    end_column: Value
    status: Variable[Value]
    """What the step returns."""


def box_routine(
    parameter_type: type[BlockT], dtypes: Sequence[str], visit: Callable[[BlockT, Box], None]
) -> Routine:
    """A step that calls `visit(parameters, box)` for each plane of its task."""
    operands = len(dtypes)

    def visit_planes(arguments: BoxArguments, task: Value, _scratch: Ref) -> Value:
        parameters = read_block(parameter_type, "float64", arguments.table)
        addresses = arguments.table + len(parameters)
        column_axis = addresses + operands
        row_axis = column_axis + (operands + 1)
        outer_axes = row_axis + (operands + 1)

        first_column = task % arguments.column_tasks * arguments.columns_per_task
        end_column = at_most(first_column + arguments.columns_per_task, column_axis[0])
        first_row = task // arguments.column_tasks % arguments.row_tasks * arguments.rows_per_task
        end_row = at_most(first_row + arguments.rows_per_task, row_axis[0])
        plane_task = task // (arguments.column_tasks * arguments.row_tasks)

        status = Variable(0)
        for plane in items_of_task(plane_task, arguments.planes_per_task, arguments.planes):
            offsets = outer_offsets(outer_axes, arguments.outer_axes, plane, operands)
            planes = [
                Plane(
                    start=addresses[operand] + offsets[operand],
                    row_stride=row_axis[1 + operand],
                    column_stride=column_axis[1 + operand],
                    dtype=dtype,
                )
                for operand, dtype in enumerate(dtypes)
            ]
            visit(parameters, Box(planes, first_row, end_row, first_column, end_column, status))
        return status.value

    return emitted_step(BoxArguments, "int64", visit_planes)
