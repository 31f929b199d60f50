"""Lay out a walk over strided tensors, as few and as long rows as their strides allow."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from kernelbay.native import Step
from kernelbay.ops import Shape, broadcast_strides, ceil_div, round_up
from kernelbay_numba.arguments import Table, Word
from kernelbay_numba.steps.views import View
from kernelbay_numba.target import Target

# A task's share is rounded up to whole squares, for the routines that transpose, and to whole cache lines.
_ROW_MULTIPLE = 16
_COLUMN_MULTIPLE = 64


class WalkArguments(NamedTuple):
    """A walk over several strided tensors at once, seen as planes of rows.

    The table has each operand's address. Then, for the columns, the rows and each outer axis from the
    innermost on, it has the size and each operand's stride in bytes.
    """

    rows: Word
    """The rows of all planes together."""
    rows_per_task: Word
    columns_per_task: Word
    column_tasks: Word
    outer_axes: Word
    table: Table


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """One for each operand, in elements."""


def merged_axes(shape: Shape, strides: Sequence[Shape]) -> list[Axis]:
    """The axes, innermost first, less those of size 1, and with neighbours joined where strides allow."""
    axes: list[Axis] = []
    for size, own_strides in reversed(list(zip(shape, zip(*strides)))):
        if size == 1:
            continue
        if axes and _continues(axes[-1], own_strides):
            axes[-1] = Axis(axes[-1].size * size, axes[-1].strides)
        else:
            axes.append(Axis(size, own_strides))
    return axes


def _continues(inner: Axis, outer_strides: tuple[int, ...]) -> bool:
    return all(outer == stride * inner.size for outer, stride in zip(outer_strides, inner.strides))


def axes_of(views: Sequence[View]) -> list[Axis]:
    """At least two axes, innermost first, for views that broadcast to the last one."""
    shape = views[-1].spec.shape
    axes = merged_axes(shape, [broadcast_strides(view.spec, shape) for view in views])
    while len(axes) < 2:
        axes.append(Axis(1, (1,) * len(views)))
    return axes


def axis_table(axes: Sequence[Axis]) -> tuple[int, ...]:
    """The axes as words: for each, its size and then its strides."""
    return tuple(word for axis in axes for word in (axis.size, *axis.strides))


def walk_step(
    target: Target, function: int, views: Sequence[View], axes: Sequence[Axis], cost: int = 1
) -> Step:
    """A step that walks the views along `axes`, at `cost` simple operations for each element."""
    width = axes[0].size
    rows = prod(axis.size for axis in axes[1:])
    tasks = target.task_count(width * rows * cost)
    rows_per_task = ceil_div(rows, tasks)
    if rows_per_task > _ROW_MULTIPLE:
        rows_per_task = round_up(rows_per_task, _ROW_MULTIPLE)
    tasks_per_row = max(1, tasks // rows)
    columns_per_task = round_up(ceil_div(width, tasks_per_row), _COLUMN_MULTIPLE)
    column_tasks = ceil_div(width, columns_per_task)

    itemsizes = [view.spec.dtype.itemsize for view in views]
    axes_in_bytes = []
    for axis in axes:
        axes_in_bytes.append(axis.size)
        axes_in_bytes += [stride * itemsize for stride, itemsize in zip(axis.strides, itemsizes)]
    header = WalkArguments(
        rows=rows,
        rows_per_task=rows_per_task,
        columns_per_task=columns_per_task,
        column_tasks=column_tasks,
        outer_axes=len(axes) - 2,
        # A tuple can hold only integers, so the table's addresses are passed as arguments of their own.
        table=(),
    )
    addresses = [view.address for view in views]
    arguments = (*header, *addresses, tuple(axes_in_bytes))
    return Step(function, arguments, tasks=ceil_div(rows, rows_per_task) * column_tasks)
