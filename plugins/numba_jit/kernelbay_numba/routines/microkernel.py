"""The micro-kernel, which every product runs on: rows of A times one panel of B. See `arguments.Panel`.

    c[rows, columns] = clamp(alpha · a[rows, depth] · b[depth, columns] + bias + addend, low, high)

`columns` is at most NR. The rows of `b` must be readable up to a whole number of vectors. `bias` is one
row and `addend` is laid out as `c`, which it may be; either may be null. While it multiplies, the kernel
prefetches the `ahead_bytes` at `ahead`, which is where the next panel comes from.

Only "strided" operands use `b_stride` and `ahead_stride`; otherwise the rows of `b` are NR apart.
With "indirect" ones, `a` is a table of addresses, [taps, rows], with `a_stride` between taps. A row of A is
then `depth` elements from each tap, starting `a_offset` in, and `b` has taps × depth rows.

In int32, an element of `a` or `b` is a word of narrow integers that are neighbours along K. There is
no alpha and no clamp.
"""

from collections.abc import Callable, Iterator
from itertools import accumulate
from math import inf
from typing import Any, NamedTuple

from numba import types

from kernelbay.native import CACHE_LINE
from kernelbay_numba.arguments import Panel
from kernelbay_numba.isa import InstructionSet, Tile
from kernelbay_numba.simd.bridge import inline, read_block, routine
from kernelbay_numba.simd.flow import Variable, loop, when
from kernelbay_numba.simd.integers import add_pairs, add_quads, add_small_quads
from kernelbay_numba.simd.memory import Ref, first_lanes, keep_order, opaque, pointer_at, prefetch
from kernelbay_numba.simd.types import WORDS, Vector
from kernelbay_numba.simd.values import Value, at_least, at_most, constant, fma, select

# Columns that do not fill a tile go one vector at a time. Eight sums are enough to keep the FMA units busy.
_NARROW_HEIGHTS = (8, 4, 2, 1)

_MULTIPLY_ADDS = {"floats": fma, "pairs": add_pairs, "quads": add_quads, "small quads": add_small_quads}
Sums = list[list[Variable]]


class Form(NamedTuple):
    """What the code is specialised on."""

    dtype: str
    lanes: int
    unroll: int
    operands: str
    width: int
    multiply_add: Callable[[Value, Value, Value], Value]


class Prefetcher(NamedTuple):
    """Spreads the prefetches evenly over a tile's steps along K, so that memory never sees a burst."""

    cursor: Variable
    step: Value
    gap: Value
    per_loop: int

    def advance(self, steps: int) -> None:
        start = self.cursor.value
        for number in range(self.per_loop):
            prefetch(start + self.gap * number, level=2)
        self.cursor.value = start + self.step * steps


def _rows_from(first: Ref, stride: Any, count: int) -> list[Ref]:
    """By additions, which LLVM would turn into a multiplication each."""
    return list(accumulate(range(count - 1), lambda row, _: opaque(row + stride), initial=opaque(first)))


def _taps(panel: Any, form: Form, row: Value, height: int) -> Iterator[list[Ref]]:
    """Where the tile's rows of A start, for each tap."""
    if form.operands != "indirect":
        yield _rows_from(panel.a + row * panel.a_stride, panel.a_stride, height)
        return
    for tap in loop(0, panel.taps):
        table = pointer_at(panel.a, "int64") + (tap * panel.a_stride + row)
        yield [opaque(pointer_at(table[r], form.dtype) + panel.a_offset) for r in range(height)]


def _sums(panel: Any, form: Form, row: Value, column: Any, shape: Tile, ahead: Prefetcher | None) -> Sums:
    lanes, unroll = form.lanes, form.unroll
    zero = constant(0, Vector(panel.c.kind.element, lanes))
    sums = [[Variable(zero) for _ in range(shape.vectors)] for _ in range(shape.rows)]
    b_row = Variable(panel.b + column)

    def accumulate(a_rows: list[Ref], k: Value) -> None:
        weights = [(b_row.value + v * lanes).load(lanes) for v in range(shape.vectors)]
        b_row.value += panel.b_stride if form.operands == "strided" else form.width
        for a_row, row_sums in zip(a_rows, sums):
            x = a_row[k].splat(lanes)
            for weight, total in zip(weights, row_sums):
                total.value = form.multiply_add(x, weight, total.value)
            keep_order()

    unrolled = panel.depth - panel.depth % unroll
    for a_rows in _taps(panel, form, row, shape.rows):
        for k in loop(0, unrolled, unroll):
            if ahead:
                ahead.advance(unroll)
            for extra in range(unroll):
                accumulate(a_rows, k + extra)
        for k in loop(unrolled, panel.depth):
            accumulate(a_rows, k)
    return sums


