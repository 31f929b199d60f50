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
from kernelbay_cuda.kernels.copies import BITS, copy_step
from kernelbay_cuda.machines import Machine
from kernelbay_cuda.memory import Pool


class CudaDevice(Device):
    """All its work has ended when a call returns, so a caller on any stream may use the tensors."""

    name = "cuda"

    def __init__(self, gpu_name: str) -> None:
        self._gpu_name = gpu_name
        self.simulated = gpu_name == SIMULATOR
        self.threads = 4 if self.simulated else 256
        """In a block. The simulator starts a thread of the host's for each."""
        self.most_blocks = 2 if self.simulated else 2**20
        """For a routine whose blocks loop until the work is done."""
        self._starting = threading.Lock()
        self._started: tuple[Machine, Pool] | None = None

    def _start(self) -> tuple[Machine, Pool]:
        with self._starting:
            if not self._started:
                from kernelbay_cuda.machines import hardware, simulator

                machine = simulator.Simulator() if self.simulated else hardware.Hardware()
                self._started = machine, Pool(machine)
            return self._started

    @property
    def machine(self) -> Machine:
        return self._start()[0]

    def adopt(self, given: Any) -> Tensor | None:
        if isinstance(given, GpuArray):
            return given
        # DLPack goes first: PyTorch names no stream in its `__cuda_array_interface__`.
        if hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] in dlpack.ON_A_GPU:
            _require_first_gpu(given.__dlpack_device__()[1])
            given = dlpack.Borrowed(given)
        if not (interface := getattr(given, "__cuda_array_interface__", None)):
            return None
        tensor = _described(interface, given)
        with self.machine.in_use():
            _require_first_gpu(self.machine.gpu_of(tensor.address) if tensor.size else 0)
            self.machine.finish(interface.get("stream") or dlpack.DEFAULT_STREAM)
        return tensor

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[Shape, DType], Tensor]:
        return self.empty

    def empty(self, shape: Shape, dtype: DType) -> GpuArray:
        if dtype.hasobject or dtype.itemsize not in BITS:
            raise DTypeError(f"the GPU cannot hold {'strings' if dtype.hasobject else dtype}")
        block = self._start()[1].take(prod(shape) * dtype.itemsize)
        return GpuArray(block, block.address, shape, dtype, _in_bytes(dense_strides(shape), dtype))

    def view(self, memory: Tensor, offset: int, spec: Spec) -> GpuArray:
        strides = _in_bytes(spec.strides, spec.dtype)
        return GpuArray(memory.owner, memory.address + offset, spec.shape, spec.dtype, strides)

    def copy(self, source: Tensor, target: Tensor) -> None:
        given, wanted, machine = Spec.of(source), Spec.of(target), self.machine
        if not given.size:
            return
        with machine.in_use():
            if given.strided or wanted.strided:
                machine.bound(copy_step(self, given, wanted), [source, target])()
            else:
                machine.copy(target.address, source.address, given.nbytes)
            machine.finish()

    def overlap(self, first: Tensor, second: Tensor) -> bool:
        (first_start, first_end), (second_start, second_end) = first.bounds, second.bounds
        return bool(max(first_start, second_start) < min(first_end, second_end))

    def upload(self, array: Array) -> GpuArray:
        tensor = self.empty(array.shape, array.dtype)
        self.write(array, tensor)
        return tensor

    def write(self, array: Array, target: Tensor) -> None:
        dense = np.asarray(array, order="C")
        self._transfer(target.address, dense.ctypes.data, dense.nbytes)

    def download(self, tensor: Tensor) -> Array:
        if Spec.of(tensor).strided:
            strided, tensor = tensor, self.empty(tensor.shape, tensor.dtype)
            self.copy(strided, tensor)
        array = np.empty(tensor.shape, tensor.dtype)
        self._transfer(array.ctypes.data, tensor.address, array.nbytes)
        return array

    def _transfer(self, target: int, source: int, size: int) -> None:
        if size:
            with self.machine.in_use():
                self.machine.copy(target, source, size)
                self.machine.finish()

    def time(self, work: Callable[[], object]) -> float:
        return self.machine.time(work)

    def describe(self) -> str:
        return self._gpu_name


@cache
def device_named(gpu_name: str) -> CudaDevice:
    """Runtimes share one device, and so its memory and its stream."""
    return CudaDevice(gpu_name)


def _in_bytes(strides: Shape, dtype: DType) -> Shape:
    return tuple(stride * dtype.itemsize for stride in strides)


def _require_first_gpu(number: int) -> None:
    if number:
        raise ValueError(f"it is on GPU {number}, and only GPU 0 is used; choose with CUDA_VISIBLE_DEVICES")


def _described(interface: dict[str, Any], owner: object) -> GpuArray:
    """The tensor behind a `__cuda_array_interface__`."""
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if interface.get("mask") is not None:
        raise ValueError("its mask would be ignored")
    if dtype.kind not in "biufc" or dtype.itemsize not in BITS or not dtype.isnative:
        raise ValueError(f"the GPU cannot hold {dtype}")
    (address, read_only), strides = interface["data"], interface.get("strides")
    strides = tuple(strides) if strides else _in_bytes(dense_strides(shape), dtype)
    if any(offset % dtype.itemsize for offset in (address, *strides)):
        raise ValueError("a tensor on the GPU must be aligned")
    return GpuArray(owner, address, shape, dtype, strides, read_only)
