"""Range, as models use it to number the positions of their tokens."""

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import NativeLaunch
from kernelbay_numba.steps.copy import add_copy
from kernelbay_numba.steps.operands import output_view
from kernelbay_numba.steps.views import View
from kernelbay_numba.target import NumbaKernel

_MOST_ELEMENTS = 2**16  # A launch holds its table for as long as its plan lives.


class Range(NumbaKernel):
    """The bounds are known when the launch is made, so a run only copies a table."""

    name = "table"
    dtypes = ("int64", "int32")

    def declines(self, call: Call) -> str | None:
        if call.outputs[0].size > _MOST_ELEMENTS:
            return f"makes at most {_MOST_ELEMENTS} elements"
        return None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = output_view(call)
        (start,) = call.input(0).tolist()
        (delta,) = call.input(2).tolist()
        table = (start + delta * np.arange(y.spec.size)).astype(y.spec.dtype)
        add_copy(launch, self.target(context), View(table, Spec.of(table)), y)
        return launch
