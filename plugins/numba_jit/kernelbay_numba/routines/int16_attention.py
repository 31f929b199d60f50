"""Attention whose products are in scaled int16. It is the float32 task, with another way to multiply."""

from kernelbay_numba.kernels.attention import AttentionArguments, AttentionVariant
from kernelbay_numba.kernels.int16_attention import Int16AttentionArguments
from kernelbay_numba.routines.attention import AttentionTask
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.routines.rounding import NEGLIGIBLE_SHARE, Block, BlockRounding, has_nan, is_dense
from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Value,
    Variable,
    at_most,
    call_with,
    ceil_div,
    constant,
    emitted_step,
    loop,
    pointer_at,
    round_up,
    select,
    when,
)
from kernelbay_numba.simd.bridge import read_block
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.steps.rounding import ROWS_AT_ONCE, RoundedMatrices, RoundingArguments
from kernelbay_numba.toolkit import InstructionSet

# Keys are held to a stricter measure of density. One huge element would blur the scores of all the other
# keys, and those are all that counts where its own key is hidden or scores low.
_NEGLIGIBLE_SHARE_OF_KEYS = 1 / 32


def attend(isa: InstructionSet, width: int, variant: AttentionVariant) -> Routine:
    def attend_queries(own: Int16AttentionArguments, task: Value, scratch: Ref) -> Value:
        return _Task(isa.lanes("float32"), width, variant, own, task, scratch).run()

    return emitted_step(Int16AttentionArguments, "float32", attend_queries, product_step)


class _Task(AttentionTask):
    def __init__(
        self,
        lanes: int,
        width: int,
        variant: AttentionVariant,
        own: Int16AttentionArguments,
        task: Value,
        scratch: Ref,
    ) -> None:
        arguments = read_block(AttentionArguments, "float32", own.attention)
        super().__init__(lanes, "float32", width, variant, arguments, task, scratch + own.float32_offset)
        self.own = own
        self.row_words = pointer_at(scratch + own.rows_offset, "float32")
        self.row_scales = pointer_at(scratch + own.scales_offset, "float32")
        # This task may have fewer keys than there is room for.
        self.rounded_keys = own.keys._replace(
            start=pointer_at(scratch, "float32"), depth=arguments.key_size, columns=self.keys
        )
        self.rounded_values = own.values._replace(
            start=pointer_at(scratch + own.values_offset, "float32"),
            depth=self.keys,
            blocks=ceil_div(self.keys, own.values.block_depth),
        )

    def _pack(self) -> None:
        super()._pack()
        for rounded, panels, negligible_share in [
            (self.rounded_keys, self.key_panels, _NEGLIGIBLE_SHARE_OF_KEYS),
            (self.rounded_values, self.value_panels, NEGLIGIBLE_SHARE),
        ]:
            rounding = RoundingArguments(
                rounded=rounded,
                source=panels,
                matrix_stride=0,
                row_stride=self.width,
                panel_stride=rounded.depth * self.width,
                sweeps=constant(0),
            )
            for block in loop(0, rounded.blocks):
                BlockRounding(self.lanes, self.width, rounding, block, self.row_words, negligible_share).run()

    def _score(self, q: Ref, rows: Value, seen: Value) -> None:
        keys = self.rounded_keys
        is_rounded = self._round_rows(keys, q, self.arguments.q.row_stride, rows, always_dithers=False)
        with when(is_rounded):
            columns = round_up(seen, self.lanes)
            self._multiply_rounded(keys, self.scores, self.score_stride, rows, columns, self.arguments.scale)
        with when(~is_rounded):
            super()._score(q, rows, seen)

    def _weigh_values(self, y: Ref, rows: Value, seen: Value) -> None:
        """The weights have one sign, and many may be tiny, while the values that they meet share a bias."""
        values = self.rounded_values
        values = values._replace(depth=seen, blocks=ceil_div(seen, values.block_depth))
        is_rounded = self._round_rows(values, self.scores, self.score_stride, rows, always_dithers=True)
        with when(is_rounded):
            self._multiply_rounded(values, y, self.arguments.y.row_stride, rows, values.columns, alpha=1.0)
        with when(~is_rounded):
            super()._weigh_values(y, rows, seen)

    def _rounded_rows(self, b: RoundedMatrices, block: Value, rows: Value) -> tuple[Ref, Ref]:
        """Where the words and the scales of the rows lie, for one block."""
        return self.row_words + block * rows * b.row_size, self.row_scales + block * round_up(
            rows, ROWS_AT_ONCE
        )

    def _round_rows(
        self, b: RoundedMatrices, a: Ref, stride: Value, rows: Value, *, always_dithers: bool
    ) -> Value:
        """Round the rows of `a`, and say whether their product with `b` can be in int16."""
        is_rounded: Variable[Value] = Variable(is_dense(b) & (b.depth > 0))
        for number in loop(0, b.blocks):
            with when(is_rounded.value):
                words, scales = self._rounded_rows(b, number, rows)
                in_block = Block.at(b, 0, number).rows(
                    a, stride, rows, words=words, row_size=b.row_size, scales=scales
                )
                call_with(self.own.round_rows, in_block._replace(dither=1.0) if always_dithers else in_block)
                is_rounded.value = ~has_nan(scales, rows, self.lanes)
        return is_rounded.value

    def _multiply_rounded(
        self, b: RoundedMatrices, c: Ref, c_stride: Value, rows: Value, columns: Value, alpha: Numeric
    ) -> None:
        for number in loop(0, b.blocks):
            block = Block.at(b, 0, number)
            words, scales = self._rounded_rows(b, number, rows)
            for column in loop(0, columns, self.width):
                panel = block.panels + column // self.width * b.panel_size
                product = MicrokernelArguments(
                    a=words,
                    a_stride=b.row_size,
                    b=panel,
                    b_stride=self.width,
                    c=c + column,
                    c_stride=c_stride,
                    rows=rows,
                    columns=at_most(columns - column, self.width),
                    depth=block.pairs,
                    alpha=alpha,
                    addend=select(number != 0, c + column, 0),
                    ahead=panel.address,
                    row_scales=scales,
                    column_scales=block.scales + column,
                )
                call_with(self.own.multiply, product)
