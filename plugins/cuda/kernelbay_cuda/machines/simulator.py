"""numba's simulator, which runs the routines as Python on the host's memory. It is for tests."""

import ctypes
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from kernelbay import Array, Device
from kernelbay.ops import Tensor
from kernelbay_cuda.launch import Pointer, Step, resolved
from kernelbay_cuda.machines import Work
from kernelbay_cuda.routines.language import cuda

_CAPACITY = 2**30


class _Elements:
    """A pointer that raises where a GPU would reach outside the tensor."""

    def __init__(self, tensors: Sequence[Tensor], pointer: Pointer) -> None:
        tensor, dtype = tensors[pointer.tensor], np.dtype(pointer.dtype)
        start, end = tensor.bounds
        self._values = np.frombuffer((ctypes.c_char * (end - start)).from_address(start), dtype)
        self._origin = (pointer.address(tensors) - start) // dtype.itemsize

    def _place(self, index: int) -> int:
        if self._origin + index < 0:
            raise IndexError(f"element {index} lies before the tensor")
        return int(self._origin + index)

    def __getitem__(self, index: int) -> Any:
        return self._values[self._place(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self._values[self._place(index)] = self._values.dtype.type(value)


class Simulator:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._memory: dict[int, Array] = {}

    def in_use(self) -> AbstractContextManager[object]:
        return self._lock

    def allocate(self, size: int) -> int:
        if size + sum(block.size for block in self._memory.values()) > _CAPACITY:
            return 0
        block = np.empty(size, np.uint8)
        self._memory[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address: int) -> None:
        del self._memory[address]

    def gpu_of(self, address: int) -> int:
        return 0

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def bound(self, step: Step, tensors: Sequence[Tensor]) -> Work:
        if not step.threads:
            return partial(
                step.routine, 0, *resolved(step.arguments, lambda pointer: pointer.address(tensors))
            )
        arguments = resolved(step.arguments, partial(_Elements, tensors))
        routine = cuda.jit(device=True)(step.routine)

        def thread() -> None:
            with np.errstate(all="ignore"):  # a GPU gives infinity or NaN in silence
                routine(*arguments)

        work: Work = cuda.jit(thread)[step.blocks, step.threads]
        return work

    def recorded(self, works: Sequence[Work]) -> Work:
        return lambda: [work() for work in works]

    def finish(self, stream: int | None = None) -> None:
        """Everything has run by the time that it is queued."""

    def finish_every_stream(self) -> None:
        """As `finish`."""

    def time(self, work: Work) -> float:
        return Device().time(work)  # the host's clock, since the simulator's events keep no time
