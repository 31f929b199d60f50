"""The `cuda` device: the first visible GPU."""

import threading
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np

from kernelbay import Array, Device, DTypeError, Spec
from kernelbay.ops import DType, Shape, Tensor, dense_strides
from kernelbay_cuda import dlpack
from kernelbay_cuda.array import GpuArray
from kernelbay_cuda.driver import SIMULATOR
from kernelbay_cuda.machines import Machine
from kernelbay_cuda.memory import Pool
from kernelbay_cuda.steps import UNSIGNED_OF_SIZE, GridLimits, copy_step


class CudaDevice(Device):
    """The GPU as the runtime sees it. Its work has ended when a call returns, so any stream may go on."""

    name = "cuda"

    def __init__(self, gpu_name: str) -> None:
        self._gpu_name = gpu_name
        self.simulated = gpu_name == SIMULATOR
        if self.simulated:  # The simulator starts one of the host's threads for each thread of a block.
            self.limits = GridLimits(threads=4, most_blocks=2)
        else:
            self.limits = GridLimits(threads=256, most_blocks=2**20)
        self._starting = threading.Lock()
        self._started: tuple[Machine, Pool] | None = None

    def _start(self) -> tuple[Machine, Pool]:
        """Start the machine on first use, which is what imports numba."""
        with self._starting:
            if not self._started:
                from kernelbay_cuda.machines import hardware, simulator

                machine = simulator.Simulator() if self.simulated else hardware.Hardware()
                self._started = machine, Pool(machine)
            return self._started

    @property
    def machine(self) -> Machine:
        machine, _ = self._start()
        return machine

    @property
    def _pool(self) -> Pool:
        _, pool = self._start()
        return pool

    def adopt(self, given: Any) -> Tensor | None:
        if isinstance(given, GpuArray):
            return given
        # DLPack goes first: PyTorch names no stream in its `__cuda_array_interface__`.
        if hasattr(given, "__dlpack_device__"):
            device_type, number = given.__dlpack_device__()
            if device_type in dlpack.GPU_TYPES:
                _require_first_gpu(number)
                given = dlpack.Borrowed(given)
        interface = getattr(given, "__cuda_array_interface__", None)
        if not interface:
            return None
        tensor = _described(interface, given)
        with self.machine.in_use():
            if tensor.size:
                _require_first_gpu(self.machine.gpu_of(tensor.address))
            self.machine.finish(interface.get("stream") or dlpack.DEFAULT_STREAM)
        return tensor

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[Shape, DType], Tensor]:
        return self.empty

    def empty(self, shape: Shape, dtype: DType) -> GpuArray:
        if dtype.hasobject or dtype.itemsize not in UNSIGNED_OF_SIZE:
            raise DTypeError(f"the GPU cannot hold {'strings' if dtype.hasobject else dtype}")
        allocation = self._pool.take(prod(shape) * dtype.itemsize)
        strides = _in_bytes(dense_strides(shape), dtype)
        return GpuArray(
            owner=allocation, address=allocation.region.address, shape=shape, dtype=dtype, strides=strides
        )

    def view(self, memory: Tensor, offset: int, spec: Spec) -> GpuArray:
        return GpuArray(
            owner=memory.owner,
            address=memory.address + offset,
            shape=spec.shape,
            dtype=spec.dtype,
            strides=_in_bytes(spec.strides, spec.dtype),
        )

    def copy(self, source: Tensor, target: Tensor) -> None:
        source_spec, target_spec = Spec.of(source), Spec.of(target)
        if not source_spec.size:
            return
        machine = self.machine
        with machine.in_use():
            if source_spec.strided or target_spec.strided:
                queue_copy = machine.bind(copy_step(self.limits, source_spec, target_spec), [source, target])
                queue_copy()
            else:
                machine.copy(target=target.address, source=source.address, size=source_spec.nbytes)
            machine.finish()

    def overlap(self, first: Tensor, second: Tensor) -> bool:
        first_start, first_end = first.bounds
        second_start, second_end = second.bounds
        return bool(max(first_start, second_start) < min(first_end, second_end))

    def upload(self, array: Array) -> GpuArray:
        tensor = self.empty(array.shape, array.dtype)
        self.write(array, tensor)
        return tensor

    def write(self, array: Array, target: Tensor) -> None:
        dense = np.asarray(array, order="C")
        self._transfer(target=target.address, source=dense.ctypes.data, size=dense.nbytes)

    def download(self, tensor: Tensor) -> Array:
        if Spec.of(tensor).strided:
            dense = self.empty(tensor.shape, tensor.dtype)
            self.copy(tensor, dense)
            tensor = dense
        array = np.empty(tensor.shape, tensor.dtype)
        self._transfer(target=array.ctypes.data, source=tensor.address, size=array.nbytes)
        return array

    def _transfer(self, target: int, source: int, size: int) -> None:
        if size:
            with self.machine.in_use():
                self.machine.copy(target=target, source=source, size=size)
                self.machine.finish()

    def time(self, work: Callable[[], object]) -> float:
        return self.machine.time(work)

    def describe(self) -> str:
        return self._gpu_name


@cache
def device_named(gpu_name: str) -> CudaDevice:
    """Return the one device that all runtimes share, and with it its memory and its stream."""
    return CudaDevice(gpu_name)


def _in_bytes(strides: Shape, dtype: DType) -> Shape:
    return tuple(stride * dtype.itemsize for stride in strides)


def _require_first_gpu(number: int) -> None:
    if number != 0:
        raise ValueError(f"it is on GPU {number}, and only GPU 0 is used; choose with CUDA_VISIBLE_DEVICES")


def _described(interface: dict[str, Any], owner: object) -> GpuArray:
    """Return the tensor behind a `__cuda_array_interface__`."""
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if interface.get("mask") is not None:
        raise ValueError("its mask would be ignored")
    if dtype.kind not in "biufc" or dtype.itemsize not in UNSIGNED_OF_SIZE or not dtype.isnative:
        raise ValueError(f"the GPU cannot hold {dtype}")
    address, read_only = interface["data"]
    strides = tuple(interface.get("strides") or _in_bytes(dense_strides(shape), dtype))
    if any(offset % dtype.itemsize for offset in (address, *strides)):
        raise ValueError("a tensor on the GPU must be aligned")
    return GpuArray(
        owner=owner, address=address, shape=shape, dtype=dtype, strides=strides, read_only=read_only
    )
