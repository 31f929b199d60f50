"""The routine for Pad. It moves elements unchanged, as unsigned integers of their size."""

from collections.abc import Callable
from functools import cache

import numpy as np

from kernelbay_cuda.launch import Function
from kernelbay_cuda.routines.language import Elements, cuda, divide, inline

_NOWHERE = -1
_WORDS_PER_AXIS = 4


@inline
def _reflected(position: int, size: int) -> int:
    period = max(2 * size - 2, 1)
    within_period = position % period
    return within_period if within_period < size else period - within_period


_SOURCES: dict[str, Callable[[int, int], int]] = {
    "constant": inline(lambda position, size: _NOWHERE),
    "edge": inline(lambda position, size: 0 if position < 0 else size - 1),
    "wrap": inline(lambda position, size: position % size),
    "reflect": _reflected,
}
"""For each mode, the position that one beyond an axis's ends repeats."""


@cache
def padding(*, mode: str, has_value: bool, dtype: str) -> Function:
    """Make the routine, with a thread to each element of the dense y.

    The table has four words for each axis, innermost first: y's size, the pad before, x's size, its stride.
    """
    source_of = _SOURCES[mode]
    element_type = np.dtype(dtype).type

    def pad(x: Elements, value: Elements, y: Elements, table: Elements, count: int, rank: int) -> None:
        index = cuda.grid(1)
        while index < count:
            source = 0
            is_in_x = True
            rest = index
            for axis in range(rank):
                row = axis * _WORDS_PER_AXIS
                rest, position = divide(rest, table[row])
                position -= table[row + 1]
                size = table[row + 2]
                if position < 0 or position >= size:
                    position = source_of(position, size)
                is_in_x &= position != _NOWHERE
                source += position * table[row + 3]
            if is_in_x:
                y[index] = x[source]
            else:
                y[index] = value[0] if has_value else element_type(0)
            index += cuda.gridsize(1)

    return pad
