"""Routines that move elements as they are, as unsigned integers of their size."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kernelbay_cuda.launch import View
from kernelbay_cuda.routines.language import cuda, divide, offset, row_start


@cache
def transposition(dtype: str, side: int, threads: int) -> Callable[..., None]:
    """x is contiguous down its rows and y along its columns. A tile in shared memory lets both be so read."""
    element, rows_at_once = np.dtype(dtype).type, threads // side
    padded = (side, side + 1)  # so that a column lies in different banks

    def transpose(x: View, y: View, rows: int, columns: int) -> None:
        tile = cuda.shared.array(padded, element)
        slow, fast = divide(cuda.threadIdx.x, side)
        rest, across = divide(cuda.blockIdx.x, (columns + side - 1) // side)
        batch, down = divide(rest, (rows + side - 1) // side)
        for turn in range(side // rows_at_once):
            line = slow + turn * rows_at_once
            row, column = down * side + fast, across * side + line
            if row < rows and column < columns:
                tile[line, fast] = x.data[row_start(x, batch, row) + offset(x.columns, column)]
        cuda.syncthreads()
        for turn in range(side // rows_at_once):
            line = slow + turn * rows_at_once
            row, column = down * side + line, across * side + fast
            if row < rows and column < columns:
                y.data[row_start(y, batch, row) + offset(y.columns, column)] = tile[fast, line]

    return transpose


def check_indices(indices: View, status: Any, count: int, size: int) -> None:
    number = cuda.grid(1)
    while number < count:
        index = indices.data[offset(indices.columns, number)]
        if index < -size or index >= size:
            status[0], status[1] = 1, index
        number += cuda.gridsize(1)


def gather(x: View, indices: View, y: Any, total: int, count: int, size: int, inner: int) -> None:
    """y[batch, count, inner] takes rows of x[batch, size, inner]. It skips what `check_indices` reports."""
    place = cuda.grid(1)
    while place < total:
        rest, column = divide(place, inner)
        batch, number = divide(rest, count)
        index = indices.data[offset(indices.columns, number)]
        if -size <= index < size:
            row = index + size if index < 0 else index
            y[place] = x.data[row_start(x, batch, row) + offset(x.columns, column)]
        place += cuda.gridsize(1)
