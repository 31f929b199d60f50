"""Staged rows of A times panels of levels, which are unpacked in registers.

A lane of a vector is a column, so no sum ever crosses lanes. Within a run along K, sums are of levels alone,
and so they are exact if A is rounded. Each run's sum is then scaled and added to a total.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from math import ceil
from typing import TypeAlias

from kernelbay.native import CACHE_LINE
from kernelbay_numba.kernels.level_panels import PANEL_VECTORS
from kernelbay_numba.kernels.matmul_nbits import (
    GROUP,
    LevelProductArguments,
    ProductVariant,
    has_32_registers,
)
from kernelbay_numba.routines.elementwise import FUNCTIONS
from kernelbay_numba.routines.panels import LevelBlock
from kernelbay_numba.routines.staging import rows_of_task
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_most,
    ceil_div,
    constant,
    emitted_step,
    filled,
    fma,
    is_given,
    loop,
    pointer_at,
    prefetch,
    select,
    spans,
    stack,
    when,
)
from kernelbay_numba.simd.bridge import call
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.integers import (
    add_low_quads,
    add_pairs,
    add_quads,
    add_quads_to_halves,
    sum_of_halves,
)
from kernelbay_numba.simd.memory import keep_order
from kernelbay_numba.toolkit import InstructionSet

Sums: TypeAlias = list[list[Variable[Value]]]
"""A tile's sums, by row and then by vector."""

_MULTIPLY_ADDS = {"floats": fma, "quads": add_quads, "short quads": add_quads_to_halves, "pairs": add_pairs}
# So many independent sums keep up with the unpacking.
_FLOAT_CHAINS = 4
# One pass of the inner loop takes this many rounded elements, which hides the loop's own instructions.
_ROUNDED_PASS = 32
_FRACTION_BITS = 23
_EXPONENT_BIAS = 127


def multiply(isa: InstructionSet, variant: ProductVariant) -> Routine:
    def multiply_part(arguments: LevelProductArguments, task: Value, scratch: Ref) -> None:
        _Task(isa, variant, arguments).run(task, scratch)

    return emitted_step(LevelProductArguments, "float32", multiply_part, product_step)


