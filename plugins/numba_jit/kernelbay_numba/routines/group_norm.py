"""The steps of a normalisation by groups. Each pass has a form for either layout."""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from math import inf
from typing import NamedTuple

from kernelbay_numba.kernels.group_norm import COEFFICIENTS, MOMENTS, GroupNormArguments
from kernelbay_numba.routines.epilogue import clamped_or_activated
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
    fma,
    fold,
    in_groups,
    items_of_task,
    loop,
    select,
    spans,
    sqrt,
)
from kernelbay_numba.simd.values import as_value
from kernelbay_numba.toolkit import InstructionSet

# With channels last the sums are kept in memory, and so many pixels share one update of them.
_PIXELS_AT_ONCE = 8


class _Block(NamedTuple):
    """One item of a pass. Its pointers are those of its first pixel and channel."""

    x: Ref
    y: Ref
    pixels: Value
    moments: Ref
    coefficients: Ref


def _blocks(arguments: GroupNormArguments, task: Value, *, is_channels_last: bool) -> Iterator[_Block]:
    """A loop over the items of a task."""
    channels = arguments.channels
    blocks = ceil_div(arguments.pixels, arguments.pixels_per_block)
    for item in items_of_task(task, arguments.items_per_task, arguments.items):
        block = item % blocks
        first = block * arguments.pixels_per_block
        if is_channels_last:
            sample, channel = item // blocks, as_value(0)
            x_offset, y_offset = first * arguments.x_stride, first * arguments.y_stride
        else:
            sample, channel = item // blocks // channels, item // blocks % channels
            x_offset, y_offset = channel * arguments.x_stride + first, channel * arguments.y_stride + first
        yield _Block(
            x=arguments.x + (sample * arguments.x_sample_stride + x_offset),
            y=arguments.y + (sample * arguments.y_sample_stride + y_offset),
            pixels=at_most(arguments.pixels - first, arguments.pixels_per_block),
            moments=arguments.moments + ((sample * blocks + block) * MOMENTS * channels + channel),
            coefficients=arguments.coefficients + (sample * COEFFICIENTS * channels + channel),
        )


def measure_planes(isa: InstructionSet, dtype: str) -> Routine:
    def measure_block(block: _Block, channels: Value) -> None:
        zero = filled(0, dtype, isa.lanes(dtype))
        rough = fold(block.pixels, zero, lambda span: span.load(block.x)) / block.pixels.to(dtype)

        def deviation(span: Span) -> Value:
            return span.load(block.x) - rough

        block.moments[0] = rough
        block.moments[channels] = fold(block.pixels, zero, deviation)
        block.moments[2 * channels] = fold(block.pixels, zero, lambda span: deviation(span) * deviation(span))

    def measure(arguments: GroupNormArguments, task: Value, _scratch: Ref) -> None:
        for block in _blocks(arguments, task, is_channels_last=False):
            measure_block(block, arguments.channels)

    return emitted_step(GroupNormArguments, dtype, measure)


def measure_pixels(isa: InstructionSet, dtype: str) -> Routine:
    lanes = isa.lanes(dtype)

    def add_to(totals: Ref, span: Span, terms: list[Value]) -> None:
        span.store(totals, span.load(totals) + reduce(operator.add, terms))

    def measure(arguments: GroupNormArguments, task: Value, _scratch: Ref) -> None:
        channels = arguments.channels

        def vectors_of(block: _Block) -> Iterator[tuple[Span, list[Value]]]:
            """A loop over the block, which gives some channels of several pixels at a time."""
            for first, count in in_groups(0, block.pixels, _PIXELS_AT_ONCE):
                pixels = [block.x + (first + pixel) * arguments.x_stride for pixel in range(count)]
                for span in spans(channels, lanes):
                    yield span, [span.load(pixel) for pixel in pixels]

        for block in _blocks(arguments, task, is_channels_last=True):
            rough, sums, squares = (block.moments + channels * moment for moment in range(MOMENTS))
            for span in spans(MOMENTS * channels, lanes):
                span.store(block.moments, filled(0, dtype, lanes))
            for span, values in vectors_of(block):
                add_to(rough, span, values)
            for span in spans(channels, lanes):
                span.store(rough, span.load(rough) / block.pixels.to(dtype))
            for span, values in vectors_of(block):
                mean = span.load(rough)
                deviations = [value - mean for value in values]
                add_to(sums, span, deviations)
                add_to(squares, span, [deviation * deviation for deviation in deviations])

    return emitted_step(GroupNormArguments, dtype, measure)


