"""A device's memory and clock. The base class is the host; `kernelbay_devices` adds others."""

from collections.abc import Callable
from ctypes import addressof, c_char
from math import prod
from time import perf_counter
from typing import Any

import numpy as np

from kernelbay.tensors import Array, DType, Shape, Spec, Tensor

CACHE_LINE = 64
"""In bytes. Workspaces and large tensors are aligned to it."""

_WORTH_ALIGNING = 16 * 1024  # below this, finding the address costs more than split cache lines do


def aligned_empty(shape: Shape, dtype: DType) -> Array:
    """An uninitialised array that starts on a cache line."""
    memory = np.empty(prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    address = addressof(c_char.from_buffer(memory.data))  # several times quicker than `memory.ctypes.data`
    return np.ndarray(shape, dtype, memory, -address % CACHE_LINE)


class Device:
    """The host. Another device overrides every method but `empty`, `write` and `read`, which it may.

    A device's own tensors may have a hashable `layout_key`, which is equal only for those of one class,
    shape, dtype and strides. A repeated call on them then skips its checks.
    """

    name = "cpu"
    """What kernels and `Runtime(device=...)` call it."""

    def adopt(self, given: Any) -> Tensor | None:
        """`given` as one of this device's tensors, without a copy, or None if it lives elsewhere."""
        return given if type(given) is np.ndarray else None

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[Shape, DType], Tensor]:
        """The function that makes uninitialised contiguous tensors like this one."""
        small = prod(shape) * dtype.itemsize < _WORTH_ALIGNING
        return np.empty if small or dtype.hasobject else aligned_empty

    def empty(self, shape: Shape, dtype: DType) -> Tensor:
        """An uninitialised contiguous tensor."""
        return self.allocator(shape, dtype)(shape, dtype)

    def view(self, memory: Tensor, offset: int, spec: Spec) -> Tensor:
        """A window on a contiguous tensor, whose first element lies `offset` bytes in."""
        # As bytes, because bfloat16 exports no buffer.
        buffer = memory if memory.dtype.hasobject else memory.reshape(-1).view(np.uint8)
        strides = [stride * spec.dtype.itemsize for stride in spec.strides]
        return np.ndarray(spec.shape, spec.dtype, buffer, offset, strides)

    def copy(self, source: Tensor, target: Tensor) -> None:
        """Copy between two of this device's tensors of one shape, whatever their strides."""
        target[...] = source

    def overlap(self, first: Tensor, second: Tensor) -> bool:
        """Whether the two may share memory."""
        return np.may_share_memory(first, second)

    def upload(self, array: Array) -> Tensor:
        """A host array as a tensor of this device."""
        return array

    def write(self, array: Array, target: Tensor) -> None:
        """Copy a host array into a contiguous tensor of the same shape."""
        self.copy(self.upload(array), target)

    def download(self, tensor: Tensor) -> Array:
        """A tensor of this device as a host array."""
        array: Array = tensor
        return array

    def read(self, tensor: Tensor, target: Array) -> None:
        """Copy a contiguous tensor into a contiguous host array of the same shape."""
        target[...] = self.download(tensor)

    def time(self, work: Callable[[], object]) -> float:
        """The seconds that `work` takes, with all that it queues on the device."""
        start = perf_counter()
        work()
        return perf_counter() - start

    def describe(self) -> str:
        """The hardware's name, to which perf records are tied."""
        from kernelbay.devices.host import processor_name

        return processor_name()


HOST = Device()
