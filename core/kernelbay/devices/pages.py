"""Host memory for data that is large and stays: packed weights and arenas.

A run streams through all of a model's weights, and on small pages it would wait for the TLB at every 4 KiB.
Most weights are smaller than a huge page, so they share them: arrays are cut from large mappings in turn. A
dropped array gives its pages back at once, and a mapping goes with its last array.
"""

import mmap
import weakref
from contextlib import suppress
from math import prod

import numpy as np

from kernelbay.devices.device import aligned_empty
from kernelbay.forks import ProcessLock
from kernelbay.tensors import Array, DType, Shape, round_up

_HUGE_PAGE = 2 * 1024 * 1024
_MAPPING_BYTES = 32 * _HUGE_PAGE
# A tiny model should not cost a huge page.
_WORTH_HUGE_PAGES = 64 * 1024


class _Mapping:
    """Memory on huge pages, which is handed out from front to back and never twice."""

    def __init__(self, size: int) -> None:
        try:
            self._pages = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(f"cannot allocate {size} bytes") from error
        self._next = -np.frombuffer(self._pages, np.uint8).ctypes.data % _HUGE_PAGE
        self._end = self._next + size
        with suppress(OSError):  # The kernel may have been built without them.
            self._pages.madvise(mmap.MADV_HUGEPAGE, self._next, size)

    @property
    def room(self) -> int:
        return self._end - self._next

    def take(self, shape: Shape, dtype: DType, size: int) -> Array:
        # This comes first, so that an interrupt or a fork cannot leave one place to two arrays.
        start = self._next
        self._next += size
        array: Array = np.ndarray(shape, dtype, self._pages, start)
        # Every view of the array keeps it alive, as its `base`.
        weakref.finalize(array, self._give_back, start, size).atexit = False
        return array

    def give_back_room(self) -> None:
        """The unused part of the last huge page would otherwise stay resident."""
        if self.room:
            self._give_back(self._next, self.room)

    def _give_back(self, start: int, size: int) -> None:
        with suppress(OSError):  # A process may have locked its memory.
            self._pages.madvise(mmap.MADV_DONTNEED, start, size)
            # Otherwise the kernel would fill the hole again, to make a huge page of its neighbours.
            self._pages.madvise(mmap.MADV_NOHUGEPAGE, start, size)


class _Allocator:
    def __init__(self) -> None:
        self._lock = ProcessLock()
        self._current: _Mapping | None = None

    def take(self, shape: Shape, dtype: DType, size: int) -> Array:
        if size > _MAPPING_BYTES // 4:
            return _Mapping(size).take(shape, dtype, size)
        with self._lock.held():
            if self._current is None or self._current.room < size:
                full = self._current
                self._current = _Mapping(_MAPPING_BYTES)
                if full is not None:
                    full.give_back_room()
            return self._current.take(shape, dtype, size)


_allocator = _Allocator()


def weight_memory(shape: Shape, dtype: DType) -> Array:
    """An uninitialised, aligned array. Where Linux allows, it lies on huge pages, which spare the TLB."""
    size = prod(shape) * dtype.itemsize
    if size < _WORTH_HUGE_PAGES or not hasattr(mmap, "MADV_HUGEPAGE"):
        return aligned_empty(shape, dtype)
    return _allocator.take(shape, dtype, round_up(size, mmap.PAGESIZE))
