"""The `cuda` device: the first visible GPU."""

from collections.abc import Callable
from functools import cache, lru_cache
from math import prod
from typing import Any

import numpy as np

from kernelbay import Array, Device, DTypeError, Spec
from kernelbay.native import ProcessLock, delaying_forks
from kernelbay.ops import DType, Shape, Tensor, dense_strides
from kernelbay_cuda import dlpack, driver
from kernelbay_cuda.array import GpuArray
from kernelbay_cuda.launch import input_slot
from kernelbay_cuda.machines import Machine
from kernelbay_cuda.memory import Pool, size_class
from kernelbay_cuda.steps import UNSIGNED_OF_SIZE, GridLimits, copy_step


class CudaDevice(Device):
    """The GPU as the runtime sees it. Its work has ended when a call returns, so any stream may go on."""

    name = "cuda"

    def __init__(self) -> None:
        self.simulated = driver.simulating()
        if self.simulated:  # The simulator starts one of the host's threads for each thread of a block.
            self.limits = GridLimits(threads=4, most_blocks=2)
        else:
            self.limits = GridLimits(threads=256, most_blocks=2**20)
        self._starting = ProcessLock()
        self._started: tuple[Machine, Pool] | None = None

    def _start(self) -> tuple[Machine, Pool]:
        """Start the machine. That initialises CUDA, so it waits until a GPU is asked for."""
        with self._starting.held(), delaying_forks():
            if not self._started:
                machine: Machine
                if self.simulated:
                    from kernelbay_cuda.machines.simulator import Simulator

                    machine = Simulator()
                else:
                    from kernelbay_cuda.machines.hardware import Hardware

                    machine = Hardware()
                self._started = machine, Pool(machine)
            return self._started

    @property
    def machine(self) -> Machine:
        machine, _ = self._started or self._start()
        return machine

    def describe(self) -> str:
        if self._started or self.simulated:
            return self.machine.name
        return driver.gpu_name_from_a_child()

    def adopt(self, given: Any) -> Tensor | None:
        if isinstance(given, GpuArray):
            if given.is_lent:  # Nothing says which stream the other library uses.
                with self.machine.in_use():
                    self.machine.finish_every_stream()
            return given
        # DLPack goes first: PyTorch names no stream in its `__cuda_array_interface__`.
        device_type, number = given.__dlpack_device__() if hasattr(given, "__dlpack_device__") else (None, 0)
        if device_type in dlpack.GPU_TYPES:
            _require_first_gpu(number)
            tensor = _borrowed(given)
            stream = dlpack.DEFAULT_STREAM
        elif interface := getattr(given, "__cuda_array_interface__", None):
            tensor = _described(interface, given)
            stream = interface.get("stream") or dlpack.DEFAULT_STREAM
        else:
            return None
        if tensor.dtype.itemsize not in UNSIGNED_OF_SIZE:
            raise ValueError(f"the GPU cannot hold {tensor.dtype}")
        if any(offset % tensor.dtype.itemsize for offset in (tensor.address, *tensor.strides)):
            raise ValueError("a tensor on the GPU must be aligned")
        machine = self.machine
        with machine.in_use():
            if tensor.size:
                _require_first_gpu(machine.gpu_of(tensor.address))
            machine.finish(stream)
        return tensor

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[Shape, DType], GpuArray]:
        if dtype.hasobject or dtype.itemsize not in UNSIGNED_OF_SIZE:
            raise DTypeError(f"the GPU cannot hold {'strings' if dtype.hasobject else dtype}")
        _, pool = self._started or self._start()
        size, strides = _dense_layout(tuple(shape), dtype.itemsize)

        def allocate(shape: Shape, dtype: DType) -> GpuArray:
            allocation = pool.take(size)
            return GpuArray(
                owner=allocation, address=allocation.region.address, shape=shape, dtype=dtype, strides=strides
            )

        return allocate

    def view(self, memory: Tensor, offset: int, spec: Spec) -> GpuArray:
        if spec.strided:
            strides = _in_bytes(spec.strided, spec.dtype)
        else:
            _, strides = _dense_layout(spec.shape, spec.dtype.itemsize)
        return GpuArray(
            owner=memory.owner,
            address=memory.address + offset,
            shape=spec.shape,
            dtype=spec.dtype,
            strides=strides,
        )

    def copy(self, source: Tensor, target: Tensor) -> None:
        if source.is_dense and target.is_dense:
            self._transfer(target=target.address, source=source.address, size=source.nbytes)
            return
        machine = self.machine
        # All runtimes share the device, so it has no cache folder.
        queue = machine.ready(copy_step(self.limits, Spec.of(source), Spec.of(target)), cache_dir=None)
        unused_slots = [None] * input_slot(0)
        with machine.in_use():
            queue([*unused_slots, source, target])
            machine.finish()

    def overlap(self, first: Tensor, second: Tensor) -> bool:
        first_start, first_end = first.bounds
        second_start, second_end = second.bounds
        return bool(max(first_start, second_start) < min(first_end, second_end))

    def upload(self, array: Array) -> Tensor:
        tensor = self.empty(array.shape, array.dtype)
        self.write(array, tensor)
        return tensor

    def write(self, array: Array, target: Tensor) -> None:
        dense = np.asarray(array, order="C")
        self._transfer(target=target.address, source=dense.ctypes.data, size=dense.nbytes)

    def download(self, tensor: Tensor) -> Array:
        if not tensor.is_dense:
            dense = self.empty(tensor.shape, tensor.dtype)
            self.copy(tensor, dense)
            tensor = dense
        array = np.empty(tensor.shape, tensor.dtype)
        self.read(tensor, array)
        return array

    def read(self, tensor: Tensor, target: Array) -> None:
        self._transfer(target=target.ctypes.data, source=tensor.address, size=target.nbytes)

    def _transfer(self, target: int, source: int, size: int) -> None:
        if size:
            machine = self.machine
            with machine.in_use():
                machine.copy(target=target, source=source, size=size)
                machine.finish()

    def time(self, work: Callable[[], object]) -> float:
        return self.machine.time(work)


