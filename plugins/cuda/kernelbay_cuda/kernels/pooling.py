"""The kernel for pooling, in any number of spatial axes."""

from collections.abc import Iterator
from math import prod

from kernelbay import Call, PerfRecord
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.kernels.base import CudaKernel
from kernelbay_cuda.kernels.images import input_image
from kernelbay_cuda.launch import OUTPUT, Launch, Routine, Step
from kernelbay_cuda.steps import pointer


class Pooling(CudaKernel):
    """A thread to each window."""

    name = "direct"

    def declines(self, call: Call) -> str | None:
        return "does not give the indices" if len(call.outputs) > 1 else None

    def make_launch(self, call: Call, record: PerfRecord, device: CudaDevice) -> Launch:
        y = call.outputs[0]
        window_shape = tuple(call.attributes["kernel_shape"])
        routine = Routine(
            "windows.pooling",
            window_shape=window_shape,
            average=call.name == "AveragePool",
            count_pads=bool(call.attributes.get("count_include_pad")),
        )
        step = Step(
            routine,
            device.limits.looping_grid(y.size),
            x=input_image(call, window_shape),
            y=pointer(OUTPUT, y),
            count=y.size,
            channels=y.shape[1],
            area=prod(y.shape[2:]),
        )
        return Launch([step])


def kernels() -> Iterator[CudaKernel]:
    yield Pooling("MaxPool")
    yield Pooling("AveragePool")
