"""What all kernels share: running a launch, alone or with others as one CUDA graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelbay import BoundLaunch, Call, Context, Kernel, PerfRecord
from kernelbay.ops import Tensor
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.launch import Launch

FLOATS = ("float32", "float16")
_NO_FAULT = np.zeros(2, np.int64)


def device_of(context: Context) -> CudaDevice:
    assert isinstance(context.device, CudaDevice)
    return context.device


class CudaKernel(Kernel):
    device = "cuda"
    dtypes: Sequence[str] | None = FLOATS
    priority = 100

    def __init__(self, op: str, **place: Any) -> None:
        self.domain, _, self.op = op.rpartition(".")
        vars(self).update(place)

    def plan(self, call: Call, record: Any, device: CudaDevice) -> Launch:
        """The launch for a call whose output is not empty."""
        raise NotImplementedError

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> Launch:
        return self.plan(call, record, device_of(context)) if call.outputs[0].size else Launch([])

    def run(
        self, launch: Any, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], context: Context
    ) -> None:
        device = device_of(context)
        with device.machine.in_use():
            bound = _Bound(device, BoundLaunch(launch, inputs, outputs))
            try:
                for work in bound.works:
                    work()
            finally:
                device.machine.finish()
            if error := bound.fault():
                raise error


class _Bound:
    def __init__(self, device: CudaDevice, given: BoundLaunch) -> None:
        self._device = device
        self._launch: Launch = given.launch
        self._status = device.upload(_NO_FAULT) if self._launch.error else None
        self._tensors = [*given.inputs, self._status, *given.outputs]
        self.works = [device.machine.bound(step, self._tensors) for step in self._launch.steps if step.blocks]

    def fault(self) -> Exception | None:
        """What the steps found wrong with the data since it was last asked."""
        if not self._launch.error:
            return None
        failed, value = self._device.download(self._status).tolist()
        if not failed:
            return None
        self._device.write(_NO_FAULT, self._status)
        return self._launch.error(value)


def captured(context: Context, launches: Sequence[BoundLaunch]) -> Callable[[], tuple[int, Exception] | None]:
    """The "sequence" delegate."""
    device = device_of(context)
    machine = device.machine
    with machine.in_use():
        bound = [_Bound(device, launch) for launch in launches]
        replay = machine.recorded([work for each in bound for work in each.works])

    def run() -> tuple[int, Exception] | None:
        with machine.in_use():
            replay()
            machine.finish()
            faults = [(number, error) for number, each in enumerate(bound) if (error := each.fault())]
        return faults[0] if faults else None

    return run
