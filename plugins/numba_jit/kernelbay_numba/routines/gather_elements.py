"""Reading at indices. Only the size of an element matters."""

from kernelbay.native import CACHE_LINE
from kernelbay_numba.routines.boxes import Box, box_routine
from kernelbay_numba.routines.copy import copy_row
from kernelbay_numba.routines.indices import checked, moved
from kernelbay_numba.simd import Routine, loop, prefetch, select, when
from kernelbay_numba.steps.indices import IndexedAxis
from kernelbay_numba.toolkit import InstructionSet


def elements(_isa: InstructionSet, itemsize: int) -> Routine:
    """For any strides."""
    dtype = f"uint{8 * itemsize}"

    def visit(axis: IndexedAxis, box: Box) -> None:
        data, indices, y = box.planes
        # The processor cannot foresee reads in no order. So where a row picks from a contiguous line of the
        # data, and has about as many picks as that has cache lines or more, the next row's is fetched ahead.
        line_bytes = axis.size * itemsize
        picks_from_a_line = (data.column_stride == 0) & (axis.stride == itemsize) & (data.row_stride != 0)
        is_dense = line_bytes <= (box.end_column - box.first_column) * CACHE_LINE
        bytes_ahead = select(picks_from_a_line & is_dense, line_bytes, 0)
        # With strides that are known when it is compiled, a pick needs no multiplication.
        is_contiguous = picks_from_a_line & (indices.column_stride == 8) & (y.column_stride == itemsize)
        for row in loop(box.first_row, box.end_row):
            for offset in loop(0, bytes_ahead, CACHE_LINE):
                prefetch(data.row(row + 1).address + offset, level=1)
            with when(is_contiguous):
                for column in loop(box.first_column, box.end_column):
                    with checked(indices.row(row)[column], axis.size, box) as position:
                        y.row(row)[column] = data.row(row)[position]
            with when(~is_contiguous):
                for column in loop(box.first_column, box.end_column):
                    with checked(indices.at(row, column)[0], axis.size, box) as position:
                        y.at(row, column)[0] = moved(data.at(row, column), position, axis, dtype)[0]

    return box_routine(IndexedAxis, [dtype, "int64", dtype], visit)


def rows(isa: InstructionSet, itemsize: int) -> Routine:
    """For contiguous rows that have one index each."""
    dtype = f"uint{8 * itemsize}"

    def visit(axis: IndexedAxis, box: Box) -> None:
        data, indices, y = box.planes
        width = box.end_column - box.first_column
        for row in loop(box.first_row, box.end_row):
            with checked(indices.row(row)[0], axis.size, box) as position:
                source = moved(data.at(row, box.first_column), position, axis, dtype)
                copy_row(source, y.at(row, box.first_column), width, isa.vector_bytes // itemsize)

    return box_routine(IndexedAxis, [dtype, "int64", dtype], visit)
