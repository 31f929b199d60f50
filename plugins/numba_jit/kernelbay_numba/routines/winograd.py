"""Winograd convolution. A task takes its tiles from input to output while they are in cache.

Its scratch starts with the indirection buffers of the tiles' inputs and outputs, and the list of the outputs
that the guard doubts. The rest holds the transformed inputs V, as [point, tile, layer, channel], and their
products M, as [point, tile, one panel of filters]. The direct sums later use the same room.

Where the tiles are too few for the threads, the two transforms and the products are three steps, and V and M
lie in the launch's workspace. The arithmetic is the same, and so are the results.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from kernelbay.native import CACHE_LINE
from kernelbay_numba.kernels.winograd import (
    CHANNELS_PER_DIRECT_BLOCK,
    INPUT_PHASE,
    MOST_MASS,
    MOST_MASS_RATIO,
    MOST_SHARE_OF_ONE_ELEMENT,
    OUTPUT_PHASE,
    PRODUCT_PHASE,
    WinogradArguments,
)
from kernelbay_numba.routines.epilogue import clamped_or_activated
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.routines.windows import IndirectionBuffer, locate_listed
from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    across,
    any_lane,
    at_least,
    at_most,
    call_with,
    ceil_div,
    emitted_step,
    filled,
    fma,
    is_given,
    loop,
    maximum,
    pointer_at,
    round_up,
    select,
    spans,
    stack,
    when,
)
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.values import as_value
from kernelbay_numba.steps.tiling import Algorithm
from kernelbay_numba.toolkit import InstructionSet

# The guard's vectors are the same on every processor, so that its verdicts are too.
_GUARD_LANES = 16


def convolve(
    isa: InstructionSet, dtype: str, width: int, algorithm: Algorithm, activation: str | None
) -> Routine:
    variant = WinogradVariant(dtype, isa.lanes(dtype), width, algorithm, activation)

    def convolve_tiles(arguments: WinogradArguments, task: Value, scratch: Ref) -> None:
        WinogradTask(variant, arguments, task, scratch).run()

    return emitted_step(WinogradArguments, dtype, convolve_tiles, product_step)


class WinogradVariant(NamedTuple):
    """What the code is specialised on."""

    dtype: str
    lanes: int
    width: int
    algorithm: Algorithm
    activation: str | None


class _DoubtfulOutputs:
    """A list of the outputs that the guard does not trust. Each takes three words."""

    WORDS = 3

    def __init__(self, room: Ref) -> None:
        self._room = room
        self.count = Variable(0)

    def append(self, pixel: Value, corner: Ref, is_blank: Value) -> None:
        entry = self._room + self.count.value * self.WORDS
        entry[0] = pixel
        entry[1] = corner.address
        entry[2] = is_blank
        self.count.value += 1

    def pixel(self, number: Value) -> Value:
        """The output's number, from 1 on."""
        return self._room[number * self.WORDS]

    def corner(self, number: Value) -> Ref:
        """Where the indirection buffer has the first pixel of the output's window."""
        return pointer_at(self._room[number * self.WORDS + 1], "int64")

    def is_blank(self, number: Value) -> Value:
        """Whether the window is all zeros, so that there is nothing to multiply."""
        return self._room[number * self.WORDS + 2] != 0


