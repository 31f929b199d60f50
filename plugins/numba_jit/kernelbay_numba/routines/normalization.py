"""LayerNormalization and RMSNormalization, a row at a time."""

from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.normalization import NormalizationArguments
from kernelbay_numba.simd.bridge import Routine, emitted_step
from kernelbay_numba.simd.flow import Span, fold, items_of_task, spans, when
from kernelbay_numba.simd.memory import Ref, is_given
from kernelbay_numba.simd.values import Value, filled, fma, is_nan, select, sqrt


def normalize(isa: InstructionSet, dtype: str, is_centred: bool, has_bias: bool) -> Routine:
    lanes = isa.lanes(dtype)

    def normalize_row(arguments: NormalizationArguments, row: Value) -> None:
        size = arguments.size
        x: Ref = arguments.x + row * size
        y: Ref = arguments.y + row * size
        zero = filled(0, dtype, lanes)
        count = size.to(dtype)
        if is_centred:
            # A mean that is large beside the spread has too few digits left, so what it misses is found too.
            rough = fold(size, zero, lambda span: span.load(x)) / count
            missed = fold(size, zero, lambda span: span.load(x) - rough) / count
            with when(is_given(arguments.mean)):
                arguments.mean[row] = select(is_nan(missed), rough, rough + missed)

        def deviation(span: Span) -> Value:
            return span.load(x) - rough - missed if is_centred else span.load(x)

        variance = fold(size, zero, lambda span: deviation(span) * deviation(span)) / count
        inverse_deviation = 1 / sqrt(variance + arguments.epsilon)
        with when(is_given(arguments.inverse_deviation)):
            arguments.inverse_deviation[row] = inverse_deviation
        for span in spans(size, lanes):
            normal = deviation(span) * inverse_deviation
            scale = span.load(arguments.scale)
            span.store(y, fma(normal, scale, span.load(arguments.bias)) if has_bias else normal * scale)

    def normalize_rows(arguments: NormalizationArguments, task: Value, _scratch: Ref) -> None:
        for row in items_of_task(task, arguments.rows_per_task, arguments.rows):
            normalize_row(arguments, row)

    return emitted_step(NormalizationArguments, dtype, normalize_rows)
