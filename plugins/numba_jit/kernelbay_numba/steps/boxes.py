"""Cut a walk over strided tensors into boxes, for routines that need more than `walk.py` gives them.

A box is a range of planes, of rows and of columns. Its routine knows where the box lies, takes parameters,
and may give a status. An axis along which the order matters can be kept whole, in one task.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Literal, NamedTuple

from kernelbay import KernelbayError
from kernelbay.native import Step
from kernelbay.ops import broadcast_strides, ceil_div, round_up
from kernelbay_numba.arguments import Block, Table, Word
from kernelbay_numba.steps.views import View
from kernelbay_numba.steps.walk import Axis, axis_table, merged_axes
from kernelbay_numba.target import Target

# Tasks that share rows get whole cache lines of 32-bit elements.
_COLUMN_MULTIPLE = 16


class BoxArguments(NamedTuple):
    """The table has the routine's parameters, and then it is as that of `WalkArguments`."""

    planes: Word
    planes_per_task: Word
    rows_per_task: Word
    columns_per_task: Word
    row_tasks: Word
    column_tasks: Word
    outer_axes: Word
    table: Table


class Walk(NamedTuple):
    """Views and the axes along which they are walked: the columns, the rows, and then any others."""

    views: Sequence[View]
    axes: Sequence[Axis]
    whole: Literal["columns", "rows"] | None = None
    """The axis that no two tasks may share."""

    @property
    def size(self) -> int:
        return prod(axis.size for axis in self.axes)


def walk_along(views: Sequence[View], axis: int) -> Walk:
    """A walk in which one task goes along all of `axis`, in order. The views broadcast to the last one."""
    shape = views[-1].spec.shape
    strides = [broadcast_strides(view.spec, shape) for view in views]
    along = Axis(shape[axis], tuple(own[axis] for own in strides))
    others = merged_axes((*shape[:axis], 1, *shape[axis + 1 :]), strides)
    innermost, *outer = others or [Axis(1, (0,) * len(views))]
    if prod(shape[axis + 1 :]) == 1:
        return Walk(views, [along, innermost, *outer], whole="columns")
    return Walk(views, [innermost, along, *outer], whole="rows")


def box_step(
    target: Target,
    function: int,
    parameters: Block,
    walk: Walk,
    *,
    tasks: int,
    error: Callable[[int], KernelbayError] | None = None,
) -> Step:
    """A step of about so many tasks, for a walk that is not empty."""
    columns, rows, *outer = walk.axes
    planes = prod(axis.size for axis in outer)
    planes_per_task = ceil_div(planes, tasks)
    plane_tasks = ceil_div(planes, planes_per_task)

    rows_per_task = rows.size
    if walk.whole != "rows" and planes < tasks:
        rows_per_task = ceil_div(rows.size, ceil_div(tasks, planes))
    row_tasks = ceil_div(rows.size, rows_per_task)

    # Short pieces of rows are slow to fetch, so rows are cut only to give each thread something to do.
    columns_per_task = columns.size
    if walk.whole != "columns":
        pieces = ceil_div(min(tasks, target.threads), plane_tasks * row_tasks)
        columns_per_task = round_up(ceil_div(columns.size, pieces), _COLUMN_MULTIPLE)
    column_tasks = ceil_div(columns.size, columns_per_task)

    header = BoxArguments(
        planes=planes,
        planes_per_task=planes_per_task,
        rows_per_task=rows_per_task,
        columns_per_task=columns_per_task,
        row_tasks=row_tasks,
        column_tasks=column_tasks,
        outer_axes=len(outer),
        table=(),  # A tuple can hold only integers, so the table follows as arguments of its own.
    )
    addresses = [view.address for view in walk.views]
    axes = axis_table([_in_bytes(axis, walk.views) for axis in walk.axes])
    arguments = (*header, *parameters, *addresses, axes)
    return Step(function, arguments, tasks=plane_tasks * row_tasks * column_tasks, error=error)


def _in_bytes(axis: Axis, views: Sequence[View]) -> Axis:
    strides = [stride * view.spec.dtype.itemsize for stride, view in zip(axis.strides, views)]
    return Axis(axis.size, tuple(strides))
