"""Reductions over one group of neighbouring axes. See `arguments.Reduction`."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from kernelbay_numba.arguments import Reduction
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.simd.bridge import inline, reader, step
from kernelbay_numba.simd.flow import fold, loop, spans
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.simd.values import Value, constant, maximum, minimum, sqrt

_COMBINE: dict[str, tuple[Callable[[Value, Value], Value], float]] = {
    "sum": (operator.add, 0),
    "product": (operator.mul, 1),
    "max": (maximum, -float("inf")),
    "min": (minimum, float("inf")),
}
_MAPS: dict[str, Callable[[Value], Value]] = {
    "same": lambda x: x,
    "abs": abs,
    "square": lambda x: x * x,
    "sqrt": sqrt,
}
_GROUP = 8  # rows that are combined in registers before they meet the totals


def along_rows(isa: InstructionSet, dtype: str, before: str, combination: str, after: str) -> Any:
    """`inner` is 1. A task is a number of pieces."""
    read, (combine, identity) = reader(Reduction, dtype), _COMBINE[combination]

    @inline
    def reduce_piece(x: Ref, size: Value, divisor: Value) -> Value:
        start = constant(identity, Vector(scalar(dtype), isa.lanes(dtype)))
        return _MAPS[after](fold(size, start, lambda span: _MAPS[before](span.load(x)), combine) / divisor)

    @step
    def reduce_pieces(words: Any, task: int, _scratch: Any) -> int:
        p = read(words)
        for item in range(task * p.per_task, min((task + 1) * p.per_task, p.outer * p.pieces)):
            row, start = (item // p.pieces, item % p.pieces * p.piece_size) if p.pieces > 1 else (item, 0)
            p.y[item] = reduce_piece(
                p.x + (row * p.size + start), min(p.piece_size, p.size - start), p.divisor
            )
        return 0

    return reduce_pieces


def along_columns(
    isa: InstructionSet, dtype: str, before: str, combination: str, after: str, width: int
) -> Any:
    """A task is a number of strips, each `width` columns of one piece, with its totals in the scratch."""
    read, lanes, (combine, identity) = reader(Reduction, dtype), isa.lanes(dtype), _COMBINE[combination]
    total_dtype = "float64" if combination == "sum" else dtype

    @inline
    def reduce_strip(p: Any, x: Ref, y: Ref, rows: Value, columns: Value, scratch: Ref) -> None:
        totals = pointer_at(scratch, total_dtype)
        for column in loop(0, columns, lanes):
            (totals + column).store(constant(identity, Vector(scalar(total_dtype), lanes)))
        grouped = rows - rows % _GROUP
        for start, stop, group in ((0, grouped, _GROUP), (grouped, rows, 1)):
            for row in loop(start, stop, group):
                for span in spans(columns, lanes):
                    terms = [_MAPS[before](span.load(x + (row + r) * p.inner)) for r in range(group)]
                    place = totals + span.start
                    place.store(combine(place.load(lanes), reduce(combine, terms).to(total_dtype)))
        for span in spans(columns, lanes):
            span.store(y, _MAPS[after]((totals + span.start).load(lanes) / p.divisor))

    @step
    def reduce_strips(words: Any, task: int, scratch: Any) -> int:
        p = read(words)
        strips = (p.inner + width - 1) // width
        for item in range(task * p.per_task, min((task + 1) * p.per_task, p.outer * p.pieces * strips)):
            piece, column = item // strips, item % strips * width
            start = piece % p.pieces * p.piece_size
            x = p.x + ((piece // p.pieces * p.size + start) * p.inner + column)
            rows, columns = min(p.piece_size, p.size - start), min(width, p.inner - column)
            reduce_strip(p, x, p.y + (piece * p.inner + column), rows, columns, scratch)
        return 0

    return reduce_strips
