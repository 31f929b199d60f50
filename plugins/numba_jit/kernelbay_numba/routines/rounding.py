"""Round the two sides of a product to scaled int16. `steps/rounding.py` has the method and the layout."""

import operator
from collections.abc import Callable, Iterator, Sequence
from math import nan
from typing import Literal, NamedTuple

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
    ceil_div,
    count_lanes,
    emitted_step,
    filled,
    fma,
    is_nan,
    lane_numbers,
    loop,
    pointer_at,
    select,
    set_lanes,
    shuffle,
    spans,
    sqrt,
    stack,
    when,
)
from kernelbay_numba.simd.bridge import call, inline, read_block, routine
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.memory import opaque
from kernelbay_numba.simd.types import WORDS
from kernelbay_numba.simd.values import intrinsic
from kernelbay_numba.steps.rounding import (
    COLUMN_LENGTH,
    ROW_LENGTH,
    ROWS_AT_ONCE,
    WORDS_PER_LINE,
    ConditionArguments,
    RoundedMatrices,
    RoundingArguments,
    RowArguments,
)
from kernelbay_numba.toolkit import InstructionSet

# Adding this rounds a float32 to an integer, which is left in the lowest bits.
_ROUNDER = 1.5 * 2**23
_LARGEST_INT16 = 32_767
# Within these bounds a float32 and its reciprocal have room for the factors that they meet here.
_TINY = 2.0**-100
_HUGE = 2.0**100
# A column that is to be measured in smaller units than this has squares that underflow.
_LEAST_UNIT = 2.0**-60
# In a dense block, at most one weight in 16 rounds to less than 32, as one normally distributed weight in 80
# does. No row or column has more than one in 4 that is negligible.
_SMALL = 32
_ONE_SMALL_IN = 16
_ONE_NEGLIGIBLE_IN = 4
NEGLIGIBLE_SHARE = 1 / 128
"""A weight is negligible below this share of the usual one. A row that owes its strength to one huge weight
has many such, and its channel of the input would take up the length that the other channels need."""
# The sum of a column with random signs is about its length, and hardly ever so many times that.
_ONE_SIDED = 6
# Multiples of 2³² over the golden ratio, as int32, spread more evenly than those of any other number.
_GOLDEN = -1_640_531_527
# So many rows of this length stay in the level 1 cache from their measuring to their writing.
_MOST_MEASURED = 32
_SHORT_ROW = 192
# Each takes two pointers, and more would not fit x86's registers.
_WRITTEN_AT_ONCE = 4


class Block(NamedTuple):
    """The parts of one block of a rounded matrix."""

    is_sparse: Ref
    dither: Ref
    strengths: Ref
    scales: Ref
    panels: Ref
    first: Value
    """Where it starts along K."""
    depth: Value

    @classmethod
    def at(cls, rounded: RoundedMatrices, matrix: Numeric, block: Value) -> "Block":
        start = rounded.start + (matrix * rounded.blocks + block) * rounded.block_size
        first = block * rounded.block_depth
        return cls(
            is_sparse=pointer_at(start, "int32"),
            dither=start + 1,
            strengths=start + WORDS_PER_LINE,
            scales=start + rounded.scales_offset,
            panels=start + rounded.panels_offset,
            first=first,
            depth=at_most(rounded.depth - first, rounded.block_depth),
        )

    @property
    def pairs(self) -> Value:
        return ceil_div(self.depth, 2)

    def rows(
        self, source: Ref, source_stride: Value, count: Value, *, words: Ref, row_size: Value, scales: Ref
    ) -> RowArguments:
        """The arguments with which `round_rows` rounds so many rows for this block."""
        return RowArguments(
            source=source,
            source_stride=source_stride,
            rows=count,
            first=self.first,
            depth=self.depth,
            strengths=self.strengths,
            dither=self.dither[0],
            words=words,
            row_size=row_size,
            scales=scales,
        )


def is_dense(rounded: RoundedMatrices) -> Value:
    """Whether all the blocks of the first matrix are."""
    flags: Variable[Value] = Variable(0)
    for block in loop(0, rounded.blocks):
        flags.value |= Block.at(rounded, 0, block).is_sparse[0]
    return flags.value == 0


def has_nan(scales: Ref, rows: Value, lanes: int) -> Value:
    """Whether any of these rows could not be scaled."""
    found: Variable[Value] = Variable(0)
    for span in spans(rows, lanes):
        found.value |= any_lane(is_nan(span.load(scales)))
    return found.value != 0


