"""Exact products of bytes.

A task multiplies its pixels' windows by each of its panels, and converts the sums. Where the image's bytes
are not the words that the micro-kernel takes, it first gathers the windows into rows of such words.
Its scratch holds the indirection buffer, one block's sums, the rows, and the parts that were split off them.
"""

from typing import NamedTuple

from numba import types

from kernelbay.native import CACHE_LINE
from kernelbay_numba.routines.integer_results import Rows, convert, spans_of_panel
from kernelbay_numba.routines.microkernel import MicrokernelArguments, fits_tall_tiles, rows_in_registers
from kernelbay_numba.routines.windows import IndirectionBuffer, locate
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    any_lane,
    at_most,
    call_with,
    ceil_div,
    constant,
    emitted_step,
    loop,
    pointer_at,
    round_up,
    select,
    spans,
    when,
)
from kernelbay_numba.simd.integers import add_small_quads
from kernelbay_numba.steps.integers import IntegerArguments, IntegerVariant, integer_tile, values_per_word
from kernelbay_numba.toolkit import InstructionSet

_EVEN_BYTES = 0x00FF00FF
# Adding this to a sum in each half of a word carries one of over 256 into that half's top bit.
_CARRY_OVER_256 = 0x7EFF7EFF
_TOP_BITS = 0x80008000 - 2**32
# A part that was split off is noted as its row, its position along K, and its word.
_PART_WORDS = 3


def multiply(isa: InstructionSet, width: int, variant: IntegerVariant) -> Routine:
    def multiply_pixels(arguments: IntegerArguments, task: Value, scratch: Ref) -> None:
        _Task(isa, width, variant, arguments, task, scratch).run()

    return emitted_step(IntegerArguments, "int32", multiply_pixels)


def _is_unsafe(word: Value) -> Value:
    """Whether one of the word's pairs of bytes adds up to more than 256."""
    pair_sums = (word & _EVEN_BYTES) + ((word >> 8) & _EVEN_BYTES)
    return ((pair_sums + _CARRY_OVER_256) & _TOP_BITS) != 0


class TaskShare(NamedTuple):
    """The pixels and the panels of one task."""

    first_pixel: Value
    rows: Value
    first_panel: Value
    end_panel: Value

    @classmethod
    def of(cls, arguments: IntegerArguments, task: Value, panels: Value) -> "TaskShare":
        tasks_down = ceil_div(arguments.pixels, arguments.pixels_per_task)
        tasks_across = ceil_div(panels, arguments.panels_per_task)
        first_pixel = task // arguments.pixel_task_stride % tasks_down * arguments.pixels_per_task
        first_panel = task // arguments.panel_task_stride % tasks_across * arguments.panels_per_task
        return cls(
            first_pixel=first_pixel,
            rows=at_most(arguments.pixels - first_pixel, arguments.pixels_per_task),
            first_panel=first_panel,
            end_panel=at_most(first_panel + arguments.panels_per_task, panels),
        )


