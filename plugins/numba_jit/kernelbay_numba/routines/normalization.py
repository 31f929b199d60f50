"""LayerNormalization and RMSNormalization, a row at a time."""

from typing import Any

from kernelbay_numba.arguments import Normalization
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.simd.bridge import inline, reader, step
from kernelbay_numba.simd.flow import Span, fold, spans, when
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.simd.values import Value, constant, fma, select, sqrt


def normalize(isa: InstructionSet, dtype: str, centred: bool, has_bias: bool) -> Any:
    read, lanes = reader(Normalization, dtype), isa.lanes(dtype)

    @inline
    def normalize_row(p: Any, row: Value) -> None:
        x, y = p.x + row * p.size, p.y + row * p.size
        zero, count = constant(0, Vector(scalar(dtype), lanes)), p.size.to(dtype)
        if centred:
            # A mean that is large beside the spread has too few digits left, so what it misses is found too.
            rough = fold(p.size, zero, lambda span: span.load(x)) / count
            missed = fold(p.size, zero, lambda span: span.load(x) - rough) / count
            with when(p.mean.address != 0):
                p.mean[row] = select(missed == missed, rough + missed, rough)

        def deviation(span: Span) -> Value:
            return span.load(x) - rough - missed if centred else span.load(x)

        variance = fold(p.size, zero, lambda span: deviation(span) * deviation(span)) / count
        inverse = 1 / sqrt(variance + p.epsilon)
        with when(p.inverse_deviation.address != 0):
            p.inverse_deviation[row] = inverse
        for span in spans(p.size, lanes):
            normal, scale = deviation(span) * inverse, span.load(p.scale)
            span.store(y, fma(normal, scale, span.load(p.bias)) if has_bias else normal * scale)

    @step
    def normalize_rows(words: Any, task: int, _scratch: Any) -> int:
        p = read(words)
        for row in range(task * p.per_task, min((task + 1) * p.per_task, p.rows)):
            normalize_row(p, row)
        return 0

    return normalize_rows