def conditional(isa: InstructionSet) -> Routine:
    def call_if_due(arguments: ConditionArguments, task: Value, scratch: Ref) -> Value:
        status = Variable(0)
        with when(is_dense(arguments.rounded) == (arguments.if_dense != 0)):
            status.value = call(arguments.function, arguments.arguments, task, scratch)
        result: Value = status.value
        return result

    return emitted_step(ConditionArguments, "float32", call_if_due)


def round_block(isa: InstructionSet, width: int) -> Routine:
    def round_one_block(arguments: RoundingArguments, task: Value, scratch: Ref) -> None:
        BlockRounding(isa.lanes("float32"), width, arguments, task, scratch).run()

    return emitted_step(RoundingArguments, "float32", round_one_block, product_step)


class BlockRounding:
    """Emits the code that rounds one block of B. Its scratch holds four words for each column."""

    def __init__(
        self,
        lanes: int,
        width: int,
        arguments: RoundingArguments,
        task: Value,
        scratch: Ref,
        negligible_share: float = NEGLIGIBLE_SHARE,
    ) -> None:
        self.negligible_share = negligible_share
        self.lanes = lanes
        self.width = width
        self.arguments = arguments
        rounded = arguments.rounded
        matrix = task // rounded.blocks
        self.block = Block.at(rounded, matrix, task % rounded.blocks)
        self.columns = rounded.columns
        self.source = arguments.source + (
            matrix * arguments.matrix_stride + self.block.first * arguments.row_stride
        )
        room = rounded.panels_offset - rounded.scales_offset
        self.factors = pointer_at(scratch, "float32")
        """What brings each column to the size of the others, and in the end to int16."""
        self.totals = self.factors + room
        self.peaks = self.totals + room
        self.sums = self.peaks + room
        self.faults = Variable(0)
        self.live_rows = Variable(0)
        self.live_columns = Variable(0)

    def run(self) -> None:
        self._fill(self.factors, 1)
        for _ in loop(0, self.arguments.sweeps):
            self._balance()
        self._measure_columns()
        self._round()
        self.block.is_sparse[0] = self.faults.value != 0

    def _vectors(self) -> Iterator[Value]:
        """A loop over the columns, for the rows that have room for whole vectors."""
        return loop(0, self.columns, self.lanes)

    def _fill(self, row: Ref, number: float) -> None:
        for column in self._vectors():
            (row + column).store(filled(number, "float32", self.lanes))

    def _weights(self, k: Value, span: Span) -> Value:
        offset = span.start // self.width * self.arguments.panel_stride + span.start % self.width
        place: Ref = self.source + (k * self.arguments.row_stride + offset)
        return place.load(self.lanes, span.mask)

    def _of_columns(self, row: Ref, span: Span) -> Value:
        return (row + span.start).load(self.lanes)

    def _take_strength(self, k: Value) -> Value:
        """Store the mean magnitude of a row, with the columns as they are balanced. Gives its reciprocal."""
        total = Variable(filled(0, "float32", self.lanes))
        for span in spans(self.columns, self.lanes):
            total.value = fma(abs(self._weights(k, span)), self._of_columns(self.factors, span), total.value)
        magnitude = across(total.value, operator.add)
        self.faults.value |= ~(magnitude < _HUGE)  # NaN is a fault too.
        strength = select(magnitude == 0, 0, at_least(magnitude / self.columns.to("float32"), _TINY))
        self.block.strengths[k] = strength
        return _reciprocal(strength)

    def _balance(self) -> None:
        """One sweep of Sinkhorn's iteration: give each row the same mean magnitude, and then each column."""
        self._fill(self.totals, 0)
        for k in loop(0, self.block.depth):
            share = self._take_strength(k)
            for span in spans(self.columns, self.lanes):
                total = fma(abs(self._weights(k, span)), share, self._of_columns(self.totals, span))
                (self.totals + span.start).store(total)
        for column in self._vectors():
            mean = (self.totals + column).load(self.lanes) / self.block.depth.to("float32")
            (self.factors + column).store(1 / at_least(mean, _TINY))

    def _measure_columns(self) -> None:
        """Take the final strengths, and from the columns' lengths and peaks their scales."""
        self._fill(self.totals, 0)
        self._fill(self.peaks, 0)
        self._fill(self.sums, 0)
        for k in loop(0, self.block.depth):
            share = self._take_strength(k)
            self.live_rows.value += share != 0
            for span in spans(self.columns, self.lanes):
                x = self._weights(k, span) * share * self._of_columns(self.factors, span)
                (self.totals + span.start).store(fma(x, x, self._of_columns(self.totals, span)))
                (self.peaks + span.start).store(at_least(self._of_columns(self.peaks, span), abs(x)))
                (self.sums + span.start).store(self._of_columns(self.sums, span) + x)
        self.block.dither[0] = 0
        for column in self._vectors():
            length = sqrt((self.totals + column).load(self.lanes))
            with when(any_lane(abs((self.sums + column).load(self.lanes)) > length * _ONE_SIDED)):
                self.block.dither[0] = 1
            peak = (self.peaks + column).load(self.lanes)
            unit = at_least(at_least(length / COLUMN_LENGTH, peak / (_LARGEST_INT16 - 1)), _LEAST_UNIT)
            scale = select(peak == 0, 0, unit / (self.factors + column).load(self.lanes))
            (self.block.scales + column).store(scale)
            (self.factors + column).store(_reciprocal(scale))
            self.live_columns.value += count_lanes(peak != 0)
            self.faults.value |= any_lane(
                (peak != 0) & ~((self.factors + column).load(self.lanes) < 2.0**126)
            )

    def _round(self) -> None:
        """Write the panels, and on the way count the weights that tell whether the block is dense."""
        self._fill(self.totals, 0)
        panel_size = self.arguments.rounded.panel_size
        words = pointer_at(self.block.panels, "int32")
        last = self.block.depth - 1
        usual = COLUMN_LENGTH / sqrt(at_least(self.live_rows.value, 1).to("float32"))
        least = usual * self.negligible_share
        small = Variable(0)
        for pair in loop(0, self.block.pairs):
            rows = [2 * pair, at_most(2 * pair + 1, last)]
            is_there = [2 * pair <= last, 2 * pair + 1 <= last]
            shares = [_reciprocal(self.block.strengths[k]) for k in rows]
            negligible = [Variable(0), Variable(0)]
            for span in spans(self.columns, self.lanes):
                factor = self._of_columns(self.factors, span)
                total = self._of_columns(self.totals, span)
                halves = []
                for k, exists, share, count in zip(rows, is_there, shares, negligible):
                    weights = self._weights(k, span)
                    size = abs(weights) * share * factor
                    # A row or a column of zeros is exact, and says nothing about the others.
                    counts = ((weights != 0) | ((factor != 0) & (share != 0))) & exists
                    is_negligible = counts & (size < least)
                    small.value += count_lanes(counts & (size < _SMALL))
                    count.value += count_lanes(is_negligible)
                    total = select(is_negligible, total + 1, total)
                    # No weight becomes 0, or it would turn an infinite input into NaN.
                    size = select((weights != 0) & exists, at_least(size, 1), 0)
                    halves.append((intrinsic("copysign", size, weights) + _ROUNDER).bits_as("int32"))
                (self.totals + span.start).store(total)
                offset = span.start // self.width * panel_size + span.start % self.width
                (words + (pair * self.width + offset)).store((halves[0] & 0xFFFF) | (halves[1] << 16))
            for count in negligible:
                self.faults.value |= count.value * _ONE_NEGLIGIBLE_IN > self.live_columns.value
        for column in self._vectors():
            total = (self.totals + column).load(self.lanes)
            self.faults.value |= any_lane(total * _ONE_NEGLIGIBLE_IN > self.live_rows.value.to("float32"))
        self.faults.value |= small.value * _ONE_SMALL_IN > self.live_rows.value * self.live_columns.value


