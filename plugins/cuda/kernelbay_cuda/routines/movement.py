"""The routines that move elements unchanged, as unsigned integers of their size."""

from functools import cache

import numpy as np

from kernelbay_cuda.launch import Function, View
from kernelbay_cuda.routines.language import (
    ceil_div,
    cuda,
    divide,
    load_as_stored,
    row_start,
    store,
)


@cache
def transposition(*, dtype: str, side: int, threads: int) -> Function:
    """Make the routine that copies x, whose columns are contiguous, to y, whose rows are.

    Each block passes a tile of side × side elements through shared memory, so that neighbouring threads both
    read and write neighbouring elements.
    """
    element_type = np.dtype(dtype).type
    lines_at_once = threads // side
    # The extra column puts the elements of each column in different banks of shared memory.
    tile_shape = (side, side + 1)

    def transpose(x: View, y: View, rows: int, columns: int) -> None:
        tile = cuda.shared.array(tile_shape, element_type)
        first_line, lane = divide(cuda.threadIdx.x, side)
        rest, tile_column = divide(cuda.blockIdx.x, ceil_div(columns, side))
        batch, tile_row = divide(rest, ceil_div(rows, side))
        top = tile_row * side
        left = tile_column * side

        for turn in range(side // lines_at_once):
            line = first_line + turn * lines_at_once
            row, column = top + lane, left + line
            if row < rows and column < columns:
                tile[line, lane] = load_as_stored(x, row_start(x, batch, row), column)
        cuda.syncthreads()
        for turn in range(side // lines_at_once):
            line = first_line + turn * lines_at_once
            row, column = top + line, left + lane
            if row < rows and column < columns:
                store(y, row_start(y, batch, row), column, tile[lane, line])

    return transpose
