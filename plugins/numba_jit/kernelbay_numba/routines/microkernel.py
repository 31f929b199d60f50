"""The micro-kernel, which every product runs on: rows of A times one panel of B.

    c[rows, columns] = clamp(alpha · a[rows, depth] · b[depth, columns] + bias + addend, low, high)

`columns` is at most NR. The rows of `b` must be readable up to a whole number of vectors. `bias` is one
row and `addend` is a matrix, which may be `c` itself; either may be null. While it multiplies, the kernel
prefetches the `ahead_bytes` at `ahead`, which is where the next panel comes from.

Only "strided" operands use `b_stride` and `ahead_stride`; otherwise the rows of `b` are NR apart.
With "indirect" ones, `a` is an indirection buffer, [taps, rows], with `a_stride` between taps. A row of A is
then `depth` elements from each tap, starting `a_offset` in, and `b` has taps × depth rows.

In int32, an element of `a` or `b` is a word of narrow integers that are neighbours along K. There is
no alpha and no clamp. With "scaled pairs", `a` and `b` hold such words too, but the rest is float32: each
exact sum is multiplied by the scales of its row and its column, and goes on as any other.
"""

from collections.abc import Callable, Iterator
from math import ceil, inf
from typing import Literal, NamedTuple, TypeAlias

from numba import types

from kernelbay.native import CACHE_LINE
from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Value,
    Variable,
    at_least,
    at_most,
    ceil_div,
    constant,
    filled,
    first_lanes,
    fma,
    is_given,
    loop,
    pointer_at,
    prefetch,
    round_down,
    select,
    stack,
    when,
)
from kernelbay_numba.simd.bridge import inline, read_block, routine
from kernelbay_numba.simd.integers import (
    add_lowered_quads,
    add_quads,
    add_repeated_pair,
    add_small_quads,
    has_signed_dot,
    lowering_loss,
)
from kernelbay_numba.simd.memory import keep_order, opaque
from kernelbay_numba.simd.types import WORDS
from kernelbay_numba.simd.values import joined
from kernelbay_numba.toolkit import Elements, InstructionSet, Real, Tile, Word

Operands: TypeAlias = Literal["packed", "strided", "indirect"]
Sums: TypeAlias = list[list[Variable[Value]]]
"""A tile's sums, by row and then by vector."""

# Columns that do not fill a tile go one vector at a time. Eight sums are enough to keep the FMA units busy.
_NARROW_HEIGHTS = (8, 4, 2, 1)
# With one vector, each multiply-add needs a load of its own. So the first two go together where they can.
_PAIR = Tile(rows=8, vectors=2)


def _add_scaled_pairs(a: Value, b: Value, total: Value) -> Value:
    return add_repeated_pair(a.bits_as("int32"), b.bits_as("int32"), total)


_MULTIPLY_ADDS = {
    "floats": fma,
    "pairs": add_repeated_pair,
    "quads": add_quads,
    "small quads": add_small_quads,
    "scaled pairs": _add_scaled_pairs,
}


class MicrokernelArguments(NamedTuple):
    """The arguments of one call, which other routines fill. Strides count elements."""

    a: Elements
    a_stride: Word
    b: Elements
    b_stride: Word
    c: Elements
    c_stride: Word
    rows: Word
    columns: Word
    depth: Word
    alpha: Real = 1.0
    bias: Elements = None
    addend: Elements = None
    addend_stride: Word = 0
    """0 if it is the same as `c_stride`."""
    low: Real = -inf
    high: Real = inf
    ahead: Word = 0
    ahead_bytes: Word = 0
    ahead_stride: Word = 0
    """0 if the bytes ahead are contiguous; otherwise they are a panel whose rows lie so many bytes apart."""
    taps: Word = 1
    a_offset: Word = 0
    row_scales: Elements = 0
    column_scales: Elements = 0


class _Variant(NamedTuple):
    """What the code is specialised on."""

    dtype: str
    lanes: int
    unroll: int
    operands: Operands
    width: int
    multiply_add: Callable[[Value, Value, Value], Value]
    is_scaled: bool
    first_sums: Ref | None = None
    """What each column's sums start from, if not from zero."""


