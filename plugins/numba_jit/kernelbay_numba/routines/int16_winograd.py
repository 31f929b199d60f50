"""Winograd convolution in scaled int16. It is the float32 task, with another way to multiply."""

from kernelbay_numba.kernels.int16_winograd import (
    DOUBTS_PER_OUTPUT,
    MOST_INT16_MASS_RATIO,
    Int16WinogradArguments,
)
from kernelbay_numba.kernels.winograd import WinogradArguments
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.routines.rounding import Block
from kernelbay_numba.routines.winograd import WinogradTask, WinogradVariant
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    at_most,
    call_with,
    constant,
    emitted_step,
    is_nan,
    loop,
    pointer_at,
    round_up,
    select,
    when,
)
from kernelbay_numba.simd.bridge import read_block
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.steps.rounding import ROWS_AT_ONCE, WORD_BYTES
from kernelbay_numba.steps.tiling import Algorithm
from kernelbay_numba.toolkit import InstructionSet


def convolve(isa: InstructionSet, width: int, algorithm: Algorithm, activation: str | None) -> Routine:
    variant = WinogradVariant("float32", isa.lanes("float32"), width, algorithm, activation)

    def convolve_tiles(own: Int16WinogradArguments, task: Value, scratch: Ref) -> None:
        _Task(variant, own, task, scratch).run()

    return emitted_step(Int16WinogradArguments, "float32", convolve_tiles, product_step)


class _Task(WinogradTask):
    most_mass_ratio = MOST_INT16_MASS_RATIO
    doubts_per_output = DOUBTS_PER_OUTPUT

    def __init__(
        self, variant: WinogradVariant, own: Int16WinogradArguments, task: Value, scratch: Ref
    ) -> None:
        arguments = read_block(WinogradArguments, "float32", own.winograd)
        super().__init__(variant, arguments, task, scratch + own.scales_bytes)
        self.own = own
        self.scales = pointer_at(scratch, "float32")

    def _multiply(self, panel: Value, products: Ref) -> None:
        """V is rounded in place as the first panel comes to it."""
        u = self.own.u
        width = self.variant.width
        columns = at_most(round_up(u.columns - panel * width, self.variant.lanes), width)
        for point in loop(self.first_point, self.end_point):
            m = products + point * self.m_stride
            for number in loop(0, u.blocks):
                block = Block.at(u, point, number)
                v = self.v + point * self.v_stride
                words = v + block.first
                scales = self.scales + ((point - self.first_point) * u.blocks + number) * round_up(
                    self.tiles, ROWS_AT_ONCE
                )
                with when(panel == self.first_panel):
                    rows = block.rows(
                        v, self.v_row, self.tiles, words=words, row_size=self.v_row, scales=scales
                    )
                    call_with(self.own.round_rows, rows)
                b = block.panels + panel * u.panel_size
                product = MicrokernelArguments(
                    a=words,
                    a_stride=self.v_row,
                    b=b,
                    b_stride=width,
                    c=m,
                    c_stride=width,
                    rows=self.tiles,
                    columns=columns,
                    depth=block.pairs,
                    addend=select(number != 0, m, 0),
                    ahead=(b + u.block_size).address,
                    ahead_bytes=u.panel_size * WORD_BYTES,
                    row_scales=scales,
                    column_scales=block.scales + panel * width,
                )
                call_with(self.own.multiply, product)

    def _transform_output(self, tile: Value, panel: Value, products: Ref) -> None:
        """A row of V that could not be scaled has left NaN in its products. Its tile is summed directly."""
        super()._transform_output(tile, panel, products)
        algorithm = self.variant.algorithm
        with when(panel == self.first_panel):
            m = products + tile * self.variant.width
            total = m[0]
            for point in range(1, algorithm.points):
                total += m[self.m_stride * point]
            with when(is_nan(total)):
                for output in loop(0, algorithm.tile_outputs):
                    y, x = output // algorithm.outputs, output % algorithm.outputs
                    pixel = self._output_pixel(tile, y, x)
                    with when(pixel != 0):
                        corner = self.inputs.row(y * algorithm.side + x) + tile
                        self.doubtful.append(pixel, corner, is_blank=constant(0))