def _finish(panel: Any, sums: Sums, row: Value, column: Any, mask: Value | None = None) -> None:
    totals = [total for row_sums in sums for total in row_sums]
    lanes = totals[0].value.lanes

    def places(base: Ref, stride: Any) -> Iterator[tuple[Variable, Ref]]:
        rows = (
            [base + column] * len(sums)
            if stride is None
            else _rows_from(base + (row * stride + column), stride, len(sums))
        )
        for start, row_sums in zip(rows, sums):
            yield from ((total, start + v * lanes) for v, total in enumerate(row_sums))

    is_float = totals[0].value.is_float
    if is_float:
        with when(panel.alpha != 1):
            for total in totals:
                total.value *= panel.alpha
    for term, stride in ((panel.bias, None), (panel.addend, panel.c_stride)):
        with when(term.address != 0):
            for total, place in places(term, stride):
                total.value += place.load(lanes, mask)
    for bound, idle, clamp in ((panel.low, -inf, at_least), (panel.high, inf, at_most)) * is_float:
        with when(bound != idle):
            for total in totals:
                total.value = clamp(total.value, bound)
            keep_order()  # or LLVM would clamp always, and then select
    if mask is not None:  # AMD's cores take many cycles over a masked store
        with when(panel.columns - column < lanes):
            for total, place in places(panel.c, panel.c_stride):
                place.store(total.value, mask)
    with when(panel.columns - column >= lanes):
        for total, place in places(panel.c, panel.c_stride):
            place.store(total.value)


def _multiply_wide(panel: Any, form: Form, tile: Tile) -> None:
    row_bytes = tile.vectors * form.lanes * panel.b.itemsize
    lines = -(-row_bytes // CACHE_LINE)
    per_loop = max(1, lines * form.unroll // 2)  # enough for two tiles to fetch a panel like this one
    tiles = (panel.rows + (tile.rows - 1)) // tile.rows
    steps = panel.depth * panel.taps if form.operands == "indirect" else panel.depth
    strided = panel.ahead_stride != 0 if form.operands == "strided" else constant(False, types.boolean)
    step = select(strided, panel.ahead_stride, panel.ahead_bytes // at_least(tiles * steps, 1) + 1)
    gap = step * form.unroll // per_loop if form.operands == "strided" else constant(CACHE_LINE)

    def prefetcher(number: Value) -> Prefetcher:
        # Of a strided panel, each tile fetches one column of lines. An unaligned row touches one more.
        start = select(strided, at_most(number, lines) * CACHE_LINE, number * step * steps)
        return Prefetcher(Variable(panel.ahead + start), step, gap, per_loop)

    # The last rows are shared out between two tiles, since a very short one waits on its own sums.
    short = tiles * tile.rows - panel.rows
    first_cut = select(tiles > 1, short // 2, 0)
    row = Variable(0)
    for number in loop(0, tiles):
        height = tile.rows - select(
            number == tiles - 1, short - first_cut, select(number == tiles - 2, first_cut, 0)
        )
        for rows in range(tile.rows, 0, -1):
            with when(height == rows):
                sums = _sums(panel, form, row.value, 0, Tile(rows, tile.vectors), prefetcher(number))
                _finish(panel, sums, row.value, 0)
        row.value += height


def _multiply_narrow(panel: Any, form: Form) -> None:
    for column in loop(0, panel.columns, form.lanes):
        mask = first_lanes(panel.columns - column, form.lanes)
        done: Any = 0
        for height in _NARROW_HEIGHTS:
            end = panel.rows - panel.rows % height
            for row in loop(done, end, height):
                _finish(panel, _sums(panel, form, row, column, Tile(height, 1), None), row, column, mask)
            done = end


def multiply(
    isa: InstructionSet, dtype: str, tile: Tile, operands: str = "packed", words: str = "floats"
) -> Any:
    form = Form(
        dtype, isa.lanes(dtype), isa.unroll, operands, tile.vectors * isa.lanes(dtype), _MULTIPLY_ADDS[words]
    )

    @inline
    def multiply_panel(arguments: Ref) -> Value:
        panel = read_block(Panel, dtype, arguments)
        with when(panel.columns == tile.vectors * form.lanes):
            _multiply_wide(panel, form, tile)
        with when(panel.columns < tile.vectors * form.lanes):
            _multiply_narrow(panel, form._replace(unroll=2))
        return constant(0)

    return routine(WORDS)(lambda arguments: multiply_panel(arguments))
