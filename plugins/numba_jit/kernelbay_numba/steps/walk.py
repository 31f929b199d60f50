"""Lay out a walk over strided tensors, as few and as long rows as their strides allow."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from kernelbay import Array, Spec
from kernelbay.native import Address, Step
from kernelbay.ops import Shape, broadcast_strides
from kernelbay_numba.arguments import Walk
from kernelbay_numba.target import Target, ceil_div, round_up

Axis = tuple[int, ...]
"""A size, and then each operand's stride."""


class View(NamedTuple):
    """A tensor as a step sees it."""

    address: Address | Array
    spec: Spec


def merged_axes(shape: Shape, strides: Sequence[Shape]) -> list[Axis]:
    """The axes, innermost first, less those of size 1, and with neighbours joined where strides allow."""
    axes: list[Axis] = []
    for axis in reversed(list(zip(shape, *strides))):
        if axis[0] == 1:
            continue
        inner = axes[-1] if axes else None
        if inner and all(stride == step * inner[0] for stride, step in zip(axis[1:], inner[1:])):
            axes[-1] = (inner[0] * axis[0], *inner[1:])
        else:
            axes.append(axis)
    return axes


def axes_of(views: Sequence[View]) -> list[Axis]:
    """At least two axes, with strides in elements, for views that broadcast to the last one."""
    shape = views[-1].spec.shape
    axes = merged_axes(shape, [broadcast_strides(view.spec, shape) for view in views])
    return axes + [(1, *[1] * len(views))] * (2 - len(axes))


def walk_step(
    target: Target, function: int, views: Sequence[View], axes: Sequence[Axis], cost: int = 1
) -> Step:
    width, rows = axes[0][0], prod(axis[0] for axis in axes[1:])
    tasks = target.task_count(width * rows * cost)
    rows_per_task = ceil_div(rows, tasks)
    if rows_per_task > 16:  # whole tiles, for the routines that work in them
        rows_per_task = round_up(rows_per_task, 16)
    columns_per_task = round_up(ceil_div(width, max(1, tasks // rows)), 64)
    column_tasks = ceil_div(width, columns_per_task)
    sizes = [1, *(view.spec.dtype.itemsize for view in views)]
    table = tuple(count * size for axis in axes for count, size in zip(axis, sizes))
    header = Walk(rows, rows_per_task, columns_per_task, column_tasks, len(axes) - 2)
    arguments = (*header, *(view.address for view in views), table)
    return Step(function, arguments, ceil_div(rows, rows_per_task) * column_tasks)
