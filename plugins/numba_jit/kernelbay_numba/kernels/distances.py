"""CDist: the distances between two sets of rows."""

from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import ceil_div, round_up
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.operands import input_view
from kernelbay_numba.steps.views import permuted
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import FMAS_PER_OPERATION, Elements, Word

ROWS_AT_ONCE = 8
"""So many rows of A share each load from B, and their sums keep the FMA units busy."""


class DistanceArguments(NamedTuple):
    """y[i, j] = the sum over f of (a[i, f] - b[f, j])², or its root."""

    a: Elements
    b: Elements
    y: Elements
    rows: Word
    columns: Word
    features: Word
    takes_root: Word
    rows_per_task: Word


class Distances(NumbaKernel):
    """Sums squared differences. The quicker |a|² - 2ab + |b|² would cancel for the nearest rows."""

    name = "simd"
    dtypes = REALS

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = call.outputs[0]
        if not y.size:
            return launch
        target = self.target(context)
        rows, features = call.input(0).shape
        tasks = target.task_count(2 * y.size * features // FMAS_PER_OPERATION)
        rows_per_task = round_up(ceil_div(rows, tasks), ROWS_AT_ONCE)
        arguments = DistanceArguments(
            a=contiguous(launch, target, input_view(call, 0)).address,
            b=contiguous(launch, target, permuted(input_view(call, 1), (1, 0))).address,
            y=Address.output(),
            rows=rows,
            columns=y.shape[1],
            features=features,
            takes_root=call.attributes["metric"] == "euclidean",
            rows_per_task=rows_per_task,
        )
        function = target.routine("distances.distances", call.dtype)
        launch.add(Step(function, arguments, tasks=ceil_div(rows, rows_per_task)))
        return launch