class _Prefetcher(NamedTuple):
    """Spreads the prefetches evenly over a tile's way along K, so that memory never sees a burst."""

    cursor: Variable[Value]
    bytes_per_k: Value
    gap: Value
    """The bytes between the prefetches of one pass of the inner loop."""
    per_pass: int

    def advance(self, depth: int) -> None:
        start = self.cursor.value
        for number in range(self.per_pass):
            prefetch(start + self.gap * number, level=2)
        self.cursor.value = start + self.bytes_per_k * depth


def multiply(
    isa: InstructionSet, dtype: str, tile: Tile, operands: Operands = "packed", elements: str = "floats"
) -> Routine:
    """The micro-kernel for one tile. `elements` is "floats", or the form of an integer product's words."""
    lanes = isa.lanes(dtype)
    variant = _Variant(
        dtype=dtype,
        lanes=lanes,
        unroll=isa.unroll,
        operands=operands,
        width=tile.vectors * lanes,
        multiply_add=_MULTIPLY_ADDS[elements],
        is_scaled=elements == "scaled pairs",
    )

    @inline
    def multiply_panel(words: Ref) -> Value:
        arguments = read_block(MicrokernelArguments, dtype, words)
        own_variant = _with_neons_dot(arguments, variant)
        with when(arguments.columns == variant.width):
            _multiply_wide(arguments, own_variant, tile)
        with when(arguments.columns < variant.width):
            _multiply_narrow(arguments, own_variant._replace(unroll=2), tile)
        return constant(0)

    return routine(WORDS, vectorise=False)(multiply_panel)


def _with_neons_dot(arguments: MicrokernelArguments, variant: _Variant) -> _Variant:
    """The variant that takes one instruction for quads on NEON too. Any other is left as it is.

    What that instruction leaves out depends only on B, so it is summed here, once for all rows.
    """
    lanes = variant.lanes
    if variant.multiply_add is not add_quads or not has_signed_dot(lanes):
        return variant
    depth = arguments.depth * arguments.taps if variant.operands == "indirect" else arguments.depth
    b_stride = arguments.b_stride if variant.operands == "strided" else variant.width
    first_sums = stack("int32", variant.width)
    for column in loop(0, arguments.columns, lanes):
        total = Variable(filled(0, "int32", lanes))
        for k in loop(0, depth):
            total.value += lowering_loss((arguments.b + (k * b_stride + column)).load(lanes))
        (first_sums + column).store(total.value)
    return variant._replace(multiply_add=add_lowered_quads, first_sums=first_sums)


