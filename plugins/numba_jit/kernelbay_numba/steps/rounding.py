"""Scaled int16: how the two sides of a float32 product are rounded, and how the rounded B lies in memory.

K is cut into blocks, and each is rounded by itself:

    a[i, k] · strength[k] ≈ row_scale[i] · A[i, k]        b[k, j] / strength[k] ≈ column_scale[j] · B[k, j]

A row's *strength* is its typical magnitude in b. Moving it over to a makes each element of a as large as its
effect on the result, so that a small channel with large weights is not lost beside the others.

The scales give each row of A and each column of B a fixed Euclidean length. By the Cauchy-Schwarz inequality,
no sum of products, whole or partial, is larger than the product of those lengths, which is below 2³¹.

The rounding error of a result follows those lengths, where float16's follows the terms of the sum. The two
agree if b is *dense*: if most weights of each row and column are of their usual size. A diagonal or pruned b
is not, and its product is left to float32.

They also agree only if the errors of a row's elements cancel. Those of many equal or tiny elements all have
one sign, and add up in a column whose weights mostly have one sign too. Where b has such a column, a is
*dithered*: a fixed sequence of fractions is added before rounding, so that an element is right on average.
"""

import ctypes
from typing import NamedTuple

import numpy as np

from kernelbay import Array
from kernelbay.native import CACHE_LINE, NativeLaunch, Step, StepFunction, weight_memory
from kernelbay.ops import ceil_div, round_up
from kernelbay_numba.arguments import Elements, Real, Table, Word, Words, flat
from kernelbay_numba.target import Target

MOST_DEPTH = 1024
"""The error grows with the root of a block's depth, and is float16's at about this one."""
ROW_LENGTH = 32_700
"""No element of such a row can overflow int16, so its largest need not be looked for."""
COLUMN_LENGTH = 65_400
"""Rounding adds at most 32 to the length of a row or a column, and their product stays below 2³¹."""

WORD_BYTES = 4
"""A word holds a float32, or two int16 that are neighbours along K."""
WORDS_PER_LINE = CACHE_LINE // WORD_BYTES

# Two sweeps find the strengths even where both the rows and the columns differ by many decades.
_SWEEPS = 2


