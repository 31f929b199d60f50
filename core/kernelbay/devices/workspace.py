"""Temporary memory, per thread and device."""

import threading

import numpy as np

from kernelbay.devices.device import CACHE_LINE, Device
from kernelbay.tensors import Tensor, round_up

_BYTE = np.dtype(np.uint8)
_SMALLEST = 16 * 1024


class Workspace(threading.local):
    """One growing block that each thread sees its own copy of, and that is reset between launches."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory: Tensor = None
        self._size = 0
        self.used = 0
        """The bytes that running kernels have taken. Whoever calls a kernel restores it afterwards."""

    def peek(self, size: int) -> Tensor:
        """At least `size` free bytes, for a launch that takes nothing more while it runs."""
        if self.used + size > self._size:
            # Blocks already taken keep the old memory alive.
            self._size = max(self.used + size, _SMALLEST)
            self._memory = self._device.empty((self._size,), _BYTE)
        return self._memory[self.used :] if self.used else self._memory

    def take(self, size: int) -> Tensor:
        """`size` uninitialised bytes, aligned to a cache line, valid until the kernel's `run` returns."""
        block = self.peek(max(size, 1))[:size]
        self.used += round_up(size, CACHE_LINE)
        return block
