"""numba's simulator, which runs the routines as Python on the host's memory. It is for tests."""

import ctypes
import inspect
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np

from kernelbay import Array, Device
from kernelbay.ops import Tensor
from kernelbay_cuda.launch import LibraryCall, Pointer, Queue, Step, replace_pointers
from kernelbay_cuda.machines import Work
from kernelbay_cuda.routines import function_for
from kernelbay_cuda.routines.language import Number, cuda

_CAPACITY_BYTES = 2**30


class _CheckedElements:
    """Stands for a pointer in a routine, and raises where a GPU would reach outside the tensor."""

    def __init__(self, tensors: Sequence[Tensor], pointer: Pointer) -> None:
        dtype = np.dtype(pointer.dtype)
        start, end = tensors[pointer.slot].bounds
        self._values = np.frombuffer((ctypes.c_char * (end - start)).from_address(start), dtype)
        self._origin = (pointer.address(tensors) - start) // dtype.itemsize

    def _position(self, index: int) -> int:
        if self._origin + index < 0:
            raise IndexError(f"element {index} lies before the tensor")
        return int(self._origin + index)

    def __getitem__(self, index: int) -> Number:
        return self._values[self._position(index)]

    def __setitem__(self, index: int, value: Number) -> None:
        self._values[self._position(index)] = self._values.dtype.type(value)


class Simulator:
    """The `Machine` that needs no GPU. It runs each piece of work as soon as it is queued."""

    name = "numba's CUDA simulator"

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._memory: dict[int, Array] = {}

    def in_use(self) -> AbstractContextManager[object]:
        return self._lock

    def allocate(self, size: int) -> int:
        if size + sum(taken.size for taken in self._memory.values()) > _CAPACITY_BYTES:
            return 0
        memory = np.empty(size, np.uint8)
        self._memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    def allocate_on_host(self, size: int) -> int:
        return self.allocate(size)

    def free(self, address: int) -> None:
        del self._memory[address]

    def gpu_of(self, address: int) -> int:
        return 0

    def copy(self, *, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def ready(self, step: Step | LibraryCall, cache_dir: Path | None) -> Queue:
        assert isinstance(step, Step), "no library runs on the simulator"
        with self._lock:  # While a routine runs, the simulator puts an object of its own in place of `cuda`.
            function = function_for(step.routine)
            routine = cuda.jit(device=True)(function)
        in_order = inspect.signature(function).bind(**step.arguments).args

        def queue(tensors: Sequence[Tensor]) -> None:
            arguments = replace_pointers(in_order, partial(_CheckedElements, tensors))

            def thread() -> None:
                with np.errstate(all="ignore"):  # A GPU gives infinity or NaN in silence.
                    routine(*arguments)

            cuda.jit(thread)[step.grid.blocks, step.grid.threads]()

        return queue

    def capture(self, work: Work) -> None:
        """The simulator has no graphs."""

    def finish(self, stream: int | None = None) -> None:
        """There is nothing to wait for."""

    def finish_every_stream(self) -> None:
        """There is nothing to wait for."""

    def time(self, work: Work) -> float:
        """Time the work by the host's clock, since the simulator's events keep no time."""
        return Device().time(work)
