"""What a model keeps on a device other than the host."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelbay.forks import ProcessLock
from kernelbay.graph.weights import release
from kernelbay.kernels.kernel import Context
from kernelbay.tensors import Array, Tensor


@dataclass(frozen=True, eq=False)
class DeviceConstant:
    """A constant's bytes on the device. It holds the host array too, whose `id` it is found by."""

    array: Array
    memory: Tensor


class DeviceMemory:
    """A model's plans share one arena, whose addresses a captured graph holds. So they run one at a time."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.lock = ProcessLock()
        self._constants: WeakValueDictionary[int, DeviceConstant] = WeakValueDictionary()
        # This starts the device, so one that does not work is refused as the model is loaded.
        self._arena: Tensor = context.device.empty((0,), np.dtype(np.uint8))

    def constant(self, array: Array) -> DeviceConstant:
        """The array on the device. It is uploaded once, and stays for as long as an executor holds it."""
        constant = self._constants.get(id(array))
        if constant is None:
            constant = DeviceConstant(array, self.context.device.upload(_spanned_bytes(array)))
            self._constants[id(array)] = constant
            release(array)
        return constant

    def arena(self, size: int) -> Tensor:
        """At least `size` bytes. It is the same tensor as last time, unless that was too small."""
        if self._arena.shape[0] < size:
            self._arena = self.context.device.empty((size + size // 4,), np.dtype(np.uint8))
        return self._arena


def _spanned_bytes(array: Array) -> Array:
    """The bytes from the array's first element to its last, so that its strides still hold in a copy."""
    span = 0
    if array.size:
        span = array.itemsize + sum((size - 1) * stride for size, stride in zip(array.shape, array.strides))
    first_element = as_strided(array.view(f"u{array.itemsize}"), shape=(1,), strides=(array.itemsize,))
    return as_strided(first_element.view(np.uint8), shape=(span,), strides=(1,))
