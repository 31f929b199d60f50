"""Resize, as a weighted sum of neighbours along one axis at a time."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import resize_samplings
from kernelbay_numba.arguments import Elements, Word, Words
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import in_order_of_last, memory_order
from kernelbay_numba.target import NumbaKernel, ceil_div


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
    rows_per_task: Word
    """A row is the `inner` elements of one (outer, i)."""


class Resize(NumbaKernel):
    """A pass for each axis that changes, innermost first."""

    name = "blend"
    dtypes = FLOAT32
    follows_layout = True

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
        x, _ = in_order_of_last([input_view(call, 0), output_view(call)])
        source = contiguous(launch, target, x).address
        shape = list(x.spec.shape)
        for sampling in innermost_first:
            axis = order.index(sampling.axis)
            size = shape[axis]
            outputs, taps = sampling.indices.shape
            shape[axis] = outputs
            is_last = sampling is innermost_first[-1]
            result = Address.output() if is_last else launch.reserve(prod(shape) * y.dtype.itemsize)
            outer = prod(shape[:axis])
            rows_per_task = ceil_div(outer * outputs, target.task_count(prod(shape) * taps))
            arguments = ResizeArguments(
                x=source,
                y=result,
                indices=np.ascontiguousarray(sampling.indices),
                weights=sampling.weights.astype(y.dtype, order="C"),
                outer=outer,
                size=size,
                outputs=outputs,
                taps=taps,
                inner=prod(shape[axis + 1 :]),
                rows_per_task=rows_per_task,
            )
            function = target.routine("resize.blend", call.dtype)
            launch.add(Step(function, arguments, tasks=ceil_div(outer * outputs, rows_per_task)))
            source = result
        return launch
