"""A real GPU, through its driver."""

import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_int, c_void_p
from pathlib import Path
from typing import Any

from kernelbay import KernelError, OutOfMemoryError
from kernelbay.ops import Tensor
from kernelbay_cuda import driver
from kernelbay_cuda.launch import LibraryCall, Queue, Step
from kernelbay_cuda.machines import Work
from kernelbay_cuda.machines.arguments import PackedArguments
from kernelbay_cuda.machines.code_cache import CodeCache, Compiled

# The driver's constants.
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_POINTER_DEVICE_ORDINAL = 9
_STREAM_NON_BLOCKING = 1
_HOST_MEMORY_MAPPED = 2
_CAPTURE_RELAXED = 2
_VERSIONS_PER_MAJOR = 1000


def _check(status: int) -> None:
    if status:
        kind = OutOfMemoryError if status == driver.OUT_OF_MEMORY else KernelError
        raise kind(f"the GPU's driver reports {driver.meaning(status)}")


def _new(create: Callable[..., int], *arguments: Any) -> int:
    """Return the handle or address that a function of the driver writes to its first argument."""
    handle = c_void_p()
    _check(create(byref(handle), *arguments))
    return handle.value or 0


class _Turn:
    """One thread's turn on the GPU. Its own context, which may be another GPU's, comes back afterwards."""

    def __init__(self, context: int) -> None:
        self._context = context
        self._lock = threading.RLock()
        self._push = driver.library().cuCtxPushCurrent_v2
        self._pop = driver.library().cuCtxPopCurrent_v2
        self._popped = byref(c_void_p())

    def __enter__(self) -> None:
        _check(self._push(self._context))
        try:
            self._lock.acquire()
        except BaseException:  # The wait may be interrupted.
            self._pop(self._popped)
            raise

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        self._pop(self._popped)


class Hardware:
    """The `Machine` for the first visible GPU. Making it initialises CUDA."""

    def __init__(self) -> None:
        self._driver = driver.library()
        gpu, self.name = driver.first_gpu()
        major, minor, version = c_int(), c_int(), c_int()
        _check(self._driver.cuDeviceGetAttribute(byref(major), _CAPABILITY_MAJOR, gpu))
        _check(self._driver.cuDeviceGetAttribute(byref(minor), _CAPABILITY_MINOR, gpu))
        _check(self._driver.cuDriverGetVersion(byref(version)))
        self._code = CodeCache((major.value, minor.value), driver_major=version.value // _VERSIONS_PER_MAJOR)
        self._functions: dict[bytes, int] = {}
        # The primary context is the one that PyTorch and CuPy use, so their memory is valid in it.
        self._turn = _Turn(_new(self._driver.cuDevicePrimaryCtxRetain, gpu))
        with self.in_use():
            self._stream = _new(self._driver.cuStreamCreate, _STREAM_NON_BLOCKING)

    def in_use(self) -> _Turn:
        return self._turn

    def ready(self, step: Step | LibraryCall, cache_dir: Path | None) -> Queue:
        if isinstance(step, LibraryCall):
            with self.in_use():
                return step.ready(self._stream)
        compiled = self._code.find(step, cache_dir)
        function = self._functions.get(compiled.cubin) or self._load(compiled)
        arguments = PackedArguments(step.arguments[name] for name in compiled.parameters)
        blocks, threads = step.grid
        launch_kernel = self._driver.cuLaunchKernel
        stream = self._stream
        shared_bytes = 0

        def queue(tensors: Sequence[Tensor]) -> None:
            arguments.point_to(tensors)
            _check(
                launch_kernel(
                    function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, arguments.address, None
                )
            )

        return queue

    def _load(self, compiled: Compiled) -> int:
        with self.in_use():
            module = _new(self._driver.cuModuleLoadData, compiled.cubin)
            function = _new(self._driver.cuModuleGetFunction, module, compiled.entry.encode())
        return self._functions.setdefault(compiled.cubin, function)

    def allocate(self, size: int) -> int:
        address = c_void_p()
        status = self._driver.cuMemAlloc_v2(byref(address), size)
        if status != driver.OUT_OF_MEMORY:
            _check(status)
        return 0 if status else address.value or 0

    def allocate_on_host(self, size: int) -> int:
        return _new(self._driver.cuMemHostAlloc, size, _HOST_MEMORY_MAPPED)

    def free(self, address: int) -> None:
        _check(self._driver.cuMemFree_v2(address))

    def gpu_of(self, address: int) -> int:
        number = c_int()
        _check(self._driver.cuPointerGetAttribute(byref(number), _POINTER_DEVICE_ORDINAL, address))
        return number.value

    def copy(self, *, target: int, source: int, size: int) -> None:
        _check(self._driver.cuMemcpyAsync(target, source, size, self._stream))

    def capture(self, work: Work) -> Work | None:
        """Capture the work as a CUDA graph. A thread that waits for the whole GPU meanwhile spoils it."""
        graph = c_void_p()
        # The relaxed mode lets other threads and the garbage collector go on calling CUDA.
        _check(self._driver.cuStreamBeginCapture_v2(self._stream, _CAPTURE_RELAXED))
        is_whole = False
        try:
            work()
            is_whole = True
        except (KernelError, OutOfMemoryError):
            pass  # If the work itself is at fault, it raises again when it is run uncaptured.
        finally:
            is_spoilt = self._driver.cuStreamEndCapture(self._stream, byref(graph))
        if is_spoilt:
            return None
        try:
            return self._replay_of(graph) if is_whole else None
        finally:
            self._driver.cuGraphDestroy(graph)

    def _replay_of(self, graph: c_void_p) -> Work:
        executable = _new(self._driver.cuGraphInstantiateWithFlags, graph, 0)
        launch_graph = self._driver.cuGraphLaunch
        stream = self._stream

        def replay() -> None:
            _check(launch_graph(executable, stream))

        weakref.finalize(replay, self._driver.cuGraphExecDestroy, executable).atexit = False
        return replay

    def finish(self, stream: int | None = None) -> None:
        _check(self._driver.cuStreamSynchronize(self._stream if stream is None else stream))

    def finish_every_stream(self) -> None:
        _check(self._driver.cuCtxSynchronize())

    def time(self, work: Work) -> float:
        with self.in_use():
            start = _new(self._driver.cuEventCreate, 0)
            end = _new(self._driver.cuEventCreate, 0)
            milliseconds = c_float()
            try:
                _check(self._driver.cuEventRecord(start, self._stream))
                work()
                _check(self._driver.cuEventRecord(end, self._stream))
                _check(self._driver.cuEventSynchronize(end))
                _check(self._driver.cuEventElapsedTime(byref(milliseconds), start, end))
            finally:
                self._driver.cuEventDestroy_v2(start)
                self._driver.cuEventDestroy_v2(end)
        return milliseconds.value / 1000
