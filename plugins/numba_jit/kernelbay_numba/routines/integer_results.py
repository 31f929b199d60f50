"""From the exact sums of a product of bytes to its results. `steps.integers.Ending` lists the ways."""

from collections.abc import Iterable, Iterator
from math import nan
from typing import TypeAlias

from kernelbay_numba.routines.epilogue import clamped_or_activated
from kernelbay_numba.simd import (
    Ref,
    Span,
    Value,
    Variable,
    at_least,
    at_most,
    clamp,
    constant,
    filled,
    fma,
    is_nan,
    pointer_at,
    select,
    spans,
    when,
)
from kernelbay_numba.simd.integers import quantized
from kernelbay_numba.simd.narrowing import ROUNDER, rounded_to_bytes
from kernelbay_numba.steps.integers import IntegerArguments, IntegerVariant, Parameter

Rows: TypeAlias = Iterable[tuple[Value, Value]]
"""A loop that gives the number of each of some rows of the result, and that row's sums."""


def convert(
    arguments: IntegerArguments, variant: IntegerVariant, column: Value, span: Span, rows: Rows
) -> None:
    """Write the results of one span of columns, which is counted from `column`."""
    _Columns(arguments, variant, column, span, rows).convert()


def spans_of_panel(columns: Value, width: int, lanes: int) -> Iterator[Span]:
    """Cover a panel's columns. A whole panel is one long vector, whose parts LLVM interleaves."""
    with when(columns == width):
        yield Span(constant(0), width)
    with when(columns < width):
        yield from spans(columns, lanes)


def _single(address: Value, dtype: str = "float32") -> Value:
    return pointer_at(address, dtype)[0]


