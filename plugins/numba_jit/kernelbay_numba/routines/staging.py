"""Lay rows of A out for a product with packed levels, as `Staging` describes, and round them if it asks."""

import operator
from collections.abc import Iterator
from math import nan

from kernelbay.ops import LEAST_PEAK
from kernelbay_numba.kernels.matmul_nbits import GROUP, Staging, StagingArguments
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    across,
    at_least,
    at_most,
    ceil_div,
    emitted_step,
    filled,
    first_lanes,
    loop,
    pointer_at,
    prefetch,
    select,
    shuffle,
    stack,
)
from kernelbay_numba.simd.lanes import across_each
from kernelbay_numba.toolkit import InstructionSet

_LARGEST_LEVEL = 127
# Adding this rounds a float32 to an integer, which is left in the lowest bits.
_ROUNDER = 1.5 * 2**23
_BITS_OF_ROUNDER = 0x4B400000
_BITS_OF_INFINITY = 0x7F800000
# In bytes. A prompt's rows come from another core's cache, or from further away.
_PREFETCH_DISTANCE = 4096


def rows_of_task(number: Value, tasks: Value, rows: Value, tile_rows: int) -> tuple[Value, Value]:
    """The first row and the end of one of so many nearly equal shares of whole tiles."""
    tiles = ceil_div(rows, tile_rows)
    return tiles * number // tasks * tile_rows, at_most(tiles * (number + 1) // tasks * tile_rows, rows)


def stage(isa: InstructionSet, staging: Staging) -> Routine:
    """Stages a task's rows in the scratch. The last tile is filled up with copies of the last row."""

    def stage_rows(arguments: StagingArguments, task: Value, scratch: Ref) -> None:
        first, end = rows_of_task(task, arguments.tasks_down, arguments.rows, staging.rows)
        rows = end - first
        tile_words = arguments.padded_depth // staging.run * staging.run_words
        for tile in loop(0, ceil_div(rows, staging.rows)):
            staged = pointer_at(scratch, "int32") + tile * tile_words
            for row in loop(0, staging.rows):
                source = first + at_most(tile * staging.rows + row, rows - 1)
                writer = _RowWriter(staging, arguments, arguments.a + source * arguments.depth, staged, row)
                if staging.is_rounded:
                    writer.round()
                else:
                    writer.copy()

    return emitted_step(StagingArguments, "float32", stage_rows)


class _RowWriter:
    """Emits the code that writes `x` as one row of a staged tile."""

    def __init__(self, staging: Staging, arguments: StagingArguments, x: Ref, tile: Ref, row: Value) -> None:
        self.staging = staging
        self.arguments = arguments
        self.x = x
        self.tile = tile
        self.row = row

    def copy(self) -> None:
        for start in loop(0, self.arguments.padded_depth, self.staging.run):
            for number, group in enumerate(self._groups(start)):
                pointer_at(self._place_of_group(start, number), "float32").store(group)

    def round(self) -> None:
        """Blocks are taken a vector's worth at a time, so that none waits for its own peak and division."""
        arguments = self.arguments
        factors = stack("float32", GROUP)
        scales = stack("float32", GROUP)
        for first in loop(0, arguments.padded_depth, GROUP * arguments.block):
            blocks = at_most(ceil_div(arguments.padded_depth - first, arguments.block), GROUP)
            peaks = self._peaks(first)
            factors.store(_LARGEST_LEVEL / peaks)
            scales.store(peaks * (1 / _LARGEST_LEVEL))
            for number in loop(0, blocks):
                for start in self._runs(first + number * arguments.block):
                    self._round_run(start, factors[number], scales[number])

    def _peaks(self, first: Value) -> Value:
        """The largest magnitude in each of the blocks from here on, or NaN for one that is not finite."""
        # As integers, the bits of magnitudes are in the same order, and NaN is the greatest of all.
        by_block = stack("int32", GROUP * GROUP)
        for number in loop(0, GROUP):
            largest = Variable(filled(LEAST_PEAK, "float32", GROUP).bits_as("int32"))
            for start in self._runs(first + number * self.arguments.block):
                for offset in range(0, self.staging.run, GROUP):
                    prefetch((self.x + (start + offset)).address + _PREFETCH_DISTANCE, level=1)
                for group in self._groups(start):
                    largest.value = at_least(largest.value, abs(group).bits_as("int32"))
            (by_block + number * GROUP).store(largest.value)
        bits = across_each([(by_block + number * GROUP).load(GROUP) for number in range(GROUP)], at_least)
        return select(bits < _BITS_OF_INFINITY, bits.bits_as("float32"), nan)

    def _runs(self, block_start: Value) -> Iterator[Value]:
        end = at_most(block_start + self.arguments.block, self.arguments.padded_depth)
        return loop(block_start, end, self.staging.run)

    def _round_run(self, start: Value, factor: Value, scale: Value) -> None:
        staging = self.staging
        sums = filled(0, "int32", GROUP)
        for number, group in enumerate(self._groups(start)):
            levels = (group * factor + _ROUNDER).bits_as("int32") - _BITS_OF_ROUNDER
            sums += levels
            place = pointer_at(self._place_of_group(start, number), f"int{staging.operand_bits}")
            place.store(shuffle(levels.to(place.kind.element), _order_of_fields(staging)))
        negated_sum = -across(sums, operator.add)
        header = self._place_of_run(start) + 2 * self.row
        header[0] = scale.bits_as("int32")
        if staging.has_zero_points:
            header[1] = negated_sum.to("float32").bits_as("int32")
        else:
            header[1] = negated_sum << (staging.bits - 1)

    def _groups(self, start: Value) -> list[Value]:
        """The run that begins here, with zeros past the end of the row."""
        firsts = [start + offset for offset in range(0, self.staging.run, GROUP)]
        return [(self.x + k).load(GROUP, first_lanes(self.arguments.depth - k, GROUP)) for k in firsts]

    def _place_of_run(self, start: Value) -> Ref:
        return self.tile + start // self.staging.run * self.staging.run_words

    def _place_of_group(self, start: Value, number: int) -> Ref:
        staging = self.staging
        offset = staging.header_words + (number * staging.rows + self.row) * staging.group_words
        return self._place_of_run(start) + offset


def _order_of_fields(staging: Staging) -> list[int]:
    """The order in which a group's elements meet the levels.

    One shift and one mask take a level from each byte or half of a word, and those levels are not neighbours
    along K. Reordering A to match is far less work than reordering the weights.
    """
    levels_per_word = 32 // staging.bits
    fields = staging.operand_bits // staging.bits
    return [
        k
        for first in range(0, GROUP, levels_per_word)
        for field in range(fields)
        for k in range(first + field, first + levels_per_word, fields)
    ]
