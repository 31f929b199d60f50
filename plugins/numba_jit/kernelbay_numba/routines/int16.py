"""The outer loops of a product in scaled int16. A task is some rows of one group, for some of its panels.

A task that rounds its own rows has in its scratch their words for one block, their scales for all blocks, and
an indirection buffer. Any other has only the last.
"""

from kernelbay_numba.routines.epilogue import clamped_or_activated, multiply_with_epilogue
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.routines.rounding import Block, has_nan, pieces_of
from kernelbay_numba.routines.windows import IndirectionBuffer, locate
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    at_most,
    call_with,
    ceil_div,
    constant,
    emitted_step,
    filled,
    fma,
    is_given,
    is_nan,
    loop,
    pointer_at,
    round_up,
    select,
    spans,
    stack,
    when,
)
from kernelbay_numba.simd.bridge import call
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.steps.int16 import Int16Arguments
from kernelbay_numba.steps.rounding import ROWS_AT_ONCE, WORD_BYTES, RowArguments
from kernelbay_numba.toolkit import InstructionSet


def product(isa: InstructionSet, width: int) -> Routine:
    def multiply_rows(arguments: Int16Arguments, task: Value, scratch: Ref) -> None:
        _Task(isa.lanes("float32"), width, arguments, task, scratch).multiply()

    return emitted_step(Int16Arguments, "float32", multiply_rows, product_step)


def shared_rows(isa: InstructionSet, width: int) -> Routine:
    """Rounds rows into the workspace, for several tasks of `product` to read."""

    def round_rows(arguments: Int16Arguments, task: Value, scratch: Ref) -> None:
        _Task(isa.lanes("float32"), width, arguments, task, scratch).round_all_blocks()

    return emitted_step(Int16Arguments, "float32", round_rows, product_step)


