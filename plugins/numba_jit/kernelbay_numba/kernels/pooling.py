"""MaxPool and AveragePool. They stand between convolutions, and so work with channels last."""

from functools import reduce

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.native import NativeLaunch
from kernelbay.ops import CHANNELS_LAST, Window, sliding_window
from kernelbay_numba.dtypes import BYTES, FLOAT32
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.sliding import add_pool
from kernelbay_numba.steps.windows import Windows, image_refusal
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import InstructionSet


class Pool(NumbaKernel):
    """Vectors across the channels, with each input loaded once for several windows."""

    name = "sliding"
    layout = CHANNELS_LAST
    takes_slices = True

    def __init__(self, op: str, isa: InstructionSet | None) -> None:
        super().__init__(op, isa)
        self.dtypes = FLOAT32 + BYTES if op == "MaxPool" else FLOAT32

    def declines(self, call: Call) -> str | None:
        return "gives no indices" if len(call.outputs) > 1 else image_refusal(call)

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        x = input_view(call, 0)
        if not x.spec.size:
            return launch
        window = sliding_window(x.spec.shape[2:], call.attributes["kernel_shape"], call.attributes)
        windows = Windows.of(x, window)
        shares = shares_of_windows(call, window, windows) if self.op == "AveragePool" else None
        add_pool(launch, self.target(context), windows, output_view(call), shares)
        return launch


def shares_of_windows(call: Call, window: Window, windows: Windows) -> Array:
    """One over the number of taps that count, for each of an image's windows."""
    counts = []
    for axis, size in enumerate(call.input(0).shape[2:]):
        start, end = 0, size
        if call.attributes["count_include_pad"]:
            start -= window.pads_begin[axis]
            end += window.pads_end[axis]
        taps = np.add.outer(np.arange(window.output[axis]) * window.strides[axis], windows.offsets[axis])
        counts.append(((taps >= start) & (taps < end)).sum(axis=1))
    with np.errstate(divide="ignore"):
        return np.asarray(1 / reduce(np.multiply.outer, counts), call.outputs[0].dtype)
