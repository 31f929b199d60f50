"""GridSample. The mode, the padding and the rank are data, since they only decide a small table of taps.

Every index is clamped to its axis as an integer, so no coordinate can lead a read out of the image.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kernelbay_numba.kernels.grid_sample import PADDINGS, TAPS_PER_AXIS, GridArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_least,
    at_most,
    ceil_div,
    clamp,
    emitted_step,
    filled,
    first_lanes,
    fma,
    gather,
    is_nan,
    items_of_task,
    lane_numbers,
    loop,
    nearest,
    pointer_at,
    select,
    shuffle,
    spans,
    stack,
    transposed,
    truncated,
    when,
)
from kernelbay_numba.toolkit import InstructionSet

# The offset of a tap that lies in the padding of zeros.
_OUTSIDE = -(2**31)
# A coordinate is held to this, as in the reference. It is far outside any image, and exact in float64.
_FAR = 2.0**40
# Adding this rounds a float64 to a whole number.
_ROUNDER = 1.5 * 2**52
_CUBIC_A = -0.75


class _Block(NamedTuple):
    """Up to a vector's width of one image's points, and their taps as [taps, lanes]."""

    image: Value
    first_point: Value
    points: Value
    offsets: Ref
    weights: Ref


class _Axis:
    """Where a vector of points lies along one axis of the image."""

    def __init__(self, arguments: GridArguments, coordinates: Value, size: Value) -> None:
        self._arguments = arguments
        self._size = size.to("int32")
        self._aligns = arguments.align_corners != 0
        self._reflects = arguments.padding == PADDINGS.index("reflection")
        self._period = select(self._aligns, at_least(2 * size - 2, 1), 2 * size).to("int32")

        # Each operation rounds as the reference's does, so both take the same pixel for the nearest.
        shifted = coordinates + 1.0
        position = select(self._aligns, shifted * 0.5 * (size - 1), (shifted * size - 1.0) * 0.5)
        position = clamp(position, -_FAR, _FAR)
        rounded = nearest(position)
        rounds_down = arguments.taps_per_axis != TAPS_PER_AXIS["nearest"]
        base = select((rounded > position) & rounds_down, rounded - 1.0, rounded)
        self._fraction = position - base

        base = select(is_nan(base), 0, base)
        index = Variable(truncated(clamp(base, -(2.0**30) - 128, 2.0**30 + 128)))
        with when(self._reflects):
            period = self._period.to("float64")
            periods = (base.to("float64") * (1 / period) + _ROUNDER) - _ROUNDER
            index.value = truncated(base.to("float64") - periods * period)
        self._base = index.value

    def index(self, step: Value) -> tuple[Value, Value]:
        """The pixel that is read for the tap `step` after the base, and whether a zero takes its place."""
        index = Variable(self._base + step)
        with when(self._reflects):
            wrapped = select(index.value < 0, index.value + self._period, index.value)
            wrapped = select(wrapped >= self._period, wrapped - self._period, wrapped)
            mirror = select(self._aligns, self._period, self._period - 1)
            index.value = at_most(wrapped, mirror - wrapped)
        inside = clamp(index.value, 0, self._size - 1)
        return inside, (inside != index.value) & (self._arguments.padding == PADDINGS.index("zeros"))

    def weight(self, step: Value) -> Value:
        taps = self._arguments.taps_per_axis
        distance = abs(self._fraction - step)
        weight = Variable(select(taps == TAPS_PER_AXIS["nearest"], 1.0, 1.0 - distance))
        with when(taps == TAPS_PER_AXIS["cubic"]):
            # Keys' filter in factors, which are exact at its zeros and lose nothing near them.
            near = (distance - 1.0) * fma(fma(distance, _CUBIC_A + 2, -1.0), distance, -1.0)
            far = (distance - 1.0) * (distance - 2.0) * (distance - 2.0) * _CUBIC_A
            weight.value = select(distance > 1.0, far, near)
        return weight.value


def _coordinates(points: Ref, count: Value, rank: Value, axis: Value, lanes: int) -> Value:
    """One coordinate of each point. For the usual pairs, a shuffle is faster than a gather."""
    coordinates = Variable(filled(0, "float32", lanes))
    has_whole_pairs = (rank == 2) & (count == lanes)
    with when(has_whole_pairs):
        pairs = points.load(2 * lanes)
        even = shuffle(pairs, range(0, 2 * lanes, 2))
        odd = shuffle(pairs, range(1, 2 * lanes, 2))
        coordinates.value = select(axis == 0, even, odd)
    with when(~has_whole_pairs):
        coordinates.value = gather(points + axis, lane_numbers(lanes) * rank, first_lanes(count, lanes))
    return coordinates.value


def _find_taps(arguments: GridArguments, block: _Block, lanes: int) -> None:
    """Fill the block's table. Each axis in turn multiplies the taps that the earlier axes have given."""
    per_axis = arguments.taps_per_axis
    points = arguments.grid + (block.image * arguments.points + block.first_point) * arguments.rank
    block.offsets.store(filled(0, "int32", lanes))
    block.weights.store(filled(1, "float32", lanes))
    known = Variable(lanes)
    for number in loop(0, arguments.rank):
        coordinates = _coordinates(points, block.points, arguments.rank, number, lanes)
        axis = _Axis(arguments, coordinates, size=arguments.axes[2 * number])
        stride = arguments.axes[2 * number + 1]
        # The first tap comes last, since it overwrites the entries that all are made from.
        for from_the_end in loop(0, per_axis):
            tap = per_axis - 1 - from_the_end
            step = tap - (per_axis - 1) // 2
            index, is_zero = axis.index(step)
            weight = axis.weight(step)
            for entry in loop(0, known.value, lanes):
                offsets = (block.offsets + entry).load(lanes)
                offsets = select(is_zero | (offsets == _OUTSIDE), _OUTSIDE, offsets + index * stride)
                place = tap * known.value + entry
                (block.offsets + place).store(offsets)
                (block.weights + place).store((block.weights + entry).load(lanes) * weight)
        known.value *= per_axis


