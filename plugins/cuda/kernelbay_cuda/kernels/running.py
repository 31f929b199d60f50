"""Runs launches: one at a time, or several together as a CUDA graph."""

from collections.abc import Callable, Sequence

import numpy as np

from kernelbay import BoundLaunch, Context
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.launch import Launch, LibraryCall

_NO_FAULT = np.zeros(2, np.int64)


def device_of(context: Context) -> CudaDevice:
    assert isinstance(context.device, CudaDevice)
    return context.device


class _ReadyLaunch:
    """A launch whose steps are compiled and bound to their tensors."""

    def __init__(self, device: CudaDevice, bound: BoundLaunch) -> None:
        self._device = device
        self._launch: Launch = bound.launch
        self._status = device.upload(_NO_FAULT) if self._launch.error else None
        # The steps hold only addresses, so this list is what keeps their tensors alive.
        self._tensors = [*bound.inputs, self._status, *bound.outputs]
        self.works = [
            device.machine.bind(step, self._tensors)
            for step in self._launch.steps
            if isinstance(step, LibraryCall) or step.grid.blocks > 0
        ]

    def take_fault(self) -> Exception | None:
        """Return what the steps found wrong with the data, if anything, and clear it for the next run."""
        if not self._launch.error:
            return None
        failed, value = self._device.download(self._status).tolist()
        if not failed:
            return None
        self._device.write(_NO_FAULT, self._status)
        return self._launch.error(value)


def run_launch(device: CudaDevice, bound: BoundLaunch) -> None:
    """Run one launch to its end, and raise if it found a fault in the data."""
    with device.machine.in_use():
        ready = _ReadyLaunch(device, bound)
        try:
            for work in ready.works:
                work()
        finally:
            device.machine.finish()
        if error := ready.take_fault():
            raise error


def capture(context: Context, launches: Sequence[BoundLaunch]) -> Callable[[], tuple[int, Exception] | None]:
    """Capture consecutive launches as one CUDA graph. This is the backend's "sequence" delegate.

    The result runs them all. It returns None, or the position of the first that failed and its error.
    """
    device = device_of(context)
    machine = device.machine
    with machine.in_use():
        ready_launches = [_ReadyLaunch(device, launch) for launch in launches]
        replay = machine.capture([work for ready in ready_launches for work in ready.works])

    def run() -> tuple[int, Exception] | None:
        with machine.in_use():
            replay()
            machine.finish()
            # Every fault is taken, not only the first, so that none is left over for the next run.
            faults = [ready.take_fault() for ready in ready_launches]
        for position, error in enumerate(faults):
            if error is not None:
                return position, error
        return None

    return run
