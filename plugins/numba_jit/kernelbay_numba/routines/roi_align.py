"""RoiAlign. The edges of a box are worked out in float32 and its samples in float64, as in the reference."""

from collections.abc import Iterator
from itertools import product
from math import inf
from typing import NamedTuple

from kernelbay_numba.kernels.regions import BAD_COORDINATE, BAD_IMAGE
from kernelbay_numba.kernels.roi_align import SHORT_RUN, AlignArguments, Side
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_least,
    at_most,
    clamp,
    constant,
    emitted_step,
    filled,
    floor,
    fma,
    gather,
    items_of_task,
    lane_numbers,
    loop,
    maximum,
    select,
    spans,
    when,
)
from kernelbay_numba.toolkit import InstructionSet


class _Neighbour(NamedTuple):
    """One of the two pixels that a sample lies between, along one axis."""

    offset: Value
    weight: Value


class _Bin(NamedTuple):
    """A bin along one axis, and the samples of it that are visited."""

    number: Value
    first_sample: Value
    samples: Value


class _Extent:
    """A box along one axis."""

    def __init__(self, arguments: AlignArguments, side: Side, first: Value, last: Value) -> None:
        is_centred = arguments.is_centred != 0
        shift = select(is_centred, constant(0.5, first.kind), 0)
        start = first * arguments.scale - shift
        length = last * arguments.scale - shift - start
        self.is_finite = abs(length) < inf
        length = select(is_centred, length, at_least(length, 1))
        self._side = side
        self._start = start.to("float64")
        self._length = length.to("float64")
        self._is_adaptive = arguments.sampling_ratio == 0
        adaptive = at_least(-floor(-(length / side.bins)), 0).to("float64")
        self.samples = select(self._is_adaptive, adaptive, arguments.sampling_ratio)
        """How many each bin has. It is a float, since a box may be of any size."""

    def bin(self, number: Value) -> _Bin:
        """Adaptive samples are over half a pixel apart, so only so many of a huge box's can meet the image.

        Those beyond one end of it are all alike, and one of them is visited for the rest.
        """
        bin_length = self._length / self._side.bins
        before_image = (-1 - self._start - bin_length * number) / bin_length * self.samples - 2
        skipped = at_most(before_image, self.samples - 1)
        skips = self._is_adaptive & (skipped >= 1)
        first = select(skips, skipped.to("int64").to("float64"), 0)
        needed = at_most(self.samples - first, 2 * self._side.size + 16)
        return _Bin(number, first, samples=select(self._is_adaptive, needed, self.samples).to("int64"))

    def neighbours(self, chosen: _Bin) -> Iterator[list[_Neighbour]]:
        """A loop over a bin's samples."""
        side = self._side
        for sample in loop(0, chosen.samples):
            share = (chosen.first_sample + sample + 0.5) / self.samples + chosen.number
            position = self._start + share * self._length / side.bins
            is_counted = (position >= -1) & (position <= side.size)
            position = clamp(position, 0, side.size - 1)
            low = clamp(position.to("int64"), 0, side.size - 1)
            high = at_most(low + 1, side.size - 1)
            fraction = position - low
            yield [
                _Neighbour(index * side.stride, select(is_counted, weight, 0).to("float32"))
                for index, weight in ((low, 1 - fraction), (high, fraction))
            ]


def pool(isa: InstructionSet, mode: str, reading: str) -> Routine:
    """For "gathers", the images may have any strides. For runs, a pixel's channels lie together."""
    lanes = isa.lanes("float32")
    width = {"gathers": lanes, "short runs": SHORT_RUN, "long runs": 4 * lanes}[reading]

    def channels_of(arguments: AlignArguments, pixel: Ref, span: Span) -> Value:
        if reading == "gathers":
            return gather(pixel, (lane_numbers(width) + span.start) * arguments.channel_stride, span.mask)
        return span.load(pixel)

    def pool_row(arguments: AlignArguments, image: Ref, down: _Extent, across: _Extent, item: Value) -> None:
        row_bin = down.bin(item % arguments.down.bins)
        samples = down.samples * across.samples
        share = (1 / samples).to("float32")
        for number in loop(0, arguments.across.bins):
            column_bin = across.bin(number)
            y = arguments.y + (item * arguments.across.bins + number) * arguments.channels
            for span in spans(arguments.channels, width):
                identity = filled(-inf if mode == "max" else 0, "float32", width)
                total = Variable(identity)
                for rows in down.neighbours(row_bin):
                    # A sum for each row keeps the rounding error of a large bin small.
                    part = Variable(identity)
                    for columns in across.neighbours(column_bin):
                        for row, column in product(rows, columns):
                            pixel = channels_of(arguments, image + (row.offset + column.offset), span)
                            weight = row.weight * column.weight
                            if mode == "max":
                                part.value = maximum(part.value, pixel * weight)
                            else:
                                part.value = fma(pixel, weight, part.value)
                    total.value = (
                        maximum(total.value, part.value) if mode == "max" else total.value + part.value
                    )
                result = total.value if mode == "max" else total.value * share
                span.store(y, select(samples > 0, result, 0))

    def pool_rows(arguments: AlignArguments, task: Value, _scratch: Ref) -> Value:
        status = Variable(0)
        for item in items_of_task(task, arguments.items_per_task, arguments.items):
            number = item // arguments.down.bins
            left, top, right, bottom = (arguments.boxes[4 * number + edge] for edge in range(4))
            down = _Extent(arguments, arguments.down, top, bottom)
            across = _Extent(arguments, arguments.across, left, right)
            image = arguments.image_numbers[number]
            with when(~(down.is_finite & across.is_finite)):
                status.value = BAD_COORDINATE
            with when((image < 0) | (image >= arguments.batch)):
                status.value = BAD_IMAGE
            with when(status.value == 0):
                pool_row(arguments, arguments.images + image * arguments.image_stride, down, across, item)
        return status.value

    return emitted_step(AlignArguments, "float32", pool_rows)
