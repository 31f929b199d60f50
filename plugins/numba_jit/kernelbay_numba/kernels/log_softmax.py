"""LogSoftmax along any axis."""

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import NativeLaunch
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.expression import cost_of
from kernelbay_numba.steps.lines import along_lines
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.target import NumbaKernel


class LogSoftmax(NumbaKernel):
    """Three vectorised passes over a line while it is in cache, of which only the last writes."""

    name = "simd"
    dtypes = FLOAT32
    follows_layout = True

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        return along_lines(
            self.target(context),
            input_view(call, 0),
            output_view(call),
            axis=call.attributes["axis"],
            routine="log_softmax.along",
            cost_per_element=cost_of("Exp"),
        )