class _Task:
    """Emits the code of one task: some pixels, for some panels of filters."""

    def __init__(
        self,
        isa: InstructionSet,
        width: int,
        variant: IntegerVariant,
        arguments: IntegerArguments,
        task: Value,
        scratch: Ref,
    ) -> None:
        self.isa = isa
        self.lanes = isa.lanes("int32")
        self.width = width
        self.variant = variant
        self.arguments = arguments
        self.per_word = values_per_word(variant.form)
        self.operand_dtype = "int16" if variant.form == "pairs" else "uint8"

        self.panels_per_group = ceil_div(arguments.filters, width)
        self.words = ceil_div(arguments.grid.tap_count * arguments.depth, self.per_word)
        share = TaskShare.of(arguments, task, panels=arguments.groups * self.panels_per_group)
        self.first_pixel, self.rows, self.first_panel, self.end_panel = share

        self.indirection = IndirectionBuffer.at(pointer_at(scratch, "int64"), self.rows)
        indirection_words = round_up(arguments.grid.tap_count * self.indirection.stride, CACHE_LINE // 8)
        self.sums = pointer_at(self.indirection.start + indirection_words, "int32")
        self.a = self.sums + arguments.pixels_per_block * width
        self.parts = self.a + self.rows * self.words
        self.end_of_parts = Variable(0)

    def run(self) -> None:
        arguments = self.arguments
        splits = self.variant.form == "split quads"
        locate(arguments.grid, self.first_pixel, self.rows, self.indirection)
        for panel in loop(self.first_panel, self.end_panel):
            group = panel // self.panels_per_group
            first_filter = panel % self.panels_per_group * self.width
            column = group * arguments.filters + first_filter
            columns = at_most(arguments.filters - first_filter, self.width)
            b = arguments.b + panel * self.words * self.width
            if self.variant.reads_in_place:
                self._multiply_in_place(b, group, column, columns)
            else:
                with when((panel == self.first_panel) | (first_filter == 0)):
                    self._gather(first_channel=group * arguments.depth)
                    if splits:
                        self._split_unsafe_words()
                self._multiply_gathered(b, columns)
                if splits:
                    self._add_parts(b)
                self._convert_stored(self.first_pixel, self.rows, column, columns)

    def _multiply_in_place(self, b: Ref, group: Value, column: Value, columns: Value) -> None:
        arguments = self.arguments
        is_done = constant(False, types.boolean)
        # The code of an activation is long, and would be emitted for each row of a tile.
        if self.variant.activation is None:
            tile = integer_tile(self.isa, self.variant.form)
            is_done = (columns == self.width) & fits_tall_tiles(self.rows, tile)
            with when(is_done):
                product = self._in_place_product(b, group, constant(0), self.rows, columns)
                in_task = rows_in_registers(self.isa, tile, self.variant.form, product)
                rows = ((self.first_pixel + row, sums) for row, sums in in_task)
                convert(arguments, self.variant, column, Span(constant(0), self.width), rows)
        with when(~is_done):
            for row in loop(0, self.rows, arguments.pixels_per_block):
                count = at_most(self.rows - row, arguments.pixels_per_block)
                call_with(arguments.multiply, self._in_place_product(b, group, row, count, columns))
                self._convert_stored(self.first_pixel + row, count, column, columns)

    def _in_place_product(
        self, b: Ref, group: Value, row: Value, rows: Value, columns: Value
    ) -> MicrokernelArguments:
        """Some of the task's rows by one panel. They prefetch their share of the next panel."""
        panel_bytes = self.words * (self.width * b.itemsize)
        depth = self.arguments.depth // self.per_word
        return MicrokernelArguments(
            a=self.indirection.row(0) + row,
            a_stride=self.indirection.stride,
            b=b,
            b_stride=self.width,
            c=self.sums,
            c_stride=self.width,
            rows=rows,
            columns=round_up(columns, self.lanes),
            depth=depth,
            ahead=b.address + panel_bytes + panel_bytes * row // self.rows,
            ahead_bytes=panel_bytes * rows // self.rows,
            taps=self.arguments.grid.tap_count,
            a_offset=group * depth,
        )

    def _convert_stored(self, first_row: Value, count: Value, column: Value, columns: Value) -> None:
        """Convert the sums in scratch."""

        def rows(span: Span) -> Rows:
            for number in loop(0, count):
                yield first_row + number, (self.sums + (number * self.width + span.start)).load(span.lanes)

        for span in spans_of_panel(columns, self.width, self.lanes):
            convert(self.arguments, self.variant, column, span, rows(span))

    def _as_operand(self, x: Value, zero: Value) -> Value:
        """Bytes of the image as the micro-kernel takes them: centred in pairs, and unsigned in quads."""
        operand = x.to(self.operand_dtype)
        if self.variant.form == "pairs":
            return operand - zero
        return operand ^ 0x80 if self.variant.image_dtype == "int8" else operand

    def _gather(self, first_channel: Value) -> None:
        """Copy one group's channels of each window into a row of A."""
        # Bytes have no masked loads. So the longest vector that fits is used, and the last one overlaps.
        depth = self.arguments.depth
        too_long = 2**62
        for length in (self.lanes * self.per_word, 16, 4, 1):
            with when((depth >= length) & (depth < too_long)):
                self._gather_by(length, first_channel)
            too_long = length

    def _gather_by(self, length: int, first_channel: Value) -> None:
        depth = self.arguments.depth
        a = pointer_at(self.a, self.operand_dtype)
        row_size = self.words * self.per_word
        zeros = pointer_at(self.arguments.zero, self.variant.image_dtype)
        for row in loop(0, self.rows):
            zero = zeros[self.first_pixel + row if self.variant.has_row_scales else 0]
            for tap in loop(0, self.arguments.grid.tap_count):
                pixel = self.indirection.row(tap)[row]
                destination = a + (row * row_size + tap * depth)
                for unclamped in loop(0, depth, length):
                    offset = at_most(unclamped, depth - length)
                    x = Variable(zero.splat(length))  # Padding stands for 0, which is the zero point.
                    with when(pixel != 0):
                        source = pointer_at(pixel, self.variant.image_dtype) + (first_channel + offset)
                        x.value = source.load(length)
                    (destination + offset).store(self._as_operand(x.value, zero))

    def _split_unsafe_words(self) -> None:
        """Move the odd bytes of each unsafe word of A to the list of parts."""
        count = self.rows * self.words
        end = self.end_of_parts
        end.value = 0
        for span in spans(count, self.lanes):
            with when(any_lane(_is_unsafe(span.load(self.a)))):
                for position in loop(span.start, at_most(span.start + self.lanes, count)):
                    word = self.a[position]
                    with when(_is_unsafe(word)):
                        part = self.parts + end.value
                        part[0] = position // self.words
                        part[1] = position % self.words
                        part[2] = word & ~_EVEN_BYTES
                        self.a[position] = word & _EVEN_BYTES
                        end.value += _PART_WORDS

    def _add_parts(self, b: Ref) -> None:
        for start in loop(0, self.end_of_parts.value, _PART_WORDS):
            part = self.parts + start
            row, k, word = part[0], part[1], part[2]
            for column in range(0, self.width, self.lanes):
                total = self.sums + (row * self.width + column)
                weights = (b + (k * self.width + column)).load(self.lanes)
                total.store(add_small_quads(word.splat(self.lanes), weights, total.load(self.lanes)))

    def _multiply_gathered(self, b: Ref, columns: Value) -> None:
        words_per_block = self.arguments.words_per_block
        for k in loop(0, self.words, words_per_block):
            block = b + k * self.width
            depth = at_most(self.words - k, words_per_block)
            product = MicrokernelArguments(
                a=self.a + k,
                a_stride=self.words,
                b=block,
                b_stride=self.width,
                c=self.sums,
                c_stride=self.width,
                rows=self.rows,
                columns=round_up(columns, self.lanes),
                depth=depth,
                addend=select(k != 0, self.sums, 0),
                ahead=(block + depth * self.width).address,
                ahead_bytes=words_per_block * (self.width * b.itemsize),
            )
            call_with(self.arguments.multiply, product)
