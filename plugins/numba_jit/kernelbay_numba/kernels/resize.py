"""Resize, as a weighted sum of neighbours along one axis at a time."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import ceil_div, resize_samplings
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import in_order_of_last, memory_order, temporary
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Target, Word, Words


class ResizeArguments(NamedTuple):
    """y[outer, i, inner] = the sum over the taps t of weights[i, t] · x[outer, indices[i, t], inner]."""

    x: Elements
    y: Elements
    indices: Words
    weights: Elements
    outer: Word
    size: Word
    outputs: Word
    taps: Word
    inner: Word
    run: Word
    """The elements of y that are contiguous, which divides `inner`. In a slice of channels, one pixel."""
    run_stride: Word
    rows_per_task: Word
    """A row is the `inner` elements of one (outer, i)."""


class StretchArguments(NamedTuple):
    """A pass along the innermost axis, where each vector of outputs reads one vector of inputs for a tap."""

    x: Elements
    y: Elements
    starts: Words
    """[vectors, taps]: where that vector of inputs starts."""
    offsets: Word
    """The address of int32 [vectors, taps, lanes]: the lane of it that each output reads."""
    weights: Elements
    """[vectors, taps, lanes]."""
    rows: Word
    size: Word
    outputs: Word
    taps: Word
    rows_per_task: Word


class Resize(NumbaKernel):
    """A pass for each axis that changes, innermost first."""

    name = "blend"
    dtypes = FLOAT32
    follows_layout = True
    takes_slices = True

    def declines(self, call: Call) -> str | None:
        crops = call.attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
        return "does not crop" if crops else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = call.outputs[0]
        if not y.size:
            return launch
        target = self.target(context)
        _, roi, scales, sizes = call.inputs
        samplings = resize_samplings(call.input(0), roi, scales, sizes, call.attributes)
        if not samplings:
            add_copy(launch, target, input_view(call, 0), output_view(call))
            return launch

        # From here on, axes are numbered as they lie in the output's memory.
        order = memory_order(y) if y.strided else list(range(y.ndim))
        innermost_first = sorted(samplings, key=lambda sampling: order.index(sampling.axis), reverse=True)
        x, destination = in_order_of_last([input_view(call, 0), output_view(call)])
        source = contiguous(launch, target, x)
        shape = list(x.spec.shape)
        for sampling in innermost_first:
            axis = order.index(sampling.axis)
            size = shape[axis]
            outputs, taps = sampling.indices.shape
            shape[axis] = outputs
            inner = prod(shape[axis + 1 :])
            runs = _runs(destination.spec, inner) if sampling is innermost_first[-1] else None
            result = destination if runs else temporary(launch, Spec(tuple(shape), y.dtype))
            run, run_stride = runs or (inner, inner)
            outer = prod(shape[:axis])
            rows_per_task = ceil_div(outer * outputs, target.task_count(prod(shape) * taps))
            arguments = ResizeArguments(
                x=source.address,
                y=result.address,
                indices=np.ascontiguousarray(sampling.indices),
                weights=sampling.weights.astype(y.dtype, order="C"),
                outer=outer,
                size=size,
                outputs=outputs,
                taps=taps,
                inner=inner,
                run=run,
                run_stride=run_stride,
                rows_per_task=rows_per_task,
            )
            function = target.routine("resize.blend", call.dtype)
            blending = Step(function, arguments, tasks=ceil_div(outer * outputs, rows_per_task))
            launch.add(_as_stretch(target, call.dtype, arguments) or blending)
            source = result
        if source is not destination:
            add_copy(launch, target, source, destination)
        return launch


def _as_stretch(target: Target, dtype: str, blend: ResizeArguments) -> Step | None:
    """The pass with vectors along its axis, if that is the innermost and the inputs lie close enough."""
    lanes = target.isa.lanes(dtype)
    if blend.inner > 1 or blend.outputs < lanes:
        return None

    def by_vector(table: Array) -> Array:
        whole = np.pad(table, [(0, -blend.outputs % lanes), (0, 0)], "edge")
        return np.ascontiguousarray(whole.reshape(-1, lanes, blend.taps).swapaxes(1, 2))

    indices = by_vector(blend.indices)
    starts = indices.min(axis=2)
    offsets = indices - starts[..., None]
    if offsets.max() >= lanes:
        return None
    rows_per_task = ceil_div(blend.outer, target.task_count(blend.outer * blend.outputs * blend.taps))
    arguments = StretchArguments(
        x=blend.x,
        y=blend.y,
        starts=starts,
        offsets=offsets.astype(np.int32),
        weights=by_vector(blend.weights),
        rows=blend.outer,
        size=blend.size,
        outputs=blend.outputs,
        taps=blend.taps,
        rows_per_task=rows_per_task,
    )
    return Step(
        target.routine("resize.stretch", dtype), arguments, tasks=ceil_div(blend.outer, rows_per_task)
    )


def _runs(y: Spec, inner: int) -> tuple[int, int] | None:
    """The `run` and `run_stride` with which a pass can write `y`, or None if its strides allow none."""
    if not y.strided:
        return inner, inner
    run = y.shape[-1]
    with_channels_second = Spec(
        (y.shape[0], run, *y.shape[1:-1]), y.dtype, (y.strides[0], y.strides[-1], *y.strides[1:-1])
    )
    if y.ndim < 2 or inner == 1 or not with_channels_second.is_slice_of_channels:
        return None
    return run, with_channels_second.pixel_stride