def _reciprocal(x: Value) -> Value:
    return select(x == 0, 0, 1 / x)


class Piece(NamedTuple):
    """The part of a block that lies under one tap. Rows that are not indirect are a single piece."""

    row_at: Callable[[Value], Ref]
    """Gives the piece's first element in the row of this number."""
    start: Numeric
    """Where it starts in the block."""
    size: Value


def pieces_of(arguments: RowArguments, is_indirect: bool) -> Iterator[Piece]:
    if not is_indirect:
        first = pointer_at(arguments.source, "float32") + arguments.first
        yield Piece(lambda row: first + row * arguments.source_stride, start=0, size=arguments.depth)
        return
    end = arguments.first + arguments.depth
    for tap in loop(arguments.first // arguments.tap_depth, ceil_div(end, arguments.tap_depth)):
        tap_start = tap * arguments.tap_depth
        start = at_least(tap_start, arguments.first)
        addresses = arguments.source + tap * arguments.source_stride
        offset = arguments.tap_offset + start - tap_start

        def row_at(row: Value, addresses: Ref = addresses, offset: Value = offset) -> Ref:
            return pointer_at(addresses[row], "float32") + offset

        size = at_most(tap_start + arguments.tap_depth, end) - start
        yield Piece(row_at, start=start - arguments.first, size=size)


def round_rows(isa: InstructionSet, operands: Literal["strided", "indirect"]) -> Routine:
    """Several rows go side by side, which hides the wait for their sums and lets them share one root."""
    lanes = isa.lanes("float32")
    is_indirect = operands == "indirect"

    def squares_of(arguments: RowArguments, rows: Sequence[Value]) -> Value:
        totals = [Variable(filled(0, "float32", lanes)) for _ in rows]
        for piece in pieces_of(arguments, is_indirect):
            starts = [opaque(piece.row_at(row)) for row in rows]
            for span in spans(piece.size, lanes):
                strengths = span.load(arguments.strengths + piece.start)
                for start, total in zip(starts, totals):
                    x = span.load(start) * strengths
                    total.value = fma(x, x, total.value)
        return _sum_of_each([total.value for total in totals])

    def is_blank(arguments: RowArguments, row: Value) -> Value:
        found = Variable(0)
        for piece in pieces_of(arguments, is_indirect):
            start = piece.row_at(row)
            for span in spans(piece.size, lanes):
                is_read = span.load(arguments.strengths + piece.start) != 0
                found.value |= any_lane((span.load(start) != 0) & is_read)
        return found.value == 0

    def measure(arguments: RowArguments, first: Value) -> Value:
        """Store the scales of some rows, and give the factors that bring them to their length."""
        squares = squares_of(arguments, _some_rows(arguments, first, ROWS_AT_ONCE))
        is_ordinary = (squares >= _TINY) & (squares <= _HUGE)
        scales = sqrt(squares) * (1 / ROW_LENGTH)
        (arguments.scales + first).store(select(is_ordinary, scales, nan))
        for lane in set_lanes(squares == 0):
            with when(is_blank(arguments, at_most(first + lane, arguments.rows - 1))):
                arguments.scales[first + lane] = 0
        return select(is_ordinary, 1 / scales, 0)

    def write(arguments: RowArguments, first: Value, factors: Ref) -> None:
        """A piece's last vector ends in zeros. They complete the last pair, or are overwritten."""
        rows = _some_rows(arguments, first, _WRITTEN_AT_ONCE)
        of_rows = [factors[number].splat(lanes) for number in range(len(rows))]
        targets = [pointer_at(arguments.words + row * arguments.row_size, "int16") for row in rows]
        for piece in pieces_of(arguments, is_indirect):
            starts = [opaque(piece.row_at(row)) for row in rows]
            places = [opaque(target + piece.start) for target in targets]
            for span in spans(piece.size, lanes):
                strengths = span.load(arguments.strengths + piece.start)
                turns = (lane_numbers(lanes) + (piece.start + span.start)) * _GOLDEN
                # Each fraction lies strictly within ±½, so that a zero stays one.
                fractions = turns.to("float32") * (arguments.dither * (0.999 * 2.0**-32))
                # All are loaded before any is stored, since a row that is done twice may be done in place.
                floats = [span.load(start) for start in starts]
                for x, place, factor in zip(floats, places, of_rows):
                    rounded = fma(x * strengths, factor, fractions) + _ROUNDER
                    (place + span.start).store(rounded.bits_as("int32"))

    @inline
    def round_all_rows(words: Ref) -> None:
        """Short rows are measured many at a time, or writing them would wait for each root and quotient."""
        arguments = read_block(RowArguments, "float32", words)
        factors = stack("float32", _MOST_MEASURED)
        batch = select(arguments.depth <= _SHORT_ROW, _MOST_MEASURED, ROWS_AT_ONCE)
        for start in loop(0, arguments.rows, batch):
            end = at_most(start + batch, arguments.rows)
            for first in loop(start, end, ROWS_AT_ONCE):
                (factors + (first - start)).store(measure(arguments, first))
            for first in loop(start, end, _WRITTEN_AT_ONCE):
                write(arguments, first, factors + (first - start))

    return routine(WORDS)(round_all_rows)


def _some_rows(arguments: RowArguments, first: Value, count: int) -> list[Value]:
    """The numbers of so many rows. Past the end, the last row is done again."""
    return [at_most(first + number, arguments.rows - 1) for number in range(count)]


def _sum_of_each(vectors: Sequence[Value]) -> Value:
    """A vector of the sums of a power of two of vectors. Each is added up in the same order."""
    count = len(vectors)
    parts = list(vectors)
    run = parts[0].lanes  # So many neighbouring lanes belong to one sum.
    while run > 1 or len(parts) > 1:
        pairs = list(zip(parts[0::2], parts[1::2])) if len(parts) > 1 else [(parts[0], None)]
        lanes = parts[0].lanes * min(len(parts), 2)
        if run == 1:
            parts = [shuffle(first, range(lanes), second) for first, second in pairs]
            continue
        run //= 2
        low = [lane for lane in range(lanes) if not lane & run]
        high = [lane + run for lane in low]
        parts = [shuffle(first, low, second) + shuffle(first, high, second) for first, second in pairs]
    assert parts[0].lanes == count
    return parts[0]