def _blocks_of_task(arguments: GridArguments, task: Value, scratch: Ref, lanes: int) -> Iterator[_Block]:
    offsets = pointer_at(scratch, "int32")
    weights = pointer_at(offsets + arguments.taps * lanes, "float32")
    per_image = ceil_div(arguments.points, lanes)
    for number in items_of_task(task, arguments.blocks_per_task, arguments.batch * per_image):
        first_point = number % per_image * lanes
        count = at_most(arguments.points - first_point, lanes)
        block = _Block(number // per_image, first_point, count, offsets, weights)
        _find_taps(arguments, block, lanes)
        yield block


def _plane_of_result(arguments: GridArguments, block: _Block, channel: Value) -> Ref:
    """Where the block's points of one channel go, in a row-major result."""
    plane = block.image * arguments.channels + channel
    place: Ref = arguments.y + (plane * arguments.points + block.first_point)
    return place


def from_planes(isa: InstructionSet) -> Routine:
    """For any strides. A lane is a point."""
    lanes = isa.lanes("float32")

    def sample(arguments: GridArguments, task: Value, scratch: Ref) -> None:
        for block in _blocks_of_task(arguments, task, scratch, lanes):
            for channel in loop(0, arguments.channels):
                plane = arguments.x + (
                    block.image * arguments.image_stride + channel * arguments.channel_stride
                )
                total = Variable(filled(-0.0, "float32", lanes))  # Adding to this changes nothing, even -0.
                for entry in loop(0, arguments.taps * lanes, lanes):
                    offsets = (block.offsets + entry).load(lanes)
                    pixels = gather(plane, offsets, offsets != _OUTSIDE)
                    total.value = fma(pixels, (block.weights + entry).load(lanes), total.value)
                y = _plane_of_result(arguments, block, channel)
                with when(block.points == lanes):
                    y.store(total.value)
                with when(block.points < lanes):
                    y.store(total.value, first_lanes(block.points, lanes))

    return emitted_step(GridArguments, "float32", sample)


def from_runs(isa: InstructionSet) -> Routine:
    """For images in which a pixel's channels lie together. A lane is a channel."""
    lanes = isa.lanes("float32")
    width = 2 * lanes

    def interpolate(arguments: GridArguments, block: _Block, point: Value, span: Span, zeros: Ref) -> Value:
        run = arguments.x + (block.image * arguments.image_stride + span.start)
        total = Variable(filled(-0.0, "float32", width))
        for entry in loop(point, arguments.taps * lanes, lanes):
            offset = block.offsets[entry]
            pixel = pointer_at(select(offset == _OUTSIDE, zeros, run + offset), "float32")
            total.value = fma(pixel.load(width, span.mask), block.weights[entry], total.value)
        return total.value

    def write_planes(arguments: GridArguments, block: _Block, tile: Ref, first_channel: Value) -> None:
        """Transpose a tile of [lanes points, width channels] into the result."""
        mask = first_lanes(block.points, lanes)
        channels = at_most(arguments.channels - first_channel, width)
        for first in loop(0, channels, lanes):
            rows = [(tile + (first + point * width)).load(lanes) for point in range(lanes)]
            for channel, points in enumerate(transposed(rows)):
                with when(first + channel < channels):
                    _plane_of_result(arguments, block, first_channel + first + channel).store(points, mask)

    def sample(arguments: GridArguments, task: Value, scratch: Ref) -> None:
        zeros = stack("float32", width)
        zeros.store(filled(0, "float32", width))
        tile = stack("float32", lanes * width)
        channels_last = arguments.writes_channels_last != 0
        for block in _blocks_of_task(arguments, task, scratch, lanes):
            first_pixel = block.image * arguments.points + block.first_point
            for span in spans(arguments.channels, width):
                for point in loop(0, block.points):
                    total = interpolate(arguments, block, point, span, zeros)
                    with when(channels_last):
                        span.store(arguments.y + (first_pixel + point) * arguments.channels, total)
                    with when(~channels_last):
                        (tile + point * width).store(total)
                with when(~channels_last):
                    write_planes(arguments, block, tile, span.start)

    return emitted_step(GridArguments, "float32", sample)