class _Task:
    """Emits the code of one task."""

    def __init__(self, lanes: int, width: int, arguments: Int16Arguments, task: Value, scratch: Ref) -> None:
        self.lanes = lanes
        self.width = width
        self.arguments = arguments
        b = arguments.b
        self.panels = ceil_div(b.columns, width)
        across = ceil_div(self.panels, arguments.panels_per_task)
        down = ceil_div(arguments.rows, arguments.rows_per_task)
        self.group = task // across // down
        self.first_row = task // across % down * arguments.rows_per_task
        self.rows = at_most(arguments.rows - self.first_row, arguments.rows_per_task)
        self.first_panel = task % across * arguments.panels_per_task
        self.end_panel = at_most(self.first_panel + arguments.panels_per_task, self.panels)

        self.is_shared = is_given(arguments.shared_words)
        self.own_words = pointer_at(scratch, "float32")
        self.own_scales = self.own_words + arguments.rows_per_task * b.row_size
        end_of_own = self.own_scales + b.blocks * round_up(arguments.rows_per_task, ROWS_AT_ONCE)
        self.addresses = pointer_at(select(self.is_shared, self.own_words, end_of_own), "int64")

    def _words(self, block: Value) -> Ref:
        """The rounded rows of this task."""
        arguments = self.arguments
        row = (self.group * arguments.b.blocks + block) * arguments.rows + self.first_row
        shared = arguments.shared_words + row * arguments.b.row_size
        return pointer_at(select(self.is_shared, shared, self.own_words), "float32")

    def _scales(self, block: Value) -> Ref:
        arguments = self.arguments
        per_block = round_up(arguments.rows, ROWS_AT_ONCE)
        shared = arguments.shared_scales + (
            (self.group * arguments.b.blocks + block) * per_block + self.first_row
        )
        own = self.own_scales + block * round_up(self.rows, ROWS_AT_ONCE)
        return pointer_at(select(self.is_shared, shared, own), "float32")

    def _rows_in(self, number: Value, rows: Value) -> RowArguments:
        """The part in one block of the rows that the indirection buffer holds."""
        block = Block.at(self.arguments.b, self.group, number)
        stride = IndirectionBuffer.at(self.addresses, rows).stride
        in_block = block.rows(
            self.addresses,
            stride,
            rows,
            words=self._words(number),
            row_size=self.arguments.b.row_size,
            scales=self._scales(number),
        )
        tap_depth = self.arguments.tap_depth
        return in_block._replace(tap_depth=tap_depth, tap_offset=self.group * tap_depth)

    def _locate(self, first: Value, rows: Value) -> None:
        locate(self.arguments.grid, first, rows, IndirectionBuffer.at(self.addresses, rows))

    def round_all_blocks(self) -> None:
        self._locate(self.first_row, self.rows)
        for block in loop(0, self.arguments.b.blocks):
            call_with(self.arguments.round_rows, self._rows_in(block, self.rows))

    def multiply(self) -> None:
        arguments = self.arguments
        with when(~self.is_shared):
            self._locate(self.first_row, self.rows)
        has_extreme_rows = Variable(0)
        for block in loop(0, arguments.b.blocks):
            with when(~self.is_shared):
                call_with(arguments.round_rows, self._rows_in(block, self.rows))
            for panel in loop(self.first_panel, self.end_panel):
                self._multiply_panel(block, panel)
            has_extreme_rows.value |= has_nan(self._scales(block), self.rows, self.lanes)
        with when(has_extreme_rows.value != 0):
            for row in loop(0, self.rows):
                is_extreme = Variable(0)
                for block in loop(0, arguments.b.blocks):
                    is_extreme.value |= is_nan(self._scales(block)[row])
                with when(is_extreme.value != 0):
                    self._compute_again(self.first_row + row)

    def _multiply_panel(self, number: Value, panel: Value) -> None:
        arguments = self.arguments
        b = arguments.b
        block = Block.at(b, self.group, number)
        first_column = panel * self.width
        column = self.group * b.columns + first_column

        # The next panel is this task's, or the first of the task that this thread will take next.
        is_last = number == b.blocks - 1
        goes_on = panel + 1 < self.end_panel
        next_block = select(goes_on, number, select(is_last, 0, number + 1))
        next_panel = select(
            goes_on, panel + 1, select(is_last, self.end_panel % self.panels, self.first_panel)
        )
        product = MicrokernelArguments(
            a=self._words(number),
            a_stride=b.row_size,
            b=block.panels + panel * b.panel_size,
            b_stride=self.width,
            c=arguments.y + (self.first_row * arguments.y_stride + column),
            c_stride=arguments.y_stride,
            rows=self.rows,
            columns=at_most(b.columns - first_column, self.width),
            depth=block.pairs,
            alpha=arguments.alpha,
            ahead=(Block.at(b, self.group, next_block).panels + next_panel * b.panel_size).address,
            ahead_bytes=b.panel_size * WORD_BYTES,
            row_scales=self._scales(number),
            column_scales=block.scales + first_column,
        )
        fetches_image = arguments.image_ahead > 0
        image, image_bytes = self._image_ahead(number * self.panels + panel, fetches_image)
        product = product._replace(
            ahead=select(fetches_image, image, product.ahead),
            ahead_bytes=select(fetches_image, image_bytes, product.ahead_bytes),
        )
        multiply_with_epilogue(
            arguments,
            product,
            column=column,
            row=self.first_row,
            residual_stride=arguments.residual_stride,
            is_first=number == 0,
            is_last=is_last,
        )

    def _image_ahead(self, turn: Value, is_located: Value) -> tuple[Value, Value]:
        """One panel's share of the pixels that follow the last one of this task, as an address and a size."""
        arguments = self.arguments
        last_pixel = Variable(0)
        with when(is_located):
            indirection = IndirectionBuffer.at(self.addresses, self.rows)
            last_pixel.value = indirection.row(arguments.grid.tap_count - 1)[self.rows - 1]
        size = self.rows * arguments.image_ahead // (arguments.b.blocks * self.panels)
        return last_pixel.value + turn * size, size

    def _compute_again(self, row: Value) -> None:
        """Compute a row that could not be scaled from its own floats, and the rounded weights."""
        arguments = self.arguments
        epilogue = arguments.epilogue
        sums = stack("float64", self.width)
        self._locate(row, constant(1))
        for panel in loop(self.first_panel, self.end_panel):
            self._sum_in_float64(panel, sums)
            column = self.group * arguments.b.columns + panel * self.width
            columns = at_most(arguments.b.columns - panel * self.width, self.width)
            y = arguments.y + (row * arguments.y_stride + column)
            for span in spans(columns, self.lanes):
                total = Variable((span.load(sums) * arguments.alpha).to("float32"))
                with when(is_given(epilogue.bias)):
                    total.value += span.load(epilogue.bias + column)
                with when(is_given(epilogue.residual)):
                    total.value += span.load(epilogue.residual + (row * arguments.residual_stride + column))
                span.store(y, clamped_or_activated(epilogue, None, total.value))
            with when(arguments.activate != 0):
                stride, rows = 0, 1
                call(arguments.activate, y, stride, rows, columns, epilogue.slope)

    def _sum_in_float64(self, panel: Value, sums: Ref) -> None:
        """One panel's sums for the row in the indirection buffer. No float32 can overflow here."""
        b = self.arguments.b
        sums.store(filled(0, "float64", self.width))
        for number in loop(0, b.blocks):
            block = Block.at(b, self.group, number)
            words = pointer_at(block.panels + panel * b.panel_size, "int32")
            total = Variable(filled(0, "float64", self.width))
            for piece in pieces_of(self._rows_in(number, constant(1)), is_indirect=True):
                x = piece.row_at(constant(0))
                for position in loop(0, piece.size):
                    k = piece.start + position
                    pairs = (words + k // 2 * self.width).load(self.width)
                    weights = (pairs << select(k % 2 == 0, 16, 0)) >> 16
                    term = x[position].to("float64") * block.strengths[k].to("float64")
                    total.value = fma(weights.to("float64"), term, total.value)
            scales = (block.scales + panel * self.width).load(self.width).to("float64")
            sums.store(fma(total.value, scales, sums.load(self.width)))
