"""Runs launches: one at a time, or several together as a CUDA graph."""

import ctypes
from collections.abc import Sequence
from functools import cache

import numpy as np

from kernelbay import BoundLaunch, Context
from kernelbay.ops import Tensor
from kernelbay_cuda.array import GpuArray
from kernelbay_cuda.device import CudaDevice
from kernelbay_cuda.launch import STATUS_WORDS, Launch, LibraryCall
from kernelbay_cuda.machines import Work

_WORD = np.dtype(np.int64)
_FEWEST_CHECKS = 256
_CAPTURES_IN_A_RUN = 3


def device_of(context: Context) -> CudaDevice:
    assert isinstance(context.device, CudaDevice)
    return context.device


class _Status:
    """The words in which checks report. They lie in the host's memory, so reading them costs no copy."""

    def __init__(self, device: CudaDevice, checks: int) -> None:
        self.checks = checks
        count = checks * STATUS_WORDS
        address = device.machine.allocate_on_host(count * _WORD.itemsize)
        self._words = (ctypes.c_int64 * count).from_address(address)
        self.tensor = GpuArray(
            owner=None, address=address, shape=(count,), dtype=_WORD, strides=(_WORD.itemsize,)
        )
        self.clear(checks)

    def clear(self, checks: int) -> None:
        ctypes.memset(self.tensor.address, 0, checks * STATUS_WORDS * _WORD.itemsize)

    def first_fault(self, checks: int) -> tuple[int, int] | None:
        """Return the number of the first check that has failed and the value at fault, or None."""
        failures = self._words[: checks * STATUS_WORDS : STATUS_WORDS]
        if 1 not in failures:
            return None
        check = failures.index(1)
        return check, self._words[check * STATUS_WORDS + 1]


class _Spares:
    """The scratch memory and the status that all launches share, since they run one at a time.

    Each is replaced when it is too small. A captured graph holds addresses, so it keeps those that it got.
    """

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._scratch: Tensor | None = None
        self._status: _Status | None = None

    def scratch(self, size: int) -> Tensor:
        if self._scratch is None or self._scratch.shape[0] < size:
            self._scratch = None  # Its memory may be needed for the new one.
            self._scratch = self._device.empty((size + size // 4,), np.dtype(np.uint8))
        return self._scratch

    def status(self, checks: int) -> _Status:
        if self._status is None or self._status.checks < checks:
            self._status = _Status(self._device, max(2 * checks, _FEWEST_CHECKS))
        return self._status


@cache
def _spares_of(device: CudaDevice) -> _Spares:
    return _Spares(device)


class ReadyLaunch:
    """A launch whose steps are compiled, and whose table is on the GPU."""

    def __init__(self, launch: Launch, context: Context) -> None:
        device = device_of(context)
        self._machine = device.machine
        self._spares = _spares_of(device)
        self.errors = launch.errors
        self.scratch_bytes = launch.scratch_bytes
        self.table = None if launch.table is None else device.upload(launch.table)
        self.queues = [
            self._machine.ready(step, context.cache_dir)
            for step in launch.steps
            if isinstance(step, LibraryCall) or step.grid.blocks > 0
        ]

    def run(self, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> None:
        """Run to the end, and raise if a check has found a fault in the data."""
        checks = len(self.errors)
        with self._machine.in_use():
            status = self._spares.status(checks)
            if checks:
                status.clear(checks)
            tensors = [status.tensor, self._spares.scratch(self.scratch_bytes), self.table, *inputs, *outputs]
            try:
                for queue in self.queues:
                    queue(tensors)
            finally:
                self._machine.finish()
            if checks and (fault := status.first_fault(checks)):
                check, value = fault
                raise self.errors[check](value)


class LaunchSequence:
    """Runs consecutive launches. This is the backend's "sequence" delegate.

    The first run queues them one by one, which lets a library load its code, and spares a shape that never
    comes again the capture. The second captures them as a CUDA graph, which one call then queues.
    """

    def __init__(self, context: Context, launches: Sequence[BoundLaunch]) -> None:
        device = device_of(context)
        self._machine = device.machine
        self._has_run = False
        self._replay: Work | None = None
        self._launches: list[ReadyLaunch] = [bound.launch for bound in launches]
        self._errors = [
            (position, error) for position, ready in enumerate(self._launches) for error in ready.errors
        ]
        with self._machine.in_use():
            spares = _spares_of(device)
            self._status = spares.status(len(self._errors))
            scratch = spares.scratch(max(ready.scratch_bytes for ready in self._launches))
        self._tensors = []
        """For each launch. A graph holds only addresses, so this is what keeps its tensors alive."""
        first_word = 0
        for bound, ready in zip(launches, self._launches):
            status = self._status.tensor[first_word:]
            self._tensors.append([status, scratch, ready.table, *bound.inputs, *bound.outputs])
            first_word += len(ready.errors) * STATUS_WORDS

    def __call__(self) -> tuple[int, Exception] | None:
        """Run them all. Return None, or the position of the first that failed and its error."""
        checks = len(self._errors)
        with self._machine.in_use():
            if self._replay is None and self._has_run:
                self._replay = self._capture()
            if checks:
                self._status.clear(checks)
            try:
                (self._replay or self._queue_each)()
            finally:
                self._machine.finish()
            self._has_run = True
            fault = self._status.first_fault(checks) if checks else None
        if fault is None:
            return None
        check, value = fault
        position, error = self._errors[check]
        return position, error(value)

    def _capture(self) -> Work | None:
        """If other threads spoil every attempt, this run does without a graph, and the next tries again."""
        for _ in range(_CAPTURES_IN_A_RUN):
            if replay := self._machine.capture(self._queue_each):
                return replay
        return None

    def _queue_each(self) -> None:
        for ready, tensors in zip(self._launches, self._tensors):
            for queue in ready.queues:
                queue(tensors)
