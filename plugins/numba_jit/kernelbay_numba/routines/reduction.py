"""Reductions over one group of neighbouring axes."""

import operator
from collections.abc import Callable
from functools import reduce
from math import inf

import numpy as np

from kernelbay_numba.dtypes import REALS
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_least,
    at_most,
    ceil_div,
    emitted_step,
    filled,
    fold,
    in_groups,
    is_nan,
    items_of_task,
    loop,
    maximum,
    minimum,
    pointer_at,
    select,
    spans,
    sqrt,
    when,
)
from kernelbay_numba.steps.reduction import STRIP, ReductionArguments
from kernelbay_numba.toolkit import InstructionSet

# Each has its function and its identity.
_COMBINATIONS: dict[str, tuple[Callable[[Value, Value], Value], float]] = {
    "sum": (operator.add, 0),
    "product": (operator.mul, 1),
    "max": (maximum, -inf),
    "min": (minimum, inf),
}
_IGNORING_NAN = {"max": at_least, "min": at_most}
_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "same": lambda x: x,
    "abs": abs,
    "square": lambda x: x * x,
    "sqrt": sqrt,
}
# So many rows are combined in registers before they meet the totals.
_ROWS_AT_ONCE = 8


def _combination(name: str, dtype: str) -> tuple[Callable[[Value, Value], Value], float]:
    """The function and its identity. An integer type's limits stand in for the infinities."""
    combine, identity = _COMBINATIONS[name]
    if dtype in REALS:
        return combine, identity
    limits = np.iinfo("uint8" if dtype == "bool" else dtype)
    return combine, min(max(identity, limits.min), limits.max)


def _finished(total: Value, divisor: Value, after: str) -> Value:
    return _FUNCTIONS[after](total / divisor) if total.is_float else total


def along_rows(
    isa: InstructionSet, source_dtype: str, dtype: str, before: str, combination: str, after: str
) -> Routine:
    """For an `inner` of 1."""
    combine, identity = _combination(combination, dtype)

    def reduce_piece(x: Ref, size: Value) -> Value:
        start = filled(identity, dtype, isa.lanes(dtype))

        def term(span: Span) -> Value:
            return _FUNCTIONS[before](span.load(x).to(dtype))

        if dtype not in REALS or combination not in _IGNORING_NAN:
            return fold(size, start, term, combine)
        # A sum of sizes is NaN only if a term is. That second pass costs less than a test of each term.
        extreme = fold(size, start, term, _IGNORING_NAN[combination])
        sizes = fold(size, filled(0, dtype, start.lanes), lambda span: abs(term(span)))
        return select(is_nan(sizes), sizes, extreme)

    def reduce_pieces(arguments: ReductionArguments, task: Value, _scratch: Ref) -> None:
        for item in items_of_task(task, arguments.items_per_task, arguments.outer * arguments.pieces):
            row = Variable(item)
            start = Variable(0)
            with when(arguments.pieces > 1):  # A short row takes less time than these divisions.
                row.value = item // arguments.pieces
                start.value = item % arguments.pieces * arguments.piece_size
            x = pointer_at(arguments.x, source_dtype) + (row.value * arguments.size + start.value)
            total = reduce_piece(x, at_most(arguments.piece_size, arguments.size - start.value))
            arguments.y[item] = _finished(total, arguments.divisor, after)

    return emitted_step(ReductionArguments, dtype, reduce_pieces)


def along_columns(
    isa: InstructionSet, source_dtype: str, dtype: str, before: str, combination: str, after: str
) -> Routine:
    """For any other `inner`. The scratch holds the totals of one strip of columns."""
    lanes = isa.lanes(dtype)
    combine, identity = _combination(combination, dtype)
    total_dtype = "float64" if combination == "sum" and dtype in REALS else dtype

    def reduce_strip(
        arguments: ReductionArguments, x: Ref, y: Ref, rows: Value, columns: Value, totals: Ref
    ) -> None:
        for column in loop(0, columns, lanes):
            (totals + column).store(filled(identity, total_dtype, lanes))
        for first, group in in_groups(0, rows, _ROWS_AT_ONCE):
            for span in spans(columns, lanes):
                vectors = (span.load(x + (first + row) * arguments.inner) for row in range(group))
                terms = [_FUNCTIONS[before](vector.to(dtype)) for vector in vectors]
                place = totals + span.start
                place.store(combine(place.load(lanes), reduce(combine, terms).to(total_dtype)))
        for span in spans(columns, lanes):
            total = (totals + span.start).load(lanes)
            span.store(y, _finished(total, arguments.divisor, after))

    def reduce_strips(arguments: ReductionArguments, task: Value, scratch: Ref) -> None:
        inner, pieces = arguments.inner, arguments.pieces
        strips = ceil_div(inner, STRIP)
        x = pointer_at(arguments.x, source_dtype)
        for item in items_of_task(task, arguments.items_per_task, arguments.outer * pieces * strips):
            piece = item // strips
            column = item % strips * STRIP
            start = piece % pieces * arguments.piece_size
            reduce_strip(
                arguments,
                x=x + ((piece // pieces * arguments.size + start) * inner + column),
                y=arguments.y + (piece * inner + column),
                rows=at_most(arguments.piece_size, arguments.size - start),
                columns=at_most(inner - column, STRIP),
                totals=pointer_at(scratch, total_dtype),
            )

    return emitted_step(ReductionArguments, dtype, reduce_strips)
