"""What the kernels that read or write at indices share. All their routines take indices as int64."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelbay import Call, OutOfRangeError, Spec
from kernelbay.native import NativeLaunch
from kernelbay.ops import DType, Shape, unless_dense
from kernelbay_numba.arguments import Word
from kernelbay_numba.steps.boxes import Walk, box_step
from kernelbay_numba.steps.elementwise import add_function
from kernelbay_numba.steps.views import AxisRange, View, part, scalar_view, sliced, temporary
from kernelbay_numba.steps.walk import Axis, axes_of
from kernelbay_numba.target import Target

INT64 = np.dtype(np.int64)
COST_PER_INDEX = 8
"""Reading, checking and following an index takes the time of so many simple operations on an element."""

# Narrower rows are moved faster element by element than as part of a vector.
_NARROWEST_ROW = 4


class IndexedAxis(NamedTuple):
    """The parameters of a routine that follows indices. Its status is an index that is out of range.

    The axis is never empty, so that index is never 0.
    """

    size: Word
    stride: Word
    """In bytes."""

    @classmethod
    def of(cls, spec: Spec, axis: int) -> "IndexedAxis":
        return cls(size=spec.shape[axis], stride=spec.strides[axis] * spec.dtype.itemsize)


def declines_empty_data(call: Call) -> str | None:
    return "needs data that is not empty" if call.input(1).size and not call.input(0).size else None


def index_error(axis: int, size: int) -> Callable[[int], OutOfRangeError]:
    return lambda index: OutOfRangeError(f"index {index} is outside axis {axis}, of size {size}")


def restrided(view: View, shape: Shape, strides: Shape) -> View:
    return View(view.address, Spec(shape, view.spec.dtype, unless_dense(shape, strides)))


def reshaped(dense: View, shape: Shape) -> View:
    return View(dense.address, Spec(shape, dense.spec.dtype))


def at_start_of(view: View, axis: int, shape: Shape) -> View:
    """The view with the indices' shape, standing still along the axis that the indices choose from."""
    strides = list(view.spec.strides)
    strides[axis] = 0
    return restrided(view, shape, tuple(strides))


def converted(launch: NativeLaunch, target: Target, view: View, dtype: DType) -> View:
    """The view in another dtype. What it repeats by a stride of 0 is converted only once."""
    if view.spec.dtype == dtype:
        return view
    shape, strides = view.spec.shape, view.spec.strides
    distinct = part(view, [AxisRange(0, size if stride else 1) for size, stride in zip(shape, strides)])
    copy = temporary(launch, Spec(distinct.spec.shape, dtype))
    add_function(launch, target, "Cast", distinct, copy)
    return restrided(copy, shape, tuple(new if old else 0 for old, new in zip(strides, copy.spec.strides)))


def has_whole_rows(columns: Axis) -> bool:
    """Whether one index serves a row that is contiguous in both the data and the values."""
    return columns.strides == (1, 0, 1) and columns.size >= _NARROWEST_ROW


def slice_numbers(launch: NativeLaunch, target: Target, indices: View, sizes: Shape, first_axis: int) -> View:
    """Number the slices whose coordinates lie along the last axis of `indices`, in row-major order.

    The result is contiguous, and its last axis has size 1. Each coordinate is checked against its size, which
    is that of an axis from `first_axis` on.
    """
    indices = converted(launch, target, indices, INT64)
    last = indices.spec.ndim - 1
    numbers = temporary(launch, Spec((*indices.spec.shape[:last], 1), INT64))
    so_far = scalar_view(0, INT64)
    for position, size in enumerate(sizes):
        views = [so_far, sliced(indices, last, position, 1), numbers]
        step = box_step(
            target,
            target.routine("indices.append_coordinate"),
            IndexedAxis(size=size, stride=0),
            Walk(views, axes_of(views)),
            tasks=target.task_count(numbers.spec.size * COST_PER_INDEX),
            error=index_error(first_axis + position, size),
        )
        launch.add(step)
        so_far = numbers
    return numbers
