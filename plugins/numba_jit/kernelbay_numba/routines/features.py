"""Scaling, normalising, and looking up categories."""

from math import inf

from kernelbay_numba.kernels.features import NAN_KEY, NormalizeArguments, ScaleArguments, SearchArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_most,
    constant,
    emitted_step,
    fold,
    loop,
    maximum,
    pointer_at,
    repeated,
    select,
    spans,
    sqrt,
    when,
)
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.toolkit import InstructionSet


def scale(isa: InstructionSet, dtype: str) -> Routine:
    computed_as = "float32" if dtype == "float32" else "float64"
    lanes = isa.lanes(computed_as)

    def scale_rows(arguments: ScaleArguments, task: Value, scratch: Ref) -> None:
        x, y = pointer_at(arguments.x, dtype), pointer_at(arguments.y, "float32")
        end = at_most((task + 1) * arguments.size_per_task, arguments.size)
        for start in loop(task * arguments.size_per_task, end, arguments.period):
            for span in spans(at_most(end - start, arguments.period), lanes):
                shifted = span.load(x + start).to(computed_as) - span.load(arguments.offsets)
                span.store(y + start, shifted * span.load(arguments.scales))

    return emitted_step(ScaleArguments, computed_as, scale_rows)


def normalize(isa: InstructionSet, dtype: str, norm: str) -> Routine:
    lanes = isa.lanes("float64")
    doubles = Vector(scalar("float64"), lanes)

    def divisor_of(row: Ref, count: Value) -> Value:
        def element(span: Span) -> Value:
            return span.load(row).to("float64")

        if norm == "MAX":
            return fold(count, constant(-inf, doubles), element, maximum)
        if norm == "L1":
            return fold(count, constant(0, doubles), lambda span: abs(element(span)))
        return sqrt(fold(count, constant(0, doubles), lambda span: element(span) * element(span)))

    def normalize_rows(arguments: NormalizeArguments, task: Value, scratch: Ref) -> None:
        for row in loop(
            task * arguments.rows_per_task, at_most((task + 1) * arguments.rows_per_task, arguments.rows)
        ):
            x, y = (
                arguments.x + row * arguments.features,
                pointer_at(arguments.y, "float32") + row * arguments.features,
            )
            divisor = divisor_of(x, arguments.features)
            divisor = select(divisor == 0.0, 1.0, divisor)
            for span in spans(arguments.features, lanes):
                span.store(y, span.load(x).to("float64") / divisor)

    return emitted_step(NormalizeArguments, dtype, normalize_rows)


def _position_of(arguments: SearchArguments, key: Value) -> Value:
    """Where the key is among the sorted keys, or their count if it is not."""
    start, count = Variable(0), Variable(arguments.key_count)
    position = Variable(arguments.key_count)
    with when(arguments.key_count > 0):
        with repeated() as goes_on:
            half = count.value // 2
            start.value = select(arguments.keys[start.value + half] <= key, start.value + half, start.value)
            count.value -= half
            goes_on.value = count.value > 1
        position.value = select(arguments.keys[start.value] == key, start.value, arguments.key_count)
    result: Value = position.value
    return result


def look_up(isa: InstructionSet, dtype: str, value_size: int) -> Routine:
    def look_up_elements(arguments: SearchArguments, task: Value, scratch: Ref) -> None:
        values, y = (pointer_at(table, f"int{8 * value_size}") for table in (arguments.found, arguments.y))
        for index in loop(
            task * arguments.size_per_task, at_most((task + 1) * arguments.size_per_task, arguments.size)
        ):
            element = arguments.x[index]
            if element.is_float:
                key = select(element == element, (element.to("float64") + 0.0).bits_as("int64"), NAN_KEY)
            else:
                key = element.to("int64")
            y[index] = values[_position_of(arguments, key)]

    return emitted_step(SearchArguments, dtype, look_up_elements)


def one_hot(isa: InstructionSet, dtype: str) -> Routine:
    """Its status is 1 more than the position of an element that is unknown and must not be."""
    lanes = isa.lanes("float32")

    def encode_elements(arguments: SearchArguments, task: Value, scratch: Ref) -> Value:
        columns, y, status = (
            pointer_at(arguments.found, "int64"),
            pointer_at(arguments.y, "float32"),
            Variable(0),
        )
        first = task * arguments.size_per_task
        end = at_most(first + arguments.size_per_task, arguments.size)
        for span in spans((end - first) * arguments.categories, lanes):
            span.store(y + first * arguments.categories, constant(0, Vector(scalar("float32"), lanes)))
        for index in loop(first, end):
            element = arguments.x[index]
            column = columns[_position_of(arguments, element.to("int64"))]
            is_known = column < arguments.categories
            if element.is_float:  # a NaN would become 0, and a huge number the greatest integer
                is_known &= abs(element) < 2.0**63
            with when(is_known):
                y[index * arguments.categories + column] = 1.0
            with when(~is_known & (arguments.allows_unknown == 0) & (status.value == 0)):
                status.value = index + 1
        result: Value = status.value
        return result

    return emitted_step(SearchArguments, dtype, encode_elements)