class RoundedMatrices(NamedTuple):
    """The argument block of rounded matrices, [matrices, blocks]. Sizes and offsets count words.

    A block starts with a word that is 0 unless it is not dense, and one with the range of its dither. Its
    strengths and its columns' scales follow, and then its panels, as [panels, pairs along K, NR].
    """

    start: Elements
    depth: Word
    """K, over all blocks."""
    columns: Word
    blocks: Word
    block_depth: Word
    block_size: Word
    scales_offset: Word
    panels_offset: Word
    panel_size: Word
    row_size: Word
    """The room for a row of A in one block."""

    @classmethod
    def of(cls, depth: int, columns: int, width: int, most_depth: int = MOST_DEPTH) -> "RoundedMatrices":
        """The layout of matrices of [depth, columns], with no place in memory yet."""
        blocks = ceil_div(depth, most_depth)
        block_depth = round_up(ceil_div(depth, blocks), 2 if blocks == 1 else 2 * WORDS_PER_LINE)
        scales_offset = WORDS_PER_LINE + round_up(block_depth, WORDS_PER_LINE)
        panels_offset = scales_offset + round_up(round_up(columns, width), WORDS_PER_LINE)
        panel_size = block_depth // 2 * width
        # A row is written in whole vectors, which may run over by half a line. With an odd number of lines,
        # the rows fall in different sets of the cache.
        row_lines = ceil_div(block_depth // 2 + WORDS_PER_LINE // 2, WORDS_PER_LINE)
        return cls(
            start=None,
            depth=depth,
            columns=columns,
            blocks=ceil_div(depth, block_depth),
            block_depth=block_depth,
            block_size=panels_offset + round_up(ceil_div(columns, width) * panel_size, WORDS_PER_LINE),
            scales_offset=scales_offset,
            panels_offset=panels_offset,
            panel_size=panel_size,
            row_size=(row_lines // 2 * 2 + 1) * WORDS_PER_LINE,
        )

    @property
    def matrix_bytes(self) -> int:
        size: int = self.blocks * self.block_size * WORD_BYTES
        return size

    @property
    def rounding_bytes(self) -> int:
        """The scratch that rounding a block takes: four words for each column."""
        size: int = 4 * (self.panels_offset - self.scales_offset) * WORD_BYTES
        return size


class RoundingArguments(NamedTuple):
    """A task rounds one block. b[matrix, k, j] is in the panel j // NR of `source`, at j % NR."""

    rounded: RoundedMatrices
    source: Elements
    matrix_stride: Word
    row_stride: Word
    panel_stride: Word
    sweeps: Word
    """How often the rows and the columns are balanced against each other before the strengths are taken."""


class RowArguments(NamedTuple):
    """The arguments of `routines.rounding.round_rows`, which rounds the part of some rows that meets a block.

    A row of zeros gets the scale 0. One that is too large or too small to square, or not finite, gets NaN.
    """

    source: Words
    """The first row; or for "indirect" rows, an indirection buffer as the micro-kernel takes it."""
    source_stride: Word
    rows: Word
    first: Word
    """Where the block starts along K."""
    depth: Word
    strengths: Elements
    dither: Real
    """The range of the fractions: 0 or 1."""
    words: Elements
    """They may take the place of the floats, if the rows are not indirect."""
    row_size: Word
    scales: Elements
    """There must be room for a multiple of `ROWS_AT_ONCE`."""
    tap_depth: Word = 0
    tap_offset: Word = 0


ROWS_AT_ONCE = 8


class ConditionArguments(NamedTuple):
    """A step that runs only if a rounded matrix is dense, or only if it is not."""

    rounded: RoundedMatrices
    if_dense: Word
    function: Word
    arguments: Table


def pack_rounded(target: Target, b: Array, most_depth: int = MOST_DEPTH) -> Array | None:
    """Constant matrices b[matrices, k, n] as words, or None unless all of them are dense."""
    count, depth, columns = b.shape
    width = target.isa.panel_width("float32")
    layout = RoundedMatrices.of(depth, columns, width, most_depth)
    packed = weight_memory((count, layout.blocks, layout.block_size), np.dtype(np.int32))
    packed[...] = 0  # Equal weights then give equal bytes, padding included.
    source = np.require(b, requirements=["C_CONTIGUOUS", "ALIGNED"])
    arguments = RoundingArguments(
        rounded=layout._replace(start=packed.ctypes.data),
        source=source.ctypes.data,
        matrix_stride=depth * columns,
        row_stride=columns,
        panel_stride=width,
        sweeps=_SWEEPS,
    )
    words = np.array(flat(arguments), np.int64).ctypes.data_as(ctypes.POINTER(ctypes.c_int64))
    scratch = np.empty(layout.rounding_bytes, np.uint8)
    round_block = StepFunction(target.routine("rounding.round_block", width))
    for task in range(count * layout.blocks):
        round_block(words, task, scratch.ctypes.data)
    return None if packed[..., 0].any() else packed


def add_rounding(
    launch: NativeLaunch, target: Target, b: object, row_stride: int, depth: int, columns: int
) -> RoundedMatrices:
    """As `pack_rounded`, for one matrix that is known only at run time. Its rows are contiguous."""
    width = target.isa.panel_width("float32")
    layout = RoundedMatrices.of(depth, columns, width)
    rounded = layout._replace(start=launch.reserve(layout.matrix_bytes))
    arguments = RoundingArguments(
        rounded=rounded, source=b, matrix_stride=0, row_stride=row_stride, panel_stride=width, sweeps=1
    )
    function = target.routine("rounding.round_block", width)
    launch.add(Step(function, flat(arguments), rounded.blocks, rounded.rounding_bytes))
    return rounded


def make_conditional(
    launch: NativeLaunch, target: Target, first: int, rounded: RoundedMatrices, *, if_dense: bool
) -> None:
    """Let the launch's steps from `first` on run only if the matrix turns out dense, or only if not."""
    for position in range(first, len(launch.steps)):
        step = launch.steps[position]
        condition = ConditionArguments(
            rounded=rounded, if_dense=int(if_dense), function=step.function, arguments=()
        )
        launch.steps[position] = step._replace(
            function=target.routine("rounding.conditional"), arguments=[*flat(condition), *step.arguments]
        )
