"""GatherElements, and GatherND as a case of it."""

from collections.abc import Callable
from math import prod

from kernelbay import Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import NativeLaunch
from kernelbay.ops import BOOL, NUMBERS
from kernelbay_numba.steps.boxes import Walk, box_step
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.indices import (
    COST_PER_INDEX,
    INT64,
    IndexedAxis,
    at_start_of,
    converted,
    declines_empty_data,
    has_whole_rows,
    index_error,
    reshaped,
    slice_numbers,
)
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import View
from kernelbay_numba.steps.walk import axes_of
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Target


class _Lookup(NumbaKernel):
    name = "lookup"
    dtypes = NUMBERS + BOOL

    def declines(self, call: Call) -> str | None:
        return declines_empty_data(call)


class GatherElements(_Lookup):
    """Reads its inputs with the strides that they have, and copies whole rows where an index repeats."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        data = input_view(call, 0)
        indices = converted(launch, target, input_view(call, 1), INT64)
        axis = call.attributes["axis"] % data.spec.ndim
        error = index_error(axis, data.spec.shape[axis])
        _add_gather(launch, target, data, indices, output_view(call), axis=axis, error=error)
        return launch


class GatherND(_Lookup):
    """Turns the coordinates into the numbers of slices, and copies those."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        data = contiguous(launch, target, input_view(call, 0))
        shape = data.spec.shape
        first_axis = call.attributes["batch_dims"]
        end_axis = first_axis + call.input(1).shape[-1]
        sizes = shape[first_axis:end_axis]
        numbers = slice_numbers(launch, target, input_view(call, 1), sizes, first_axis)
        batch = prod(shape[:first_axis])
        picks = numbers.spec.size // batch
        width = prod(shape[end_axis:])
        _add_gather(
            launch,
            target,
            data=reshaped(data, (batch, prod(sizes), width)),
            indices=reshaped(numbers, (batch, picks, 1)),
            y=reshaped(output_view(call), (batch, picks, width)),
            axis=1,
        )
        return launch


def _add_gather(
    launch: NativeLaunch,
    target: Target,
    data: View,
    indices: View,
    y: View,
    *,
    axis: int,
    error: Callable[[int], OutOfRangeError] | None = None,
) -> None:
    """The indices may broadcast to `y`."""
    views = [at_start_of(data, axis, y.spec.shape), indices, y]
    walk = Walk(views, axes_of(views))
    if has_whole_rows(walk.axes[0]):
        routine = "gather_elements.rows"
        cost = walk.size + COST_PER_INDEX * walk.size // walk.axes[0].size
    else:
        routine = "gather_elements.elements"
        cost = COST_PER_INDEX * walk.size
    function = target.routine(routine, y.spec.dtype.itemsize)
    indexed = IndexedAxis.of(data.spec, axis)
    launch.add(box_step(target, function, indexed, walk, tasks=target.task_count(cost), error=error))