def combine(_isa: InstructionSet, dtype: str) -> Routine:
    """An item is one group of one sample."""

    def combine_group(arguments: GroupNormArguments, sample: Value, group: Value) -> None:
        channels = arguments.channels
        members = channels // arguments.groups
        first_channel = group * members
        blocks = ceil_div(arguments.pixels, arguments.pixels_per_block)

        def average(total_of: Callable[[Value, Value, Value, Value], Value]) -> Value:
            """The group's mean of something, given its total for a block's count and moments."""
            total = Variable(as_value(0).to("float64"))
            for block in loop(0, blocks):
                count = at_most(
                    arguments.pixels - block * arguments.pixels_per_block, arguments.pixels_per_block
                )
                moments = arguments.moments + (sample * blocks + block) * MOMENTS * channels
                for channel in loop(first_channel, first_channel + members):
                    rough, sums, squares = (
                        moments[channel + channels * moment].to("float64") for moment in range(MOMENTS)
                    )
                    total.value += total_of(count.to("float64"), rough, sums, squares)
            result: Value = total.value / (members * arguments.pixels).to("float64")
            return result

        mean = average(lambda count, rough, sums, _squares: count * rough + sums)

        def squares_about_mean(count: Value, rough: Value, sums: Value, squares: Value) -> Value:
            offset = rough - mean
            return squares + offset * (2 * sums + count * offset)

        # Rounding can take the variance of equal elements just below zero.
        variance = at_least(average(squares_about_mean), 0)
        inverse_deviation = 1 / sqrt(variance + arguments.epsilon)
        # What the mean loses in rounding goes into the shift, which keeps a large mean harmless.
        rounded_mean = mean.to(dtype)
        coefficients = arguments.coefficients + sample * COEFFICIENTS * channels
        for channel in loop(first_channel, first_channel + members):
            factor = inverse_deviation * arguments.scale[channel]
            lost = (mean - rounded_mean) * factor
            coefficients[channel] = rounded_mean
            coefficients[channel + channels] = factor
            # An infinite scale must give infinities, and not the NaN of a sum of two.
            shift = select(abs(factor) < inf, -lost, 0) + arguments.epilogue.bias[channel]
            coefficients[channel + 2 * channels] = shift

    def combine_groups(arguments: GroupNormArguments, task: Value, _scratch: Ref) -> None:
        for item in items_of_task(task, arguments.items_per_task, arguments.items):
            combine_group(arguments, sample=item // arguments.groups, group=item % arguments.groups)

    return emitted_step(GroupNormArguments, dtype, combine_groups)


def normalize_planes(isa: InstructionSet, dtype: str, activation: str | None) -> Routine:
    def normalize(arguments: GroupNormArguments, task: Value, _scratch: Ref) -> None:
        for block in _blocks(arguments, task, is_channels_last=False):
            mean, factor, shift = (
                block.coefficients[arguments.channels * row] for row in range(COEFFICIENTS)
            )
            for span in spans(block.pixels, isa.lanes(dtype)):
                normal = fma(span.load(block.x) - mean, factor, shift)
                span.store(block.y, clamped_or_activated(arguments.epilogue, activation, normal))

    return emitted_step(GroupNormArguments, dtype, normalize)


def normalize_pixels(isa: InstructionSet, dtype: str, activation: str | None) -> Routine:
    def normalize(arguments: GroupNormArguments, task: Value, _scratch: Ref) -> None:
        for block in _blocks(arguments, task, is_channels_last=True):
            rows = [block.coefficients + arguments.channels * row for row in range(COEFFICIENTS)]
            for pixel in loop(0, block.pixels):
                x = block.x + pixel * arguments.x_stride
                y = block.y + pixel * arguments.y_stride
                for span in spans(arguments.channels, isa.lanes(dtype)):
                    mean, factor, shift = (span.load(row) for row in rows)
                    normal = fma(span.load(x) - mean, factor, shift)
                    span.store(y, clamped_or_activated(arguments.epilogue, activation, normal))

    return emitted_step(GroupNormArguments, dtype, normalize)