class _Task:
    """Emits the code of one task."""

    def __init__(
        self, isa: InstructionSet, variant: ProductVariant, arguments: LevelProductArguments
    ) -> None:
        lanes = self.lanes = isa.lanes("float32")
        self.variant = variant
        self.storage = variant.storage
        self.staging = variant.staging
        self.arguments = arguments
        self.width = PANEL_VECTORS * lanes
        self.columns = range(0, self.width, lanes)
        self.pass_size = min(self.staging.run, _ROUNDED_PASS) if self.staging.is_rounded else GROUP
        self.pass_bytes = ceil(self.storage.block_bytes * self.width * self.pass_size / self.storage.block)
        if has_32_registers(isa):
            self.bits_per_shift = 16
        else:
            self.bits_per_shift = self.storage.bits * (2 if self.staging.rows == 1 else 1)
        self.results = stack("float32", self.staging.rows * self.width)
        self.prefetch_level = 1 if self.staging.rows == 1 else 2
        """Tiles of several rows may fetch a whole panel ahead, for which level 1 has no room."""
        self.ahead = Variable(0)
        """The address of the next weights to prefetch."""

    def run(self, task: Value, scratch: Ref) -> None:
        arguments, staging = self.arguments, self.staging
        outputs_per_panel = self.lanes if self.variant.is_gated else self.width
        panel_bytes = arguments.blocks * (self.storage.block_bytes * self.width)
        panels = ceil_div(arguments.columns, outputs_per_panel)
        down = task // arguments.tasks_across
        across = task % arguments.tasks_across
        first_panel = panels * across // arguments.tasks_across
        end_panel = panels * (across + 1) // arguments.tasks_across
        first_row, end_row = rows_of_task(down, arguments.tasks_down, arguments.rows, staging.rows)

        # Memory gets to work on the first weights while the rows are staged.
        for offset in loop(0, arguments.prefetch_distance, CACHE_LINE):
            prefetch(arguments.panels + first_panel * panel_bytes + offset, level=self.prefetch_level)
        call(arguments.stage, arguments.staging, down, scratch)

        # Between them, the tiles prefetch as much as a panel holds.
        ahead_per_pass = ceil_div(constant(self.pass_bytes), ceil_div(end_row - first_row, staging.rows))
        for number in loop(first_panel, end_panel):
            panel = arguments.panels + number * panel_bytes
            column = number * outputs_per_panel
            self.ahead.value = panel + arguments.prefetch_distance
            staged = Variable(pointer_at(scratch, "int32"))
            for row in loop(first_row, end_row, staging.rows):
                rows = at_most(end_row - row, staging.rows)
                self._prefetch_results(row, rows, column, outputs_per_panel)
                self._multiply_tile(panel, staged, ahead_per_pass)
                self._finish(row, rows, column, at_most(arguments.columns - column, outputs_per_panel))

    def _prefetch_results(self, first_row: Value, rows: Value, column: Value, columns: int) -> None:
        """The processor cannot foresee these lines of the result and the residual, which lie far apart."""
        arguments = self.arguments
        residual = select(is_given(arguments.residual), arguments.residual, arguments.y)
        for row in loop(first_row, first_row + rows):
            for offset in range(0, columns, CACHE_LINE // arguments.y.itemsize):
                for start in (arguments.y, residual):
                    prefetch(start + (row * arguments.columns + column + offset), level=1)

    def _multiply_tile(self, panel: Value, staged: Variable[Ref], ahead_per_pass: Value) -> None:
        """Leave a tile's products in `results`, and move `staged` on to the next tile."""
        storage, staging = self.storage, self.staging
        totals = self._zeros("float32")
        for number in loop(0, self.arguments.blocks):
            block = LevelBlock.of(storage, panel, number, width=self.width, lanes=self.lanes)
            for first in loop(0, storage.block, staging.run):
                sums = self._sum_run(block, first, staged.value, ahead_per_pass)
                keep_order()
                self._scale(sums, block, staged.value, totals)
                staged.value += staging.run_words
        for row, row_totals in enumerate(totals):
            for column, total in zip(self.columns, row_totals):
                (self.results + (row * self.width + column)).store(total.value)

    def _zeros(self, dtype: str) -> Sums:
        zero = filled(0, dtype, self.lanes)
        return [[Variable(zero) for _ in self.columns] for _ in range(self.staging.rows)]

    def _sum_run(self, block: LevelBlock, first: Value, run: Ref, ahead_per_pass: Value) -> list[list[Value]]:
        """The sums over the run that begins at `first` in the block, as floats that are yet to be scaled."""
        staging = self.staging
        if staging.is_rounded:
            chains = [self._zeros("int32")]
            if self._starts_from_offsets:
                for row, row_sums in enumerate(chains[0]):
                    for total in row_sums:
                        total.value = run[2 * row + 1]
        else:
            count = ceil(_FLOAT_CHAINS / (staging.rows * PANEL_VECTORS))
            chains = [self._zeros("float32") for _ in range(count)]

        groups = pointer_at(run + staging.header_words, "int32" if staging.is_rounded else "float32")
        for start in loop(0, staging.run, self.pass_size):
            for distance in loop(0, ahead_per_pass, CACHE_LINE):
                prefetch(self.ahead.value + distance, level=self.prefetch_level)
            self.ahead.value += ahead_per_pass
            for offset in range(0, self.pass_size, GROUP):
                group = groups + (start + offset) // GROUP * (staging.rows * staging.group_words)
                self._add_group(block, first + start + offset, group, chains)

        sums = [
            [
                reduce(operator.add, [chain[row][vector].value for chain in chains])
                for vector in range(PANEL_VECTORS)
            ]
            for row in range(staging.rows)
        ]
        return self._centred(sums, block, run) if staging.is_rounded else sums

    @property
    def _starts_from_offsets(self) -> bool:
        """Whether a sum starts from what the middle level takes away, which then costs nothing."""
        return not self.staging.has_zero_points and self.staging.arithmetic != "short quads"

    def _add_group(self, block: LevelBlock, k: Value, group: Ref, chains: list[Sums]) -> None:
        staging = self.staging
        multiply_add = _MULTIPLY_ADDS[staging.arithmetic]
        if staging.arithmetic == "quads" and self.storage.bits < 8:
            multiply_add = add_low_quads
        for position, weights in enumerate(self._weights(block, k)):
            for row, row_sums in enumerate(chains[position % len(chains)]):
                x = group[row * staging.group_words + position].splat(self.lanes)
                for total, vector in zip(row_sums, weights):
                    total.value = multiply_add(vector, x, total.value)
            keep_order()

    def _weights(self, block: LevelBlock, k: Value) -> Iterator[list[Value]]:
        """For each word of a staged group, the vectors that it multiplies."""
        bits, operand_bits = self.storage.bits, self.staging.operand_bits
        levels_per_word = 32 // bits
        mask = sum((2**bits - 1) << shift for shift in range(0, 32, operand_bits))
        if not self.staging.is_rounded:
            zero_points = [block.zero_points(column) for column in self.columns]
        for number in range(GROUP // levels_per_word):
            words = [block.words(k // levels_per_word + number, column) for column in self.columns]
            for shift in range(0, operand_bits, bits):
                if not self.staging.is_rounded:
                    yield [self._as_floats(word, shift, zero) for word, zero in zip(words, zero_points)]
                elif bits == operand_bits:
                    yield words
                else:
                    yield [(word >> shift) & mask for word in words]

    def _as_floats(self, words: Value, shift: int, zero_points: Value) -> Value:
        """The levels that begin at this bit, less their zero points.

        A level is left where it is, as the fraction of a float whose exponent gives its lowest bit the value
        1. That spares a conversion and most shifts. But each place needs three constants in registers, and
        the fraction has room for only half a word, so there is still a shift for every `bits_per_shift`.
        """
        words >>= shift - shift % self.bits_per_shift
        shift %= self.bits_per_shift
        exponent = _FRACTION_BITS - shift
        fraction = words & ((2**self.storage.bits - 1) << shift)
        raised: Value = (fraction | ((_EXPONENT_BIAS + exponent) << _FRACTION_BITS)).bits_as("float32")
        if self.storage.zero_points:
            return raised - (1 << exponent) - zero_points
        return raised - ((1 << exponent) + self.storage.middle_level)

    def _centred(self, sums: list[list[Value]], block: LevelBlock, run: Ref) -> list[list[Value]]:
        """Integer sums as floats, less what the zero points take away. They are below 2²⁴, and so exact."""
        staging = self.staging
        zero_points = [block.zero_points(column) for column in self.columns]

        def centred(total: Value, offset: Value, zeros: Value) -> Value:
            if staging.arithmetic == "short quads":
                total = sum_of_halves(total)
            if staging.has_zero_points:
                return fma(zeros, offset.bits_as("float32"), total.to("float32"))
            return (total if self._starts_from_offsets else total + offset).to("float32")

        return [
            [centred(total, run[2 * row + 1], zeros) for total, zeros in zip(row_sums, zero_points)]
            for row, row_sums in enumerate(sums)
        ]

    def _scale(self, sums: list[list[Value]], block: LevelBlock, run: Ref, totals: Sums) -> None:
        scales = [block.scales(column) for column in self.columns]
        for row, (row_sums, row_totals) in enumerate(zip(sums, totals)):
            for term, scale, total in zip(row_sums, scales, row_totals):
                if self.staging.is_rounded:
                    term *= run[2 * row].bits_as("float32")
                total.value = fma(term, scale, total.value)

    def _finish(self, first_row: Value, rows: Value, column: Value, columns: Value) -> None:
        """Apply the epilogue to the tile's results, and store them."""
        arguments, variant = self.arguments, self.variant
        for row in loop(0, rows):
            results = self.results + row * self.width
            offset = (first_row + row) * arguments.columns + column
            for span in spans(columns, self.lanes):
                y = _plus(span.load(results), span, arguments.bias, column)
                y = _plus(y, span, arguments.residual, offset)
                if variant.activation:
                    y = FUNCTIONS[variant.activation](y)
                if variant.is_gated:
                    y *= _plus(span.load(results + self.lanes), span, arguments.up_bias, column)
                span.store(arguments.y + offset, y)


def _plus(x: Value, span: Span, term: Ref, offset: Value) -> Value:
    """x plus its part of an optional tensor."""
    total = Variable(x)
    with when(is_given(term)):
        total.value += span.load(term + offset)
    return total.value
