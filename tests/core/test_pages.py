"""Weights share huge pages, and still come and go one by one."""

import mmap
from pathlib import Path

import numpy as np
import pytest

from kernelbay.native import weight_memory

BYTE = np.dtype(np.uint8)
MIB = 2**20


def filled(size, value):
    array = weight_memory((size,), BYTE)
    array[:] = value
    return array


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def test_dropping_an_array_leaves_its_neighbours_and_its_views_whole():
    sizes = [70_001, 3 * MIB + 5, 100, 15 * MIB, 17 * MIB] * 4
    arrays = [filled(size, number + 1) for number, size in enumerate(sizes)]
    assert all(array.ctypes.data % 64 == 0 for array in arrays)
    views = {number + 1: array[1:].reshape(-1, 1).T for number, array in enumerate(arrays) if number % 2}
    del arrays
    assert all(view.min() == view.max() == value for value, view in views.items())


@pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="needs Linux")
def test_dropped_arrays_give_their_memory_back_while_others_stay():
    arrays = [filled(MIB // 2, 1) for _ in range(80)]
    before = resident_bytes()
    del arrays[::2]
    assert before - resident_bytes() > 18 * MIB