@cache
def shared_device() -> CudaDevice:
    """Return the one device that all runtimes share, and with it its memory and its stream."""
    return CudaDevice()


@lru_cache(maxsize=1024)
def _dense_layout(shape: Shape, itemsize: int) -> tuple[int, Shape]:
    """Return the size that the pool gives a dense tensor, and its strides in bytes."""
    return size_class(prod(shape) * itemsize), tuple(stride * itemsize for stride in dense_strides(shape))


def _in_bytes(strides: Shape, dtype: DType) -> Shape:
    return tuple([stride * dtype.itemsize for stride in strides])


def _require_first_gpu(number: int) -> None:
    if number != 0:
        raise ValueError(f"it is on GPU {number}, and only GPU 0 is used; choose with CUDA_VISIBLE_DEVICES")


def _borrowed(given: dlpack.Exporter) -> GpuArray:
    lent = dlpack.Borrowed(given)
    return GpuArray(
        owner=lent, address=lent.address, shape=lent.shape, dtype=lent.dtype, strides=lent.strides
    )


def _described(interface: dict[str, Any], owner: object) -> GpuArray:
    """Return the tensor behind a `__cuda_array_interface__`."""
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if interface.get("mask") is not None:
        raise ValueError("its mask would be ignored")
    if dtype.kind not in "biufc" or not dtype.isnative:
        raise ValueError(f"the GPU cannot hold {dtype}")
    address, read_only = interface["data"]
    strides = tuple(interface.get("strides") or _in_bytes(dense_strides(shape), dtype))
    return GpuArray(
        owner=owner, address=address, shape=shape, dtype=dtype, strides=strides, read_only=read_only
    )