class _Columns:
    """Emits the conversion of one span of columns."""

    def __init__(
        self, arguments: IntegerArguments, variant: IntegerVariant, column: Value, span: Span, rows: Rows
    ) -> None:
        self.arguments = arguments
        self.variant = variant
        self.column = column
        self.span = span
        self.rows = rows

    def convert(self) -> None:
        variant = self.variant
        if variant.ending == "sums":
            for row, sums in self._exact_rows():
                self._store(row, sums)
        elif variant.ending == "requantized":
            self._requantize()
        elif variant.ending == "added":
            self._requantize_and_add()
        elif (
            variant.result_dtype == "uint8" and not variant.activation and variant.residual_dtype != "float32"
        ):
            self._scale_from_bytes_to_bytes()
        else:
            self._scale()

    def _requantize(self) -> None:
        """Each operation is ONNX's own, in its order, so that the results are exactly the operator's."""
        factor = self._requantizing_factor()
        y_zero = _single(self.arguments.y_zero, self.variant.result_dtype).splat(self.span.lanes)
        for row, sums in self._exact_rows():
            self._store(row, quantized(sums.to("float32") * factor, y_zero))

    def _requantize_and_add(self) -> None:
        """The convolution's levels are exactly ONNX's. Their sum may round the other way at a near tie."""
        arguments = self.arguments
        dtype = self.variant.result_dtype
        lowest = filled(-128 if dtype == "int8" else 0, "float32", self.span.lanes)
        factor = self._requantizing_factor()
        fewest_steps = lowest - _single(arguments.y_zero, dtype).to("float32")
        sum_scale = _single(arguments.sum_scale)
        own_share = _single(arguments.y_scale) / sum_scale
        residual_share = _single(arguments.residual_scale.address) / sum_scale
        residual_zero = _single(arguments.residual_zero, dtype).to("float32")
        offset = _single(arguments.sum_zero, dtype).to("float32") - residual_zero * residual_share
        for row, sums in self._exact_rows():
            steps = clamp(sums.to("float32") * factor, fewest_steps, fewest_steps + 255) + ROUNDER - ROUNDER
            total = fma(self._residual(row).to("int32").to("float32"), residual_share, offset)
            self._store(row, rounded_to_bytes(fma(steps, own_share, total), lowest, lowest + 255, dtype))

    def _requantizing_factor(self) -> Value:
        arguments = self.arguments
        return self._by_filter(arguments.scale) * _single(arguments.x_scale) / _single(arguments.y_scale)

    def _scale(self) -> None:
        arguments = self.arguments
        variant = self.variant
        scale = self._by_filter(arguments.scale)
        bias = self._bias()
        if variant.residual_dtype == "uint8":
            residual_scale = self._by_filter(arguments.residual_scale)
            residual_zero = _single(arguments.residual_zero, "uint8").to("float32")
        if variant.result_dtype == "uint8":
            multiplier = self._by_filter(arguments.y_multiplier)
            y_zero = _single(arguments.y_zero, "uint8").splat(self.span.lanes)
        for row, sums in self._exact_rows():
            y = sums.to("float32")
            if variant.has_row_scales:
                y = fma(y * scale, pointer_at(arguments.row_scales, "float32")[row], bias)
            else:
                y = fma(y, scale, bias)
            if variant.residual_dtype == "uint8":
                y = fma(self._residual(row).to("float32") - residual_zero, residual_scale, y)
            elif variant.residual_dtype:
                y += self._residual(row)
            y = clamped_or_activated(arguments.epilogue, variant.activation, y)
            if variant.result_dtype == "uint8":
                y *= multiplier
                y = quantized(select(is_nan(y), 0, y), y_zero)
            self._store(row, y)

    def _scale_from_bytes_to_bytes(self) -> None:
        """As `_scale`, with all that is the same in each row worked out first. Most layers come this way."""
        arguments = self.arguments
        has_residual = self.variant.residual_dtype is not None
        multiplier = self._by_filter(arguments.y_multiplier)
        y_zero = _single(arguments.y_zero, "uint8").to("float32")

        def as_level(y: Value) -> Value:
            return clamp(select(is_nan(y * multiplier), 0, y * multiplier) + y_zero, 0, 255)

        bias = self._bias()
        scale = self._by_filter(arguments.scale) * multiplier
        # The least and the greatest level that the clamp lets through. A NaN counts as 0.
        low, high = (
            as_level(select(is_nan(bias) | is_nan(scale), nan, at_most(bound, arguments.epilogue.high)))
            for bound in (arguments.epilogue.low, arguments.epilogue.high)
        )
        low, high = at_most(low, high), at_least(low, high)
        if has_residual:
            residual_scale = self._by_filter(arguments.residual_scale)
            bias -= residual_scale * _single(arguments.residual_zero, "uint8").to("float32")
            residual_scale *= multiplier
        bias = fma(bias, multiplier, y_zero)
        for row, sums in self._exact_rows():
            y = fma(sums.to("float32"), scale, bias)
            if has_residual:
                y = fma(self._residual(row).to("int32").to("float32"), residual_scale, y)
            self._store(row, rounded_to_bytes(y, low, high, "uint8"))

    def _exact_rows(self) -> Iterator[tuple[Value, Value]]:
        """A loop that gives each row's number in the result, and its sums without the image's zero point."""
        arguments = self.arguments
        variant = self.variant
        holds_zero_point = variant.form != "pairs"
        offset = self._row_of(arguments.integer_bias)
        if holds_zero_point:
            column_sums = self._row_of(arguments.b_sums)
            if not variant.has_row_scales:
                offset -= column_sums * self._unsigned_zero(constant(0))
        for row, sums in self.rows:
            if not variant.has_row_scales:
                yield row, sums + offset
            elif holds_zero_point:
                yield row, sums - column_sums * self._unsigned_zero(row)
            else:
                yield row, sums

    def _unsigned_zero(self, row: Value) -> Value:
        """A zero point as quads hold it: the bytes of a signed image were moved up by 128."""
        zero = pointer_at(self.arguments.zero, self.variant.image_dtype)[row].to("int32")
        return zero + 128 if self.variant.image_dtype == "int8" else zero

    def _row_of(self, values: Ref) -> Value:
        return self.span.load(values + self.column)

    def _bias(self) -> Value:
        return self._row_of(pointer_at(self.arguments.epilogue.bias, "float32"))

    def _by_filter(self, parameter: Parameter) -> Value:
        values = pointer_at(parameter.address, "float32")
        vector = Variable(values[0].splat(self.span.lanes))
        with when(parameter.is_per_filter != 0):
            vector.value = self._row_of(values)
        return vector.value

    def _residual(self, row: Value) -> Value:
        assert self.variant.residual_dtype
        residual = pointer_at(self.arguments.epilogue.residual, self.variant.residual_dtype)
        return self._row_of(residual + row * self.arguments.residual_stride)

    def _store(self, row: Value, results: Value) -> None:
        y = pointer_at(self.arguments.y, self.variant.result_dtype)
        self.span.store(y + (row * self.arguments.y_stride + self.column), results)
