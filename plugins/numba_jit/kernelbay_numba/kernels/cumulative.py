"""CumSum and CumProd. One task runs along a whole line, so the bits do not depend on the threads."""

from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import NativeLaunch
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.steps.boxes import box_step, walk_along
from kernelbay_numba.steps.copy import add_fill, contiguous
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import AxisRange, View, part, sliced, whole
from kernelbay_numba.target import NumbaKernel

# Along the last axis, each element waits for the one before it.
_COST_IN_A_CHAIN = 8


class NoParameters(NamedTuple):
    """The views say it all: they run backwards for `reverse`, and are shifted by one for `exclusive`."""


class Cumulative(NumbaKernel):
    """Keeps the totals of floats in float64, and those of neighbouring lines in vectors."""

    name = "running"
    dtypes = (*REALS, "int64", "int32", "uint64", "uint32")

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = output_view(call)
        if not y.spec.size:
            return launch
        target = self.target(context)
        x = contiguous(launch, target, input_view(call, 0))
        axis = call.input(1).tolist()[0] % y.spec.ndim
        if call.attributes["reverse"]:
            x = _backwards(x, axis)
            y = _backwards(y, axis)
        if call.attributes["exclusive"]:
            add_fill(launch, target, sliced(y, axis, 0, 1), 0 if self.op == "CumSum" else 1)
            rest = y.spec.shape[axis] - 1
            if not rest:
                return launch
            x = sliced(x, axis, 0, rest)
            y = sliced(y, axis, 1, rest)

        walk = walk_along([x, y], axis)
        dtype = call.dtype.removeprefix("u")  # Integers wrap around, so their sign makes no difference.
        if walk.whole == "rows":
            function = target.routine("cumulative.down_columns", self.op, dtype)
            tasks = target.task_count(walk.size)
        else:
            function = target.routine("cumulative.along_rows", self.op, dtype)
            tasks = target.task_count(_COST_IN_A_CHAIN * walk.size)
        launch.add(box_step(target, function, NoParameters(), walk, tasks=tasks))
        return launch


def _backwards(view: View, axis: int) -> View:
    size = view.spec.shape[axis]
    ranges = whole(view.spec.shape)
    ranges[axis] = AxisRange(size - 1, size, step=-1)
    return part(view, ranges)
