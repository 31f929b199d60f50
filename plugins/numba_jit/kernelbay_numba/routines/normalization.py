"""LayerNormalization and RMSNormalization.

Each pass over a row waits for the sum of the pass before. So short rows are taken in groups, pass by pass,
which lets the processor work on the next row meanwhile.
"""

from collections.abc import Callable

from kernelbay_numba.kernels.normalization import NormalizationArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    at_most,
    clamp,
    emitted_step,
    filled,
    fma,
    fold,
    is_given,
    is_nan,
    loop,
    select,
    spans,
    sqrt,
    stack,
    when,
)
from kernelbay_numba.toolkit import InstructionSet

_MOST_ROWS_IN_GROUP = 16
_ELEMENTS_IN_GROUP = 2048


class _Group:
    """Emits the passes over some neighbouring rows, which are numbered from 0 here."""

    def __init__(
        self, arguments: NormalizationArguments, first: Value, dtype: str, lanes: int, is_centred: bool
    ) -> None:
        self._arguments = arguments
        self._first = first
        self._lanes = lanes
        self._is_centred = is_centred
        self._zero = filled(0, dtype, lanes)
        self._count: Value = arguments.size.to(dtype)
        self._rough_means = stack(dtype, _MOST_ROWS_IN_GROUP)
        self._missed = stack(dtype, _MOST_ROWS_IN_GROUP)
        self._inverse_deviations = stack(dtype, _MOST_ROWS_IN_GROUP)

    def find_rough_mean(self, row: Value) -> None:
        x = self._row_of(self._arguments.x, row)
        self._rough_means[row] = self._mean(lambda span: span.load(x))

    def correct_mean(self, row: Value) -> None:
        """A mean that is large beside the spread has too few digits left, so what it misses is found too."""
        x = self._row_of(self._arguments.x, row)
        rough = self._rough_means[row]
        missed = self._mean(lambda span: span.load(x) - rough)
        self._missed[row] = missed
        with when(is_given(self._arguments.mean)):
            self._arguments.mean[self._first + row] = select(is_nan(missed), rough, rough + missed)

    def find_inverse_deviation(self, row: Value) -> None:
        deviation = self._deviation_of(row)
        variance = self._mean(lambda span: deviation(span) * deviation(span))
        inverse_deviation = 1 / sqrt(variance + self._arguments.epsilon)
        self._inverse_deviations[row] = inverse_deviation
        with when(is_given(self._arguments.inverse_deviation)):
            self._arguments.inverse_deviation[self._first + row] = inverse_deviation

    def write(self, row: Value, has_bias: bool) -> None:
        arguments = self._arguments
        y = self._row_of(arguments.y, row)
        deviation = self._deviation_of(row)
        inverse_deviation = self._inverse_deviations[row]
        for span in spans(arguments.size, self._lanes):
            normal = deviation(span) * inverse_deviation
            scale = span.load(arguments.scale)
            span.store(y, fma(normal, scale, span.load(arguments.bias)) if has_bias else normal * scale)

    def _row_of(self, tensor: Ref, row: Value) -> Ref:
        offset: Value = (self._first + row) * self._arguments.size
        return tensor + offset

    def _mean(self, term: Callable[[Span], Value]) -> Value:
        return fold(self._arguments.size, self._zero, term) / self._count

    def _deviation_of(self, row: Value) -> Callable[[Span], Value]:
        x = self._row_of(self._arguments.x, row)
        if not self._is_centred:
            return lambda span: span.load(x)
        rough = self._rough_means[row]
        missed = self._missed[row]
        return lambda span: span.load(x) - rough - missed


def normalize(isa: InstructionSet, dtype: str, is_centred: bool, has_bias: bool) -> Routine:
    def normalize_rows(arguments: NormalizationArguments, task: Value, _scratch: Ref) -> None:
        group_size = clamp(_ELEMENTS_IN_GROUP // arguments.size, 1, _MOST_ROWS_IN_GROUP)
        end = at_most((task + 1) * arguments.rows_per_task, arguments.rows)
        for first in loop(task * arguments.rows_per_task, end, group_size):
            group = _Group(arguments, first, dtype, isa.lanes(dtype), is_centred)
            rows = at_most(end - first, group_size)
            if is_centred:
                for row in loop(0, rows):
                    group.find_rough_mean(row)
                for row in loop(0, rows):
                    group.correct_mean(row)
            for row in loop(0, rows):
                group.find_inverse_deviation(row)
            for row in loop(0, rows):
                group.write(row, has_bias)

    return emitted_step(NormalizationArguments, dtype, normalize_rows)
