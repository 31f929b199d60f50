"""NonZero and Compress, whose results are as long as a mask has elements that are set.

Each is a function that counts those, allocates the result, and replays a tape of its own to fill it.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import Address, FunctionLaunch, Step
from kernelbay.ops import BOOL, NUMBERS, ceil_div
from kernelbay_numba.steps.replays import as_function
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Table, Target, Word, Words

# Finding an element that is set takes the time of so many simple operations.
_COST_PER_ELEMENT = 8


class NonZeroArguments(NamedTuple):
    mask: Elements
    count: Words
    """The address of the number of elements that are set, which is the length of a row of `y`."""
    y: Words
    size: Word
    size_per_task: Word
    rank: Word
    shape: Table


class CompressArguments(NamedTuple):
    """y[outer, count] = x[outer, size], where an element is a run of `run` numbers."""

    x: Elements
    mask: Word
    count: Words
    y: Elements
    outer: Word
    outer_per_task: Word
    size: Word
    mask_size: Word
    mask_per_task: Word
    mask_tasks: Word
    run: Word


class _Masked(NumbaKernel):
    name = "mask"
    dtypes = NUMBERS + BOOL
    contiguous = True


class NonZero(_Masked):
    """Goes through a vector of the mask at a time, from one set bit to the next."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> FunctionLaunch:
        target = self.target(context)
        shape, size = call.input(0).shape, call.input(0).size
        size_per_task = ceil_div(max(size, 1), _task_count(target, _COST_PER_ELEMENT * size))
        arguments = NonZeroArguments(
            mask=Address.input(0),
            count=Address.input(1),
            y=Address.output(),
            size=size,
            size_per_task=size_per_task,
            rank=len(shape),
            shape=shape,
        )
        step = Step(target.routine("masks.non_zero"), arguments, tasks=ceil_div(size, size_per_task))
        fill = as_function(step, context, inputs=2)

        def non_zero(x: Array) -> Array:
            mask = x if x.dtype == np.bool_ else x != 0
            count = np.count_nonzero(mask)
            y = np.empty((len(shape), count), np.int64)
            if y.size:
                fill(mask, np.array(count, np.int64), y)
            return y

        return FunctionLaunch(non_zero, 1, call, context)


class Compress(_Masked):
    """Copies a run of elements for each set bit of the mask."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> FunctionLaunch:
        target = self.target(context)
        spec, axis = call.input(0), call.attributes["axis"]
        shape = (spec.size,) if axis is None else spec.shape
        axis = (axis or 0) % len(shape)
        before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
        outer = prod(before)
        run = prod(after)
        mask_size = min(call.input(1).size, size)

        tasks = _task_count(target, outer * mask_size * (run + _COST_PER_ELEMENT))
        outer_per_task = ceil_div(max(outer, 1), tasks)
        mask_per_task = ceil_div(max(mask_size, 1), ceil_div(tasks, max(outer, 1)))
        mask_tasks = ceil_div(mask_size, mask_per_task)
        arguments = CompressArguments(
            x=Address.input(0),
            mask=Address.input(1),
            count=Address.input(2),
            y=Address.output(),
            outer=outer,
            outer_per_task=outer_per_task,
            size=size,
            mask_size=mask_size,
            mask_per_task=mask_per_task,
            mask_tasks=mask_tasks,
            run=run,
        )
        function = target.routine("masks.compress", spec.dtype.itemsize)
        step = Step(function, arguments, tasks=ceil_div(outer, outer_per_task) * mask_tasks)
        fill = as_function(step, context, inputs=3)

        def compress(x: Array, condition: Array) -> Array:
            if len(condition) > size and condition[size:].any():
                last = np.flatnonzero(condition)[-1]
                raise OutOfRangeError(f"condition holds at {last}, but there are only {size} to choose from")
            count = np.count_nonzero(condition)
            y = np.empty((*before, count, *after), x.dtype)
            if y.size:
                fill(x, condition, np.array(count, np.int64), y)
            return y

        return FunctionLaunch(compress, 2, call, context)


def _task_count(target: Target, cost: int) -> int:
    """Each task first counts what is set before its own part of the mask, so there are only a few."""
    return min(target.task_count(cost), 2 * target.threads)
