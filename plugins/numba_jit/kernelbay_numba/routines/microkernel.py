"""The micro-kernel, which every product runs on: rows of A times one panel of B.

    c[rows, columns] = alpha · a[rows, depth] · b[depth, columns] + bias + addend

`columns` is at most NR. The rows of `b` must be readable up to a whole number of vectors. `bias` is one
row and `addend` is laid out as `c`, which it may be; either may be null. While it multiplies, the kernel
prefetches the `ahead_bytes` at `ahead`, which is where the next panel comes from.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from numba import types

from kernelbay.native import CACHE_LINE
from kernelbay_numba.isa import InstructionSet, Tile
from kernelbay_numba.simd.bridge import inline, routine
from kernelbay_numba.simd.flow import Variable, loop, when
from kernelbay_numba.simd.memory import Ref, first_lanes, keep_order, opaque, prefetch
from kernelbay_numba.simd.types import Vector, pointer, scalar
from kernelbay_numba.simd.values import Value, at_most, constant, fma, select

# Columns that do not fill a tile go one vector at a time. Eight sums are enough to keep the FMA units busy.
_NARROW_HEIGHTS = (8, 4, 2, 1)


class Panel(NamedTuple):
    a: Ref
    a_stride: Value
    b: Ref
    b_stride: Value
    c: Ref
    c_stride: Value
    rows: Value
    columns: Value
    depth: Value
    alpha: Value
    bias: Ref
    addend: Ref
    ahead: Value
    ahead_bytes: Value
    ahead_stride: Value
    """0 if the bytes ahead are contiguous; otherwise they are a panel whose rows lie this far apart."""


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


def _multiply_tile(
    panel: Panel,
    row: Value,
    column: Any,
    shape: Tile,
    lanes: int,
    unroll: int,
    ahead: Prefetcher | None,
    mask: Any,
) -> None:
    zero = constant(0, Vector(panel.c.kind.element, lanes))
    sums = [[Variable(zero) for _ in range(shape.vectors)] for _ in range(shape.rows)]
    a_rows = [opaque(panel.a + (row + r) * panel.a_stride) for r in range(shape.rows)]
    b_row = Variable(panel.b + column)

    def accumulate(k: Value) -> None:
        weights = [(b_row.value + v * lanes).load(lanes) for v in range(shape.vectors)]
        b_row.value += panel.b_stride
        for a_row, row_sums in zip(a_rows, sums):
            x = a_row[k].splat(lanes)
            for weight, total in zip(weights, row_sums):
                total.value = fma(x, weight, total.value)
            keep_order()

    def places(base: Ref, stride: Any) -> Iterator[tuple[Variable, Ref]]:
        for r, row_sums in enumerate(sums):
            start = base + ((row + r) * stride + column)
            yield from ((total, start + v * lanes) for v, total in enumerate(row_sums))

    unrolled = panel.depth - panel.depth % unroll
    for k in loop(0, unrolled, unroll):
        if ahead:
            ahead.advance(unroll)
        for extra in range(unroll):
            accumulate(k + extra)
    if unroll > 1:
        for k in loop(unrolled, panel.depth):
            accumulate(k)

    with when(panel.alpha != 1):
        for total in (total for row_sums in sums for total in row_sums):
            total.value *= panel.alpha
    for term, stride in ((panel.bias, 0), (panel.addend, panel.c_stride)):
        with when(term.address != 0):
            for total, place in places(term, stride):
                total.value += place.load(lanes, mask)
    for total, place in places(panel.c, panel.c_stride):
        place.store(total.value, mask)


def _multiply_wide(panel: Panel, tile: Tile, lanes: int, unroll: int) -> None:
    row_bytes = tile.vectors * lanes * panel.b.itemsize
    lines = -(-row_bytes // CACHE_LINE)
    per_loop = max(1, lines * unroll // 2)  # enough for two tiles to fetch a panel like this one
    tiles = (panel.rows + (tile.rows - 1)) // tile.rows
    strided = panel.ahead_stride != 0
    step = select(strided, panel.ahead_stride, panel.ahead_bytes // (tiles * panel.depth) + 1)
    gap = step * unroll // per_loop

    def prefetcher(number: Value) -> Prefetcher:
        # Of a strided panel, each tile fetches one column of lines. An unaligned row touches one more.
        start = select(strided, at_most(number, lines) * CACHE_LINE, number * step * panel.depth)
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
                shape = Tile(rows, tile.vectors)
                _multiply_tile(panel, row.value, 0, shape, lanes, unroll, prefetcher(number), None)
        row.value += height


def _multiply_narrow(panel: Panel, lanes: int) -> None:
    for column in loop(0, panel.columns, lanes):
        mask = first_lanes(panel.columns - column, lanes)
        done: Any = 0
        for height in _NARROW_HEIGHTS:
            end = panel.rows - panel.rows % height
            for row in loop(done, end, height):
                _multiply_tile(panel, row, column, Tile(height, 1), lanes, 2, None, mask)
            done = end


def multiply(isa: InstructionSet, dtype: str, tile: Tile) -> Any:
    lanes, data, word = isa.lanes(dtype), pointer(dtype), types.int64

    @inline
    def multiply_panel(*arguments: Any) -> None:
        panel = Panel(*arguments)
        with when(panel.columns == tile.vectors * lanes):
            _multiply_wide(panel, tile, lanes, isa.unroll)
        with when(panel.columns < tile.vectors * lanes):
            _multiply_narrow(panel, lanes)

    @routine(
        data, word, data, word, data, word, word, word, word, scalar(dtype), data, data, word, word, word
    )
    def entry(
        a: Any, a_stride: int, b: Any, b_stride: int, c: Any, c_stride: int,
        rows: int, columns: int, depth: int, alpha: float, bias: Any, addend: Any,
        ahead: int, ahead_bytes: int, ahead_stride: int,
    ) -> int:  # fmt: skip
        multiply_panel(
            a, a_stride, b, b_stride, c, c_stride, rows, columns, depth, alpha, bias, addend,
            ahead, ahead_bytes, ahead_stride,
        )  # fmt: skip
        return 0

    return entry
