"""Running sums and products."""

import operator

from kernelbay_numba.kernels.cumulative import NoParameters
from kernelbay_numba.routines.boxes import Box, box_routine
from kernelbay_numba.simd import Routine, Variable, at_most, constant, filled, loop, spans, stack
from kernelbay_numba.simd.types import scalar
from kernelbay_numba.toolkit import InstructionSet

_FOLDS = {"CumSum": operator.add, "CumProd": operator.mul}
# Only -0 leaves every number as it is, since 0 + -0 is 0.
_IDENTITIES = {"CumSum": -0.0, "CumProd": 1.0}
# So many columns are done at a time, so that their totals stay in the level 1 cache.
_STRIP = 1024


def _total_dtype(dtype: str) -> str:
    """A total in float32 would drift along a long line."""
    return "float64" if dtype == "float32" else dtype


def along_rows(_isa: InstructionSet, op: str, dtype: str) -> Routine:
    def visit(_parameters: NoParameters, box: Box) -> None:
        x, y = box.planes
        for row in loop(box.first_row, box.end_row):
            total = Variable(constant(_IDENTITIES[op], scalar(_total_dtype(dtype))))
            for column in loop(box.first_column, box.end_column):
                total.value = _FOLDS[op](total.value, x.at(row, column)[0])
                y.at(row, column)[0] = total.value

    return box_routine(NoParameters, [dtype, dtype], visit)


def down_columns(isa: InstructionSet, op: str, dtype: str) -> Routine:
    """For contiguous rows."""
    total_dtype = _total_dtype(dtype)
    lanes = isa.lanes("float64")

    def visit(_parameters: NoParameters, box: Box) -> None:
        x, y = box.planes
        totals = stack(total_dtype, _STRIP)
        for first in loop(box.first_column, box.end_column, _STRIP):
            width = at_most(box.end_column - first, _STRIP)
            for column in loop(0, width, lanes):
                (totals + column).store(filled(_IDENTITIES[op], total_dtype, lanes))
            for row in loop(box.first_row, box.end_row):
                for span in spans(width, lanes):
                    # The totals are read and written as whole vectors, which a load can take from a store.
                    place = totals + span.start
                    total = _FOLDS[op](place.load(lanes), span.load(x.at(row, first)))
                    place.store(total)
                    span.store(y.at(row, first), total)

    return box_routine(NoParameters, [dtype, dtype], visit)
