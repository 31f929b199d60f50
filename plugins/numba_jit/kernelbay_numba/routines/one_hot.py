"""OneHot. Of the values, only their size matters."""

from kernelbay_numba.routines.boxes import Box, box_routine
from kernelbay_numba.routines.indices import from_start, is_below, moved
from kernelbay_numba.simd import Routine, is_nan, loop, when
from kernelbay_numba.steps.indices import IndexedAxis
from kernelbay_numba.toolkit import InstructionSet


def mark(_isa: InstructionSet, index_dtype: str, itemsize: int) -> Routine:
    dtype = f"uint{8 * itemsize}"

    def visit(axis: IndexedAxis, box: Box) -> None:
        y, on, indices = box.planes
        for row in loop(box.first_row, box.end_row):
            for column in loop(box.first_column, box.end_column):
                index = indices.at(row, column)[0]
                position = from_start(index.to("int64"), axis.size)
                with when(is_below(position, axis.size) & ~is_nan(index)):
                    moved(y.at(row, column), position, axis, dtype)[0] = on.at(row, column)[0]

    return box_routine(IndexedAxis, [dtype, dtype, index_dtype], visit)
