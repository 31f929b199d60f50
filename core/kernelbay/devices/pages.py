"""Host memory for data that is large and stays: packed weights and arenas."""

import mmap
from contextlib import suppress
from math import prod

import numpy as np

from kernelbay.devices.device import aligned_empty
from kernelbay.tensors import Array, DType, Shape

_HUGE_PAGE = 2 * 1024 * 1024


def weight_memory(shape: Shape, dtype: DType) -> Array:
    """An uninitialised, aligned array. Where Linux allows, it lies on huge pages, which spare the TLB."""
    size = prod(shape) * dtype.itemsize
    if size < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return aligned_empty(shape, dtype)
    try:
        pages = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    start = -np.frombuffer(pages, np.uint8).ctypes.data % _HUGE_PAGE
    with suppress(OSError):  # the end stays on small pages, so that no memory is wasted
        pages.madvise(mmap.MADV_HUGEPAGE, start, size - size % _HUGE_PAGE)
    return np.ndarray(shape, dtype, pages, start)
