"""ScatterElements, and ScatterND and TensorScatter as cases of it.

Each element of the result belongs to one task, which applies its updates in their order. So the result has
the same bits on every run and for any number of threads, and of several writes to one place the last stays.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Call, Context, OutOfRangeError, PerfRecord, Spec
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import BOOL, FLOATS, NUMBERS, DType, dtype_name
from kernelbay_numba.dtypes import HALVES
from kernelbay_numba.steps.boxes import box_step, walk_along
from kernelbay_numba.steps.copy import add_copy, add_fill, contiguous
from kernelbay_numba.steps.elementwise import add_function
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
    restrided,
    slice_numbers,
)
from kernelbay_numba.steps.operands import input_view, int64_input, output_view
from kernelbay_numba.steps.views import View, scalar_view, sliced, temporary
from kernelbay_numba.steps.walk import Axis
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Target, Word, Words

_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)


class RowParameters(NamedTuple):
    """For the routine whose tasks share out the rows of the result, and each look through all the indices."""

    axis_size: Word
    axis_stride: Word
    updates: Word
    """How many rows of updates a plane has."""


class _Places(NamedTuple):
    """Where updates go. The indices are int64, and broadcast to the updates."""

    indices: View
    axis: int
    error: Callable[[int], OutOfRangeError] | None = None


class _Scatter(NumbaKernel):
    name = "ordered"
    dtypes = NUMBERS + BOOL

    def declines(self, call: Call) -> str | None:
        if call.attributes["reduction"] == "mean" and call.dtype not in FLOATS:
            return "takes the mean only of floats"
        return declines_empty_data(call)


class ScatterElements(_Scatter):
    """Reads its inputs with the strides that they have, and moves whole rows where an index repeats."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        data, updates, y = input_view(call, 0), input_view(call, 2), output_view(call)
        add_copy(launch, target, data, y)
        if updates.spec.size:
            indices = converted(launch, target, input_view(call, 1), INT64)
            axis = call.attributes["axis"] % y.spec.ndim
            places = _Places(indices, axis, error=index_error(axis, y.spec.shape[axis]))
            _add_updates(launch, target, y, places, updates, call.attributes["reduction"])
        return launch


class ScatterND(_Scatter):
    """Turns the coordinates into the numbers of slices, and updates those."""

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        data, updates, y = input_view(call, 0), input_view(call, 2), output_view(call)
        add_copy(launch, target, data, y)
        if not updates.spec.size:
            return launch
        *leading, coordinates = call.input(1).shape
        sizes = y.spec.shape[:coordinates]
        width = prod(y.spec.shape[coordinates:])
        count = prod(leading)
        if coordinates:
            numbers = reshaped(slice_numbers(launch, target, input_view(call, 1), sizes, 0), (count, 1))
        else:  # The only slice is the whole tensor.
            numbers = scalar_view(0, INT64)
        _add_updates(
            launch,
            target,
            y=reshaped(y, (prod(sizes), width)),
            places=_Places(numbers, axis=0),
            updates=reshaped(contiguous(launch, target, updates), (count, width)),
            reduction=call.attributes["reduction"],
        )
        return launch


class PositionArguments(NamedTuple):
    """positions[entry, step] = starts[entry] + step, modulo `size`."""

    starts: Words
    positions: Words
    batch: Word
    length: Word
    size: Word
    is_circular: Word


class TensorScatter(NumbaKernel):
    """Copies the cache, and then the update's rows to the positions that follow from each start."""

    name = "ordered"
    dtypes = NUMBERS + BOOL

    def declines(self, call: Call) -> str | None:
        return None if call.input(0).size else "needs a cache that is not empty"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        update, y = input_view(call, 1), output_view(call)
        axis = call.attributes["axis"] % y.spec.ndim
        length = update.spec.shape[axis]
        add_copy(launch, target, input_view(call, 0), y)
        starts = int64_input(launch, target, call, 2)
        if starts is None:
            add_copy(launch, target, update, sliced(y, axis, 0, length))
            return launch
        is_circular = call.attributes["mode"] == "circular"
        positions = _positions_from(launch, target, starts, y.spec, axis, length, is_circular=is_circular)
        if length:
            _add_in_order(launch, target, y, _Places(positions, axis), update, "none")
        return launch


