"""CDist."""

from kernelbay_numba.kernels.distances import ROWS_AT_ONCE, DistanceArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_most,
    emitted_step,
    filled,
    fma,
    in_groups,
    loop,
    spans,
    sqrt,
    when,
)
from kernelbay_numba.toolkit import InstructionSet


def distances(isa: InstructionSet, dtype: str) -> Routine:
    lanes = isa.lanes(dtype)

    def measure_tile(arguments: DistanceArguments, first_row: Value, rows: int, span: Span) -> None:
        totals = [Variable(filled(0, dtype, lanes)) for _ in range(rows)]
        for feature in loop(0, arguments.features):
            others = span.load(arguments.b + feature * arguments.columns)
            for row, total in enumerate(totals):
                difference = others - arguments.a[(first_row + row) * arguments.features + feature]
                total.value = fma(difference, difference, total.value)
        with when(arguments.takes_root != 0):
            for total in totals:
                total.value = sqrt(total.value)
        for row, total in enumerate(totals):
            span.store(arguments.y + (first_row + row) * arguments.columns, total.value)

    def measure_rows(arguments: DistanceArguments, task: Value, _scratch: Ref) -> None:
        first = task * arguments.rows_per_task
        count = at_most(arguments.rows - first, arguments.rows_per_task)
        for first_row, rows in in_groups(first, count, ROWS_AT_ONCE):
            for span in spans(arguments.columns, lanes):
                measure_tile(arguments, first_row, rows, span)

    return emitted_step(DistanceArguments, dtype, measure_rows)
