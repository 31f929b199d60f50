"""Trilu. Only the size of an element matters."""

from kernelbay_numba.kernels.triangles import TriangleParameters
from kernelbay_numba.routines.boxes import Box, box_routine
from kernelbay_numba.routines.copy import copy_row
from kernelbay_numba.simd import Routine, clamp, filled, loop, select, spans
from kernelbay_numba.toolkit import InstructionSet


def triangle(isa: InstructionSet, itemsize: int) -> Routine:
    dtype = f"uint{8 * itemsize}"
    lanes = isa.vector_bytes // itemsize

    def visit(parameters: TriangleParameters, box: Box) -> None:
        x, y = box.planes
        is_upper = parameters.is_upper != 0
        for row in loop(box.first_row, box.end_row):
            edge = clamp(parameters.edge + row, box.first_column, box.end_column)
            before = edge - box.first_column
            after = box.end_column - edge
            first_zero = select(is_upper, box.first_column, edge)
            for span in spans(select(is_upper, before, after), lanes):
                span.store(y.at(row, first_zero), filled(0, dtype, lanes))
            first_kept = select(is_upper, edge, box.first_column)
            copy_row(x.at(row, first_kept), y.at(row, first_kept), select(is_upper, after, before), lanes)

    return box_routine(TriangleParameters, [dtype, dtype], visit)
