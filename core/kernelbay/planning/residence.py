"""What a model keeps on a device other than the host."""

import threading
from collections.abc import Hashable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelbay.graph.weights import release
from kernelbay.kernels.kernel import Context
from kernelbay.tensors import Array, Tensor


class Residence:
    """Its plans share one arena, whose addresses a captured graph holds. So they run one at a time."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.lock = threading.RLock()
        self._weights: dict[Hashable, Tensor] = {}
        self._arena: Tensor = None

    def weight(self, key: Hashable, array: Array) -> Tensor:
        if key not in self._weights:
            self._weights[key] = self.upload(array)
            release(array)
        return self._weights[key]

    def upload(self, array: Array) -> Tensor:
        """The bytes that the array spans, so that its strides still hold."""
        span = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides)) + array.itemsize
        first = as_strided(array.view(f"u{array.itemsize}"), (1,), (array.itemsize,)).view(np.uint8)
        return self.context.device.upload(as_strided(first, (span if array.size else 0,), (1,)))

    def arena(self, size: int) -> Tensor:
        if self._arena is None or self._arena.shape[0] < size:
            self._arena = self.context.device.empty((size + size // 4,), np.dtype(np.uint8))
        return self._arena