class WinogradTask:
    """Emits the code of one task: some tiles, for some panels of filters."""

    most_mass_ratio = MOST_MASS_RATIO
    doubts_per_output = 1
    """How often an output can get on the list of doubtful ones."""

    def __init__(
        self, variant: WinogradVariant, arguments: WinogradArguments, task: Value, scratch: Ref
    ) -> None:
        self.variant = variant
        self.arguments = arguments
        points = variant.algorithm.points
        outputs = variant.algorithm.tile_outputs

        panels = ceil_div(arguments.filters, variant.width)
        point_blocks = ceil_div(as_value(points), arguments.points_per_task)
        self.first_point = task % point_blocks * arguments.points_per_task
        self.end_point = at_most(self.first_point + arguments.points_per_task, points)
        task //= point_blocks
        tasks_across = ceil_div(panels, arguments.panels_per_task)
        self.first_tile = task // tasks_across * arguments.tiles_per_task
        self.tiles = at_most(arguments.tiles - self.first_tile, arguments.tiles_per_task)
        self.first_panel = task % tasks_across * arguments.panels_per_task
        self.end_panel = at_most(self.first_panel + arguments.panels_per_task, panels)

        self.inputs = IndirectionBuffer.at(pointer_at(scratch, "int64"), self.tiles)
        self.outputs = IndirectionBuffer.at(self.inputs.row(arguments.layers * points), self.tiles)
        doubtful = self.outputs.row(outputs)
        self.doubtful = _DoubtfulOutputs(doubtful)
        end_of_words = doubtful + self.tiles * (outputs * self.doubts_per_output * _DoubtfulOutputs.WORDS)
        self.room = pointer_at(
            scratch + round_up(end_of_words.address - scratch.address, CACHE_LINE), variant.dtype
        )
        self.depth = arguments.layers * arguments.channels
        # Each layer is written in whole vectors, and the next overwrites what runs over.
        last_layer = self.depth - arguments.channels
        self.v_row = round_up(last_layer, variant.lanes) + round_up(arguments.channels, variant.lanes)
        self.is_shared = is_given(arguments.shared_v)
        v = select(self.is_shared, arguments.shared_v + self.first_tile * self.v_row, self.room)
        self.v = pointer_at(v, variant.dtype)
        self.v_stride = self._point_stride(self.v_row)
        self.m_stride = self._point_stride(variant.width)

    def _point_stride(self, row: Numeric) -> Value:
        """An odd number of cache lines, so that the points of a tile fall in different sets of the cache."""
        per_line = CACHE_LINE // self.room.itemsize
        tiles = select(self.is_shared, self.arguments.tiles, self.tiles)
        return (ceil_div(tiles * row, per_line) | 1) * per_line

    def _m(self, panel: Value) -> Ref:
        """Where the products of the task's first tile with this panel start."""
        points = self.variant.algorithm.points
        offset = panel * points * self.m_stride + self.first_tile * self.variant.width
        m = select(self.is_shared, self.arguments.shared_m + offset, self.room + points * self.v_stride)
        return pointer_at(m, self.variant.dtype)

    def _does(self, phases: int) -> Value:
        does_any: Value = (self.arguments.phases & phases) != 0
        return does_any

    def run(self) -> None:
        with when(self._does(INPUT_PHASE | OUTPUT_PHASE)):
            self._locate()
        for tile in loop(0, self.tiles):
            with when(self._does(INPUT_PHASE)):
                for layer in loop(0, self.arguments.layers):
                    self._transform_input(tile, layer)
            with when(self._does(OUTPUT_PHASE)):
                self._guard(tile)
        for panel in loop(self.first_panel, self.end_panel):
            m = self._m(panel)
            with when(self._does(PRODUCT_PHASE)):
                self._multiply(panel, m)
            with when(self._does(OUTPUT_PHASE)):
                for tile in loop(0, self.tiles):
                    self._transform_output(tile, panel, m)
        with when(self.doubtful.count.value > 0):
            self._sum_directly()

    def _locate(self) -> None:
        arguments = self.arguments
        output_starts_y = arguments.starts_y + arguments.outputs.count_y
        for grid, starts_y, buffer in [
            (arguments.inputs, arguments.starts_y, self.inputs),
            (arguments.outputs, output_starts_y, self.outputs),
        ]:
            locate_listed(grid, starts_y, arguments.starts_x, self.first_tile, self.tiles, buffer)

    def _input_pixel(self, tile: Value, layer: Value, y: Numeric, x: Numeric) -> Ref:
        algorithm = self.variant.algorithm
        pixel = layer * algorithm.points + y * algorithm.side + x
        return pointer_at(self.inputs.row(pixel)[tile], self.variant.dtype)

    def _output_pixel(self, tile: Value, y: Numeric, x: Numeric) -> Value:
        """The number of an output pixel from 1 on, or 0 where the tile reaches past the image."""
        return self.outputs.row(y * self.variant.algorithm.outputs + x)[tile]

    def _transform_input(self, tile: Value, layer: Value) -> None:
        """V = Bᵀ d B, first down the columns and then along the rows. With one axis there is one row."""
        lanes = self.variant.lanes
        side = self.variant.algorithm.side
        roots = self.variant.algorithm.roots
        halfway = stack(self.variant.dtype, side * side * lanes)
        v = self.v + (tile * self.v_row + layer * self.arguments.channels)

        def transform_row(y: Numeric, row: Sequence[Value], span: Span) -> None:
            for point, value in enumerate(_to_points(roots, row)):
                (v + (self.v_stride * (y * side + point) + span.start)).store(value)

        for span in spans(self.arguments.channels, lanes):
            if self.variant.algorithm.axes == 1:
                transform_row(0, [span.load(self._input_pixel(tile, layer, 0, x)) for x in range(side)], span)
            else:
                for x in loop(0, side):
                    column = [span.load(self._input_pixel(tile, layer, row, x)) for row in range(side)]
                    for point, value in enumerate(_to_points(roots, column)):
                        (halfway + (x + point * side) * lanes).store(value)
                for y in loop(0, side):
                    row = [(halfway + (y * side + column) * lanes).load(lanes) for column in range(side)]
                    transform_row(y, row, span)

    def _multiply(self, panel: Value, products: Ref) -> None:
        """M = V · U, which is a matrix product for each point."""
        arguments = self.arguments
        width = self.variant.width
        points = self.variant.algorithm.points
        columns = at_most(round_up(arguments.filters - panel * width, self.variant.lanes), width)
        for point in loop(self.first_point, self.end_point):
            for k in loop(0, self.depth, arguments.depth_per_block):
                depth = at_most(self.depth - k, arguments.depth_per_block)
                u = arguments.u + ((panel * points + point) * self.depth + k) * width
                m = products + point * self.m_stride
                product = MicrokernelArguments(
                    a=self.v + (point * self.v_stride + k),
                    a_stride=self.v_row,
                    b=u,
                    b_stride=width,
                    c=m,
                    c_stride=width,
                    rows=self.tiles,
                    columns=columns,
                    depth=depth,
                    addend=select(k != 0, m, 0),
                    ahead=(u + depth * width).address,
                    ahead_bytes=arguments.depth_per_block * (width * u.itemsize),
                )
                call_with(arguments.multiply, product)

    def _transform_output(self, tile: Value, panel: Value, products: Ref) -> None:
        """Y = Aᵀ M A, first down the columns and then along the rows."""
        algorithm = self.variant.algorithm
        lanes = self.variant.lanes
        side = algorithm.side
        halfway = stack(self.variant.dtype, algorithm.outputs * side * lanes)
        first_filter = panel * self.variant.width
        end_filter = at_most(first_filter + self.variant.width, self.arguments.filters)

        def transform_row(y: Numeric, row: Sequence[Value], span: Span, bias: Value) -> None:
            for output, value in enumerate(_from_points(algorithm, row)):
                pixel = self._output_pixel(tile, y, output)
                with when(pixel != 0):
                    self._finish(pixel, span, value + bias)

        for span in spans(end_filter, lanes, start=first_filter):
            m = products + (tile * self.variant.width + (span.start - first_filter))
            bias = span.load(self.arguments.epilogue.bias)
            if algorithm.axes == 1:
                transform_row(0, [(m + self.m_stride * x).load(lanes) for x in range(side)], span, bias)
            else:
                for x in loop(0, side):
                    column = [(m + (x + row * side) * self.m_stride).load(lanes) for row in range(side)]
                    for output, value in enumerate(_from_points(algorithm, column)):
                        (halfway + (x + output * side) * lanes).store(value)
                for y in loop(0, algorithm.outputs):
                    row = [(halfway + (y * side + column) * lanes).load(lanes) for column in range(side)]
                    transform_row(y, row, span, bias)

    def _finish(self, pixel: Value, span: Span, biased: Value) -> None:
        """Apply the rest of the epilogue to some filters of the output numbered `pixel`, and store them."""
        arguments = self.arguments
        epilogue = arguments.epilogue
        total = Variable(biased)
        with when(is_given(epilogue.residual)):
            total.value += span.load(epilogue.residual + (pixel - 1) * arguments.residual_stride)
        result = clamped_or_activated(epilogue, self.variant.activation, total.value)
        span.store(arguments.y + (pixel - 1) * arguments.y_stride, result)

    def _guard(self, tile: Value) -> None:
        """List the outputs of this tile that the transforms would not compute well enough."""
        algorithm = self.variant.algorithm
        outputs = algorithm.outputs
        masses, concentrated = self._weigh_windows(tile)
        all_masses = masses.load(algorithm.tile_outputs)
        greatest = across(all_masses, maximum)
        is_in_range = greatest <= MOST_MASS  # NaN is not.
        all_concentrated = concentrated.load(algorithm.tile_outputs)
        # One large element spreads its rounding error over the tile, where no lighter window can absorb it.
        greatest_concentrated = across(select(all_concentrated != 0, all_masses, 0), maximum)
        least_mass = maximum(greatest / self.most_mass_ratio, greatest_concentrated)

        def is_doubtful(mass: Value, is_concentrated: Value) -> Value:
            return (mass < least_mass) | (is_concentrated != 0) | ~is_in_range

        with when(any_lane(is_doubtful(all_masses, all_concentrated))):
            for y in loop(0, algorithm.tile_outputs // outputs):
                for x in loop(0, outputs):
                    pixel = self._output_pixel(tile, y, x)
                    window = y * outputs + x
                    with when((pixel != 0) & is_doubtful(masses[window], concentrated[window])):
                        corner = self.inputs.row(y * algorithm.side + x) + tile
                        self.doubtful.append(pixel, corner, is_blank=masses[window] == 0)

    def _weigh_row(self, tile: Value, y: Value, first_layer: Numeric, end_layer: Value) -> list[Value]:
        """The mass of each pixel in one row of a tile, lane by lane, through these layers."""
        side = self.variant.algorithm.side
        totals = [Variable(filled(0, self.variant.dtype, _GUARD_LANES)) for _ in range(side)]
        for layer in loop(first_layer, end_layer):
            pixels = [self._input_pixel(tile, layer, y, x) for x in range(side)]
            for span in spans(self.arguments.channels, _GUARD_LANES):
                strengths = span.load(self.arguments.strengths)
                for pixel, total in zip(pixels, totals):
                    total.value = fma(abs(span.load(pixel)), strengths, total.value)
        return [total.value for total in totals]

    def _weigh_windows(self, tile: Value) -> tuple[Ref, Ref]:
        """For each output, as [y, x]: its window's mass, and whether one element holds too much of that.

        A pixel's channels and layers are added up lane by lane, and each lane then counts as one element.
        Lanes are combined last, since that is the slow part.
        """
        arguments = self.arguments
        algorithm = self.variant.algorithm
        dtype = self.variant.dtype
        lanes = _GUARD_LANES
        outputs, taps = algorithm.outputs, algorithm.taps
        input_rows = algorithm.points // algorithm.side
        output_rows = algorithm.tile_outputs // outputs
        taps_down = input_rows - output_rows + 1

        row_masses = stack(dtype, input_rows * outputs * lanes)
        row_peaks = stack(dtype, input_rows * outputs * lanes)
        for y in loop(0, input_rows):
            whole = self._weigh_row(tile, y, 0, arguments.whole_layers)
            if algorithm.axes == 1:
                short = self._weigh_row(tile, y, arguments.whole_layers, arguments.layers)
            for x in range(outputs):
                under_taps = whole[x : x + taps]
                if algorithm.axes == 1:
                    for tap in range(taps - 1):
                        under_taps[tap] += select(arguments.short_taps > tap, short[x + tap], 0)
                offset = (y * outputs + x) * lanes
                (row_masses + offset).store(reduce(operator.add, under_taps))
                (row_peaks + offset).store(reduce(at_least, under_taps))

        masses = stack(dtype, algorithm.tile_outputs)
        concentrated = stack("int32", algorithm.tile_outputs)
        for y in loop(0, output_rows):
            for x in range(outputs):
                offsets = [((y + tap) * outputs + x) * lanes for tap in range(taps_down)]
                by_lane = reduce(operator.add, [(row_masses + offset).load(lanes) for offset in offsets])
                peaks = reduce(at_least, [(row_peaks + offset).load(lanes) for offset in offsets])
                mass = across(by_lane, operator.add)
                masses[y * outputs + x] = mass
                concentrated[y * outputs + x] = any_lane(peaks > mass * MOST_SHARE_OF_ONE_ELEMENT)
        return masses, concentrated

    def _sum_directly(self) -> None:
        """Compute the doubtful outputs again, up to NR at a time.

        The filters are the rows of this product and the windows are its columns. So the weights are read as
        they were given, and no second pack of them takes up memory.
        """
        width = self.variant.width
        first_filter = self.first_panel * width
        end_filter = at_most(self.end_panel * width, self.arguments.filters)
        filters = end_filter - first_filter
        gathered = self.room
        sums = gathered + self.arguments.taps * (CHANNELS_PER_DIRECT_BLOCK * width)
        of_one_output = sums + filters * width
        corners = stack("int64", width)

        first = Variable(0)
        count = self.doubtful.count.value
        columns = Variable(0)
        for last in loop(0, count):
            with when(~self.doubtful.is_blank(last)):
                corners[columns.value] = self.doubtful.corner(last).address
                columns.value += 1
            with when((columns.value == width) | (last == count - 1)):
                with when(columns.value > 0):
                    self._multiply_windows(corners, columns.value, first_filter, filters, gathered, sums)
                column = Variable(0)
                for number in loop(first.value, last + 1):
                    has_column = ~self.doubtful.is_blank(number)
                    with when(has_column):
                        for row in loop(0, filters):
                            of_one_output[row] = sums[row * width + column.value]
                        column.value += 1
                    for span in spans(end_filter, self.variant.lanes, start=first_filter):
                        total = select(has_column, span.load(of_one_output + -first_filter), 0)
                        bias = span.load(self.arguments.epilogue.bias)
                        self._finish(self.doubtful.pixel(number), span, total + bias)
                first.value = last + 1
                columns.value = 0

    def _multiply_windows(
        self, corners: Ref, columns: Value, first_filter: Value, filters: Value, gathered: Ref, sums: Ref
    ) -> None:
        """sums[filter, column] = the filter times the window that starts at `corners[column]`."""
        arguments = self.arguments
        width = self.variant.width
        taps = arguments.taps
        window_size = arguments.channels * taps
        for first_channel in loop(0, arguments.channels, CHANNELS_PER_DIRECT_BLOCK):
            channels = at_most(arguments.channels - first_channel, CHANNELS_PER_DIRECT_BLOCK)
            for column in loop(0, columns):
                corner = pointer_at(corners[column], "int64")
                for tap in loop(0, taps):
                    address = corner[arguments.tap_pixels[tap] * self.inputs.stride]
                    pixel = pointer_at(address, self.variant.dtype) + first_channel
                    for channel in loop(0, channels):
                        gathered[(channel * taps + tap) * width + column] = pixel[channel]
            product = MicrokernelArguments(
                a=arguments.weights + (first_filter * window_size + first_channel * taps),
                a_stride=window_size,
                b=gathered,
                b_stride=width,
                c=sums,
                c_stride=width,
                rows=filters,
                columns=columns,
                depth=channels * taps,
                addend=select(first_channel != 0, sums, 0),
                ahead=gathered.address,
            )
            call_with(arguments.multiply, product)


def _vanishing_at(roots: Sequence[float]) -> list[float]:
    """The product of (x² - root²), as coefficients of the powers of x², lowest first."""
    highest_first = np.atleast_1d(np.poly(np.square(roots)))
    return [round(float(coefficient), 12) for coefficient in reversed(highest_first)]


def _combination(coefficients: Sequence[float], values: Sequence[Value]) -> Value:
    """The sum of each value times its coefficient. To start from a coefficient of 1 saves a product."""
    terms = sorted(zip(coefficients, values), key=lambda term: term[0] != 1)
    coefficient, value = terms[0]
    total = value if coefficient == 1 else value * coefficient
    for coefficient, value in terms[1:]:
        total = total + value if coefficient == 1 else fma(value, coefficient, total)
    return total


def _to_points(roots: Sequence[float], d: Sequence[Value]) -> list[Value]:
    """Bᵀ d. The rows for ±root share their even and odd halves."""
    results = [_combination(_vanishing_at(roots), d[0::2])]
    for root in roots:
        others = _vanishing_at([other for other in roots if other != root])
        even = _combination(others, d[2::2])
        odd = _combination(others, d[1::2])
        results += [fma(odd, root, even), fma(odd, -root, even)]
    results.append(_combination(_vanishing_at(roots), d[1::2]))
    return results


def _from_points(algorithm: Algorithm, m: Sequence[Value]) -> list[Value]:
    """Aᵀ m. An even power of ±root needs the sum of its two points, and an odd one their difference."""
    at_zero, at_infinity = m[0], m[-1]
    pairs = list(zip(m[1::2], m[2::2]))
    sums = [plus + minus for plus, minus in pairs]
    differences = [plus - minus for plus, minus in pairs]
    results = []
    for power in range(algorithm.outputs):
        coefficients = [root**power for root in algorithm.roots]
        values = list(differences if power % 2 else sums)
        if power == 0:
            coefficients.append(1.0)
            values.append(at_zero)
        if power == algorithm.outputs - 1:
            coefficients.append(1.0)
            values.append(at_infinity)
        results.append(_combination(coefficients, values))
    return results
