"""Temporary memory, per thread and device."""

import threading

import numpy as np

from kernelbay.devices.device import CACHE_LINE, Device
from kernelbay.tensors import Tensor, round_up

_BYTE = np.dtype(np.uint8)
SMALLEST = 16 * 1024


class Workspace(threading.local):
    """One growing block that each thread sees its own copy of, and that is reset between launches."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory: Tensor = None
        self._size = 0
        self._used = 0
        self.all_free: Tensor | None = None
        """The whole block, of at least `SMALLEST` bytes, while none of it is taken. Reading this is quicker
        than calling `peek`."""

    @property
    def used(self) -> int:
        """The bytes that running kernels have taken. Whoever calls a kernel restores it afterwards."""
        return self._used

    @used.setter
    def used(self, size: int) -> None:
        self._used = size
        self.all_free = None if size else self._memory

    def peek(self, size: int) -> Tensor:
        """At least `size` free bytes, for a launch that takes nothing more while it runs."""
        used = self._used
        if used + size > self._size:
            # Blocks already taken keep the old memory alive.
            self._memory = self._device.empty((max(used + size, SMALLEST),), _BYTE)
            self._size = max(used + size, SMALLEST)
            self.all_free = None if used else self._memory
        return self._memory[used:] if used else self._memory

    def take(self, size: int) -> Tensor:
        """`size` uninitialised bytes, aligned to a cache line, valid until the kernel's `run` returns."""
        block = self.peek(max(size, 1))[:size]
        self.used += round_up(size, CACHE_LINE)
        return block
