"""A real GPU: numba compiles and launches the routines, and the driver does the rest."""

import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from cuda.bindings import driver

from kernelbay import KernelError
from kernelbay.ops import Tensor
from kernelbay_cuda.launch import LibraryCall, Routine, Step, with_addresses
from kernelbay_cuda.machines import Work
from kernelbay_cuda.routines.language import cuda, signature_of


def _checked(result: tuple[Any, ...]) -> Any:
    """Return the value of a call of the driver, or raise. Each call gives its status, and then any value."""
    status = result[0]
    if status:
        raise KernelError(f"the GPU's driver reports {status.name}")
    return result[-1]


@cache
def _compiled(routine: Routine, signature: object, threads: int) -> Any:
    """Return numba's compiled form of a routine, which `[blocks, threads, stream](...)` queues."""
    return cuda.jit(signature, launch_bounds=threads)(routine)


class Hardware:
    """The `Machine` for the first visible GPU."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with self.in_use():
            self._stream = _checked(driver.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
            self._numba_stream = cuda.external_stream(int(self._stream))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock, cuda.gpus[0]:  # Another library may have made another GPU the current one.
            yield

    def allocate(self, size: int) -> int:
        result = driver.cuMemAlloc(size)
        if result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            return 0
        return int(_checked(result))

    def free(self, address: int) -> None:
        _checked(driver.cuMemFree(address))

    def gpu_of(self, address: int) -> int:
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(_checked(driver.cuPointerGetAttribute(ordinal, address)))

    def copy(self, *, target: int, source: int, size: int) -> None:
        _checked(driver.cuMemcpyAsync(target, source, size, self._stream))

    def bind(self, step: Step | LibraryCall, tensors: Sequence[Tensor]) -> Work:
        if isinstance(step, LibraryCall):
            return step.bind(int(self._stream), tensors)
        compiled = _compiled(step.routine, signature_of(step.arguments), step.grid.threads)
        # numba warns of small grids, which small tensors need.
        with warnings.catch_warnings(action="ignore"):
            queue = compiled[step.grid.blocks, step.grid.threads, self._numba_stream]
        return partial(queue, *with_addresses(step.arguments, tensors))

    def capture(self, works: Sequence[Work]) -> Work:
        """Capture the work as a CUDA graph."""
        # The relaxed mode lets other threads and the garbage collector go on calling CUDA meanwhile.
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _checked(driver.cuStreamBeginCapture(self._stream, relaxed))
        try:
            for work in works:
                work()
        finally:
            ended = driver.cuStreamEndCapture(self._stream)
        graph = _checked(ended)
        instantiated = driver.cuGraphInstantiate(graph, 0)
        driver.cuGraphDestroy(graph)
        executable = _checked(instantiated)

        def replay() -> None:
            _checked(driver.cuGraphLaunch(executable, self._stream))

        weakref.finalize(replay, driver.cuGraphExecDestroy, executable)
        return replay

    def finish(self, stream: int | None = None) -> None:
        _checked(driver.cuStreamSynchronize(self._stream if stream is None else driver.CUstream(stream)))

    def finish_every_stream(self) -> None:
        _checked(driver.cuCtxSynchronize())

    def time(self, work: Work) -> float:
        with self.in_use():
            start, end = cuda.event(), cuda.event()
            start.record(self._numba_stream)
            work()
            end.record(self._numba_stream)
            end.synchronize()
            milliseconds = float(start.elapsed_time(end))
            return milliseconds / 1000
