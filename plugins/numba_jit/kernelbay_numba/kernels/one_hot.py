"""OneHot."""

import numpy as np

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import NativeLaunch
from kernelbay.ops import BOOL, FLOATS, NUMBERS, dtype_name
from kernelbay_numba.steps.boxes import Walk, box_step
from kernelbay_numba.steps.copy import add_copy
from kernelbay_numba.steps.indices import COST_PER_INDEX, IndexedAxis, converted, restrided
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import sliced
from kernelbay_numba.steps.walk import axes_of
from kernelbay_numba.target import NumbaKernel


class OneHot(NumbaKernel):
    """Fills the result with one value, and writes the other at each index that is in range."""

    name = "fill"
    dtypes = NUMBERS + BOOL

    def declines(self, call: Call) -> str | None:
        return "takes no indices of uint64" if call.input(0).dtype == np.uint64 else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = output_view(call)
        if not y.spec.size:
            return launch
        target = self.target(context)
        values = input_view(call, 2)
        off = restrided(sliced(values, 0, 0, 1), (), ())
        on = restrided(sliced(values, 0, 1, 1), (), ())
        add_copy(launch, target, off, y)

        index_dtype = "float64" if dtype_name(call.input(0).dtype) in FLOATS else "int64"
        indices = converted(launch, target, input_view(call, 0), np.dtype(index_dtype))
        axis = call.attributes["axis"] % y.spec.ndim
        strides = y.spec.strides
        views = [restrided(y, indices.spec.shape, strides[:axis] + strides[axis + 1 :]), on, indices]
        walk = Walk(views, axes_of(views))
        function = target.routine("one_hot.mark", index_dtype, y.spec.dtype.itemsize)
        tasks = target.task_count(COST_PER_INDEX * walk.size)
        launch.add(box_step(target, function, IndexedAxis.of(y.spec, axis), walk, tasks=tasks))
        return launch