def _multiply_wide(arguments: MicrokernelArguments, variant: _Variant, tile: Tile) -> None:
    """Multiply by a whole panel, a tile at a time."""
    lines_per_row = ceil(variant.width * arguments.b.itemsize / CACHE_LINE)
    per_pass = max(1, lines_per_row * variant.unroll // 2)  # Two tiles then fetch a panel like this one.
    tiles = ceil_div(arguments.rows, tile.rows)
    depth = arguments.depth * arguments.taps if variant.operands == "indirect" else arguments.depth
    may_be_strided = variant.operands == "strided"
    is_strided = arguments.ahead_stride != 0 if may_be_strided else constant(False, types.boolean)
    even_share = arguments.ahead_bytes // at_least(tiles * depth, 1) + 1
    bytes_per_k = select(is_strided, arguments.ahead_stride, even_share)
    gap = bytes_per_k * variant.unroll // per_pass if may_be_strided else constant(CACHE_LINE)

    def prefetcher(number: Value) -> _Prefetcher:
        # Of a strided panel, each tile fetches one column of lines. An unaligned row touches one more.
        start = select(is_strided, at_most(number, lines_per_row) * CACHE_LINE, number * bytes_per_k * depth)
        return _Prefetcher(Variable(arguments.ahead + start), bytes_per_k, gap, per_pass)

    # The last two tiles share the shortfall of rows, since a very short tile waits on its own sums.
    shortfall = tiles * tile.rows - arguments.rows
    cut_from_last_but_one = select(tiles > 1, shortfall // 2, 0)
    row = Variable(0)
    for number in loop(0, tiles):
        cut = select(
            number == tiles - 1,
            shortfall - cut_from_last_but_one,
            select(number == tiles - 2, cut_from_last_but_one, 0),
        )
        height = tile.rows - cut
        for rows in range(tile.rows, 0, -1):
            with when(height == rows):
                sums = _sums(arguments, variant, row.value, 0, Tile(rows, tile.vectors), prefetcher(number))
                _finish(arguments, sums, row.value, column=0)
        row.value += height


def fits_tall_tiles(rows: Value, tile: Tile) -> Value:
    """Whether so many rows divide into whole tiles and tiles that are one row short."""
    tiles = ceil_div(rows, tile.rows)
    return tiles * tile.rows - rows <= tiles


def rows_in_registers(
    isa: InstructionSet, tile: Tile, elements: str, arguments: MicrokernelArguments
) -> Iterator[tuple[Value, Value]]:
    """The micro-kernel as a loop inside another routine, which finishes the sums before they reach memory.

    It gives each row's number and its integer sums, as one vector. The operands must be indirect, the panel
    whole, and the rows must fit tall tiles. `c` and the epilogue's arguments are not used.
    """
    lanes = isa.lanes("int32")
    variant = _Variant(
        dtype="int32",
        lanes=lanes,
        unroll=isa.unroll,
        operands="indirect",
        width=tile.vectors * lanes,
        multiply_add=_MULTIPLY_ADDS[elements],
        is_scaled=False,
    )
    variant = _with_neons_dot(arguments, variant)
    tiles = ceil_div(arguments.rows, tile.rows)
    short_tiles = tiles * tile.rows - arguments.rows
    end_of_whole = arguments.rows - short_tiles * (tile.rows - 1)
    prefetcher = _Prefetcher(
        cursor=Variable(arguments.ahead),
        bytes_per_k=arguments.ahead_bytes // (tiles * arguments.depth * arguments.taps) + 1,
        gap=constant(CACHE_LINE),
        per_pass=max(1, variant.width * arguments.b.itemsize * variant.unroll // (4 * CACHE_LINE)),
    )
    for height, start, end in ((tile.rows, 0, end_of_whole), (tile.rows - 1, end_of_whole, arguments.rows)):
        for row in loop(start, end, height):
            sums = _sums(arguments, variant, row, 0, Tile(height, tile.vectors), prefetcher)
            for number, row_sums in enumerate(sums):
                yield row + number, joined([total.value for total in row_sums])


def _multiply_narrow(arguments: MicrokernelArguments, variant: _Variant, tile: Tile) -> None:
    """Multiply by a part of a panel, a vector of columns at a time."""
    paired_rows = Variable(0)
    if tile.rows * tile.vectors > _PAIR.rows * _PAIR.vectors:  # The registers suffice.
        with when(arguments.columns > variant.lanes):
            paired_rows.value = round_down(arguments.rows, _PAIR.rows)
            mask = first_lanes(arguments.columns - variant.lanes, variant.lanes)
            for row in loop(0, paired_rows.value, _PAIR.rows):
                sums = _sums(arguments, variant, row, 0, _PAIR, prefetcher=None)
                _finish(arguments, sums, row, column=0, mask=mask)
    for column in loop(0, arguments.columns, variant.lanes):
        mask = first_lanes(arguments.columns - column, variant.lanes)
        done = select(column < _PAIR.vectors * variant.lanes, paired_rows.value, 0)
        for height in _NARROW_HEIGHTS:
            end = round_down(arguments.rows, height)
            for row in loop(done, end, height):
                sums = _sums(arguments, variant, row, column, Tile(rows=height, vectors=1), prefetcher=None)
                _finish(arguments, sums, row, column, mask)
            done = end


def _rows_from(first: Ref, stride: Value, count: int) -> list[Ref]:
    """Pointers to `count` rows. Each comes from an addition, which LLVM would turn into a multiplication."""
    rows = [opaque(first)]
    for _ in range(count - 1):
        rows.append(opaque(rows[-1] + stride))
    return rows


def _rows_of_a(
    arguments: MicrokernelArguments, variant: _Variant, row: Value, height: int
) -> Iterator[list[Ref]]:
    """Where the tile's rows of A start, for each tap. Operands that are not indirect have just one."""
    if variant.operands != "indirect":
        yield _rows_from(arguments.a + row * arguments.a_stride, arguments.a_stride, height)
        return
    for tap in loop(0, arguments.taps):
        addresses = pointer_at(arguments.a, "int64") + (tap * arguments.a_stride + row)
        yield [
            opaque(pointer_at(addresses[number], variant.dtype) + arguments.a_offset)
            for number in range(height)
        ]


def _sums(
    arguments: MicrokernelArguments,
    variant: _Variant,
    row: Value,
    column: Numeric,
    tile: Tile,
    prefetcher: _Prefetcher | None,
) -> Sums:
    """The inner loop: the sums of the tile whose corner is at this row and column."""
    lanes = variant.lanes
    if variant.first_sums is None:
        first_row = [filled(0, "int32" if variant.is_scaled else variant.dtype, lanes)] * tile.vectors
    else:
        first_row = [
            (variant.first_sums + column + vector * lanes).load(lanes) for vector in range(tile.vectors)
        ]
    sums = [[Variable(first) for first in first_row] for _ in range(tile.rows)]
    b_row = Variable(arguments.b + column)

    def accumulate(a_rows: list[Ref], k: Value) -> None:
        weights = [(b_row.value + vector * lanes).load(lanes) for vector in range(tile.vectors)]
        b_row.value += arguments.b_stride if variant.operands == "strided" else variant.width
        for a_row, row_sums in zip(a_rows, sums):
            x = a_row[k].splat(lanes)
            for weight, total in zip(weights, row_sums):
                total.value = variant.multiply_add(x, weight, total.value)
            keep_order()

    end_of_unrolled = round_down(arguments.depth, variant.unroll)
    for a_rows in _rows_of_a(arguments, variant, row, tile.rows):
        for k in loop(0, end_of_unrolled, variant.unroll):
            if prefetcher:
                prefetcher.advance(variant.unroll)
            for extra in range(variant.unroll):
                accumulate(a_rows, k + extra)
        for k in loop(end_of_unrolled, arguments.depth):
            accumulate(a_rows, k)
    return _scaled(arguments, sums, row, column) if variant.is_scaled else sums


def _scaled(arguments: MicrokernelArguments, sums: Sums, row: Value, column: Numeric) -> Sums:
    """A tile's integer sums as floats. The columns' scales must be readable up to a whole vector."""
    lanes = sums[0][0].value.lanes
    of_columns = [
        (arguments.column_scales + (column + vector * lanes)).load(lanes) for vector in range(len(sums[0]))
    ]
    scaled = []
    for number, row_sums in enumerate(sums):
        of_row = arguments.row_scales[row + number]
        scaled.append(
            [
                Variable(total.value.to("float32") * scale * of_row)
                for total, scale in zip(row_sums, of_columns)
            ]
        )
    return scaled


def _finish(
    arguments: MicrokernelArguments, sums: Sums, row: Value, column: Numeric, mask: Value | None = None
) -> None:
    """Scale a tile's sums, add the bias and the addend, clamp them and store them.

    `mask` is for the last vector of each row.
    """
    totals = [total for row_sums in sums for total in row_sums]
    lanes = totals[0].value.lanes
    is_float = totals[0].value.is_float
    vectors = len(sums[0])

    def with_places(row_starts: list[Ref]) -> Iterator[tuple[Variable[Value], Ref, Value | None]]:
        for start, row_sums in zip(row_starts, sums):
            for vector, total in enumerate(row_sums):
                yield total, start + vector * lanes, mask if vector == vectors - 1 else None

    def rows_in(matrix: Ref, stride: Value = arguments.c_stride) -> list[Ref]:
        return _rows_from(matrix + (row * stride + column), stride, len(sums))

    def add(row_starts: list[Ref]) -> None:
        for total, place, own_mask in with_places(row_starts):
            total.value += place.load(lanes, own_mask)

    def limit(limited: Callable[[Value, Value], Value], bound: Value) -> None:
        for total in totals:
            total.value = limited(total.value, bound)
        keep_order()  # Otherwise LLVM would always clamp, and then select.

    if is_float:
        with when(arguments.alpha != 1):
            for total in totals:
                total.value *= arguments.alpha
    with when(is_given(arguments.bias)):
        add([arguments.bias + column] * len(sums))
    with when(is_given(arguments.addend)):
        has_own_stride = arguments.addend_stride != 0
        add(rows_in(arguments.addend, select(has_own_stride, arguments.addend_stride, arguments.c_stride)))
    if is_float:
        with when(arguments.low != -inf):
            limit(at_least, arguments.low)
        with when(arguments.high != inf):
            limit(at_most, arguments.high)

    # AMD's cores take many cycles over a masked store, so whole vectors have a store of their own.
    if mask is not None:
        with when(arguments.columns - column < vectors * lanes):
            for total, place, own_mask in with_places(rows_in(arguments.c)):
                place.store(total.value, own_mask)
    with when(arguments.columns - column >= vectors * lanes):
        for total, place, _ in with_places(rows_in(arguments.c)):
            place.store(total.value)
