"""Sampling the windows of a deformable convolution."""

from itertools import product
from typing import NamedTuple

from kernelbay_numba.kernels.deformable import SamplingArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    clamp,
    constant,
    emitted_step,
    fma,
    is_given,
    items_of_task,
    loop,
    pointer_at,
    select,
    spans,
    when,
)
from kernelbay_numba.simd.values import intrinsic
from kernelbay_numba.toolkit import InstructionSet

# An offset of this size leaves any image, and still fits an integer.
_FAR = 2.0**40


class _Neighbour(NamedTuple):
    """One of the two pixels that a sample lies between, along one axis."""

    position: Value
    weight: Value
    is_inside: Value


def _neighbours(position: Value, offset: Value, size: Value) -> list[_Neighbour]:
    """The offset's fraction is taken before the position is added, which would round it."""
    offset = clamp(offset, -_FAR, _FAR)
    whole = intrinsic("floor", offset)
    fraction = offset - whole
    below = position + whole.to("int64")
    return [
        _Neighbour(index, weight, is_inside=(index >= 0) & (index < size))
        for index, weight in ((below, 1 - fraction), (below + 1, fraction))
    ]


def sample(isa: InstructionSet) -> Routine:
    def sample_tap(arguments: SamplingArguments, pixel: Value, tap: Value, channel: Value, run: Ref) -> None:
        """Interpolate one run of channels, from `channel` on."""
        pixels = arguments.output_pixels
        plane = channel // arguments.offset_group_channels * arguments.taps + tap
        offsets = arguments.offsets + (2 * plane * pixels + pixel)
        top = pixel // arguments.output_width * arguments.row_step + arguments.tap_positions[2 * tap]
        left = pixel % arguments.output_width * arguments.column_step + arguments.tap_positions[2 * tap + 1]
        rows = _neighbours(top, offsets[0], arguments.height)
        columns = _neighbours(left, offsets[pixels], arguments.width)
        factor = Variable(constant(1, offsets.kind.element))
        with when(is_given(arguments.mask)):
            factor.value = arguments.mask[plane * pixels + pixel]

        corners = []
        for row, column in product(rows, columns):
            place = arguments.image + (
                (row.position * arguments.width + column.position) * arguments.channels + channel
            )
            source = select(row.is_inside & column.is_inside, place, arguments.zeros)
            corners.append((pointer_at(source, "float32"), row.weight * column.weight))
        for span in spans(arguments.run, isa.lanes("float32")):
            (first, weight), *others = corners
            total = span.load(first) * weight
            for corner, weight in others:
                total = fma(span.load(corner), weight, total)
            span.store(run, total * factor.value)

    def sample_pixels(arguments: SamplingArguments, task: Value, _scratch: Ref) -> None:
        depth = arguments.group_channels
        for pixel in items_of_task(task, arguments.pixels_per_task, arguments.pixels):
            for channel in loop(0, arguments.channels, arguments.run):
                window = (
                    arguments.windows + (channel // depth * arguments.pixels + pixel) * arguments.taps * depth
                )
                for tap in loop(0, arguments.taps):
                    run = window + (tap * depth + channel % depth)
                    sample_tap(arguments, arguments.first_pixel + pixel, tap, channel, run)

    return emitted_step(SamplingArguments, "float32", sample_pixels)
