"""Memory for the results of a plan that has many, such as a decoder's caches in plain runs.

The C library hands so much freed memory back to the system, and taking it anew, page by page, costs several
times what filling it does. So a result's memory returns here once nothing refers to it.
"""

import weakref
from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay.devices.pages import weight_memory
from kernelbay.graph.feeds import as_own
from kernelbay.tensors import Array, DType, Shape, round_up

MANY_RESULTS = 8
# A smaller cache would outgrow its block too soon to repay it.
_LEAST_BYTES = 256 * 1024
# Sizes are rounded up to so many binary digits, so that a block serves a cache that grows.
_SIZE_DIGITS = 2
_BYTE = np.dtype(np.uint8)


class _Shelf(NamedTuple):
    """The spare blocks of one size."""

    blocks: list[Array]
    room: int


class Recycler:
    """Keeps at most as many spare blocks of each size as the last run took."""

    def __init__(self) -> None:
        self._shelves: dict[int, _Shelf] = {}

    def allocate(self, results: Sequence[tuple[Shape, DType]]) -> list[Array]:
        sizes = [_block_size(shape, dtype) for shape, dtype in results]
        earlier = self._shelves
        self._shelves = shelves = {
            size: _Shelf(earlier[size].blocks if size in earlier else [], room=count)
            for size, count in Counter(sizes).items()
            if size
        }
        del earlier  # Blocks of other sizes go before new ones are asked for.
        return [
            self._lend(shape, dtype, size, shelves[size]) if size else np.empty(shape, dtype)
            for (shape, dtype), size in zip(results, sizes)
        ]

    def _lend(self, shape: Shape, dtype: DType, size: int, shelf: _Shelf) -> Array:
        try:
            block = shelf.blocks.pop()
        except IndexError:
            block = weight_memory((size,), _BYTE)
        loan: Array = np.ndarray(shape, dtype, block)
        weakref.finalize(loan, _take_back, weakref.ref(self), block).atexit = False
        return as_own(loan)

    def shelve(self, block: Array) -> None:
        shelf = self._shelves.get(block.size)
        if shelf is not None and len(shelf.blocks) < shelf.room:
            shelf.blocks.append(block)


def _take_back(lender: "weakref.ref[Recycler]", block: Array) -> None:
    """A result that outlives its model must not keep the model's spare blocks alive."""
    recycler = lender()
    if recycler is not None:
        recycler.shelve(block)


def _block_size(shape: Shape, dtype: DType) -> int:
    """It is 0 for a result that is to have memory of its own."""
    size = prod(shape) * dtype.itemsize
    if size < _LEAST_BYTES or dtype.kind not in "biuf":
        return 0
    return round_up(size, 1 << (size.bit_length() - _SIZE_DIGITS))
