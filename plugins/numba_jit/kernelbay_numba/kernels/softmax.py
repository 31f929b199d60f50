"""Softmax along any axis."""

from math import prod
from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.expression import cost_of
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.operands import input_view
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word


class SoftmaxArguments(NamedTuple):
    """The tensor is seen as [outer, size, inner]. An item is a row, or a vector's width of columns."""

    x: Elements
    y: Elements
    outer: Word
    size: Word
    inner: Word
    items_per_task: Word


class Softmax(NumbaKernel):
    """Three vectorised passes over a row while it is in cache."""

    name = "simd"
    dtypes = FLOAT32
    in_place = True

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.input(0).size:
            return launch
        target = self.target(context)
        x = contiguous(launch, target, input_view(call, 0))
        shape = x.spec.shape
        axis = call.attributes["axis"] % len(shape)
        outer = prod(shape[:axis])
        inner = prod(shape[axis + 1 :])
        items = outer * ceil_div(inner, target.isa.lanes(call.dtype))
        items_per_task = ceil_div(items, target.task_count(cost_of("Exp") * x.spec.size))
        arguments = SoftmaxArguments(
            x=x.address,
            y=Address.output(),
            outer=outer,
            size=shape[axis],
            inner=inner,
            items_per_task=items_per_task,
        )
        function = target.routine("softmax.along_rows" if inner == 1 else "softmax.along_columns", call.dtype)
        launch.add(Step(function, arguments, tasks=ceil_div(items, items_per_task)))
        return launch