def _positions_from(
    launch: NativeLaunch,
    target: Target,
    starts: Address,
    cache: Spec,
    axis: int,
    length: int,
    *,
    is_circular: bool,
) -> View:
    """The position of each step of each batch entry, with axes of size 1 for the cache's other axes."""
    shape = [1] * cache.ndim
    shape[0] = cache.shape[0]
    shape[axis] = length
    positions = temporary(launch, Spec(tuple(shape), INT64))
    size = cache.shape[axis]
    arguments = PositionArguments(
        starts=starts,
        positions=positions.address,
        batch=cache.shape[0],
        length=length,
        size=size,
        is_circular=int(is_circular),
    )

    def error(start: int) -> OutOfRangeError:
        return OutOfRangeError(f"write_indices holds {start}, which is outside [0, {size - length}]")

    launch.add(Step(target.routine("scatter.positions"), arguments, error=error))
    return positions


def _add_updates(
    launch: NativeLaunch, target: Target, y: View, places: _Places, updates: View, reduction: str
) -> None:
    """Update `y`, which is contiguous. Means and half precision are computed in a wider copy."""
    if reduction == "mean":
        totals = converted(launch, target, y, _FLOAT64)
        _add_in_order(launch, target, totals, places, converted(launch, target, updates, _FLOAT64), "add")
        counts = temporary(launch, totals.spec)
        add_fill(launch, target, counts, 1)
        ones = restrided(scalar_view(1, _FLOAT64), updates.spec.shape, (0,) * updates.spec.ndim)
        _add_in_order(launch, target, counts, places, ones, "add")
        add_function(launch, target, "Div", totals, counts, totals)
    elif reduction != "none" and dtype_name(y.spec.dtype) in HALVES:
        totals = converted(launch, target, y, _FLOAT32)
        _add_in_order(launch, target, totals, places, converted(launch, target, updates, _FLOAT32), reduction)
    else:
        totals = y
        _add_in_order(launch, target, y, places, updates, reduction)
    if totals is not y:
        add_function(launch, target, "Cast", totals, y)


def _add_in_order(
    launch: NativeLaunch, target: Target, y: View, places: _Places, updates: View, reduction: str
) -> None:
    indices, axis, error = places
    walk = walk_along([at_start_of(y, axis, updates.spec.shape), indices, updates], axis)
    indexed = IndexedAxis.of(y.spec, axis)
    variant = _shared_variant(y.spec.dtype, reduction)
    columns, rows, *outer = walk.axes
    if walk.whole == "rows" and has_whole_rows(columns):
        parameters = RowParameters(axis_size=indexed.size, axis_stride=indexed.stride, updates=rows.size)
        by_result = walk._replace(axes=[columns, Axis(indexed.size, rows.strides), *outer], whole=None)
        # Every task reads all of a plane's indices, so there are no more tasks than threads.
        tasks = min(target.task_count(2 * walk.size), target.threads)
        function = target.routine("scatter.rows", *variant)
        launch.add(box_step(target, function, parameters, by_result, tasks=tasks, error=error))
    else:
        tasks = target.task_count(COST_PER_INDEX * walk.size)
        function = target.routine("scatter.elements", *variant)
        launch.add(box_step(target, function, indexed, walk, tasks=tasks, error=error))


def _shared_variant(dtype: DType, reduction: str) -> tuple[str, str]:
    """The dtype and the reduction to compile for. Those that give the same bits share their code."""
    name = dtype_name(dtype)
    if name == "bool":
        return "uint8", {"add": "max", "mul": "min"}.get(reduction, reduction)
    if reduction == "none" or (dtype.kind == "i" and reduction in ("add", "mul")):
        return f"uint{8 * dtype.itemsize}", reduction
    return name, reduction
