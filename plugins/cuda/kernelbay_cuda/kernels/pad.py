"""The kernel for Pad."""

from collections.abc import Iterator

import numpy as np

from kernelbay import Call, PerfRecord
from kernelbay.ops import pad_widths
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import MOVED_DTYPES, CudaKernel
from kernelbay_cuda.launch import OUTPUT, TABLE, Launch, Pointer, Routine, Step, input_slot
from kernelbay_cuda.steps import bits_pointer


class Pad(CudaKernel):
    """A thread to each element of the result."""

    name = "direct"
    dtypes = MOVED_DTYPES

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        x, value, axes, y = call.input(0), call.inputs[2], call.inputs[3], call.outputs[0]
        widths = pad_widths(x.ndim, call.input(1).tolist(), axes.tolist() if axes else None)
        # A negative pad removes elements before any are added.
        first_kept = 0
        table = []
        for axis in reversed(range(x.ndim)):
            before, after = widths[axis]
            first_kept += max(-before, 0) * x.strides[axis]
            kept_size = max(x.shape[axis] + min(before, 0) + min(after, 0), 0)
            table.append((y.shape[axis], max(before, 0), kept_size, x.strides[axis]))

        x_data = bits_pointer(input_slot(0), x, first_kept)
        step = Step(
            Routine(
                "pad.padding", mode=call.attributes["mode"], has_value=value is not None, dtype=x_data.dtype
            ),
            device.limits.looping_grid(y.size),
            x=x_data,
            value=x_data
            if value is None
            else bits_pointer(input_slot(2), value),  # A stand-in is never read.
            y=bits_pointer(OUTPUT, y),
            table=Pointer(TABLE, "int64"),
            count=y.size,
            rank=x.ndim,
        )
        return Launch([step], table=np.array(table, np.int64))


def kernels() -> Iterator[CudaKernel]:
    yield Pad("Pad")
