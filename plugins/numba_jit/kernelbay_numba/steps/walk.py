"""Lay out a walk over strided tensors, as few and as long rows as their strides allow."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array, Spec
from kernelbay.native import Address, Step
from kernelbay.ops import Shape, broadcast_strides, unless_dense
from kernelbay_numba.arguments import Walk
from kernelbay_numba.target import Target, ceil_div, round_up

Axis = tuple[int, ...]
"""A size, and then each operand's stride."""


class View(NamedTuple):
    """A tensor as a step sees it."""

    address: Address | Array
    spec: Spec


def single(value: Any, dtype: np.dtype[Any]) -> View:
    """A constant without axes."""
    return View(np.array(value, dtype), Spec((), dtype))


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


def permuted(view: View, order: Sequence[int]) -> View:
    """The view with its axes in this order, after adding leading ones of size 1."""
    missing = len(order) - view.spec.ndim
    shape, strides = (1,) * missing + view.spec.shape, (0,) * missing + view.spec.strides
    shape, strides = tuple(shape[axis] for axis in order), tuple(strides[axis] for axis in order)
    return View(view.address, Spec(shape, view.spec.dtype, unless_dense(shape, strides)))


def memory_order(spec: Spec) -> list[int]:
    """The axes, outermost first."""
    strides = spec.strides
    return sorted(range(spec.ndim), key=lambda axis: -abs(strides[axis]))


def like_last(views: Sequence[View]) -> list[View]:
    """The views with their axes in the order that they have in the last one's memory."""
    last = views[-1].spec
    return [permuted(view, memory_order(last)) for view in views] if last.strided else list(views)


def part(view: View, ranges: Sequence[tuple[int, int, int]]) -> View:
    """For each axis, `count` elements from `start` on, `step` apart: (start, count, step)."""
    assert isinstance(view.address, Address)
    shape, strides = tuple(count for _, count, _ in ranges), view.spec.strides
    offset = sum(start * stride for (start, _, _), stride in zip(ranges, strides)) * view.spec.dtype.itemsize
    strides = tuple(step * stride for (_, _, step), stride in zip(ranges, strides))
    return View(view.address.plus(offset), Spec(shape, view.spec.dtype, unless_dense(shape, strides)))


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
