"""Attention in one pass over the keys: the scores never reach global memory.

A block of side × side threads takes `side` queries and `side` · EACH columns of the result. For each
`side` keys it makes a tile of scores, and rescales its sums whenever a row's greatest score rises.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from kernelbay_cuda.launch import View
from kernelbay_cuda.routines.language import (
    INFINITY,
    ZERO,
    cuda,
    divide,
    float32,
    inline,
    load,
    offset,
    row_start,
    scalar,
)

EACH = 4


@cache
def attention(side: int, masked: bool, zero_nan: bool) -> Callable[..., None]:
    wide = side * EACH
    slab, square = (side, wide + 1), (side, side + 1)  # padded, so that a column lies in different banks

    @inline
    def stage(
        target: Any, source: View, batch: int, row: int, rows: int, left: int, columns: int, x: int
    ) -> None:
        """This thread's part of one row of a slab, with zeros beyond the edges."""
        start = row_start(source, batch, row)
        for turn in range(EACH):
            column = left + turn * side + x
            target[turn * side + x] = load(source, start, column) if row < rows and column < columns else ZERO

    def attend(
        q: View, k: View, v: View, mask: View, out: View, scale: float, sizes: tuple[int, int, int, int]
    ) -> None:
        q_slab = cuda.shared.array(slab, float32)
        k_slab = cuda.shared.array(slab, float32)
        v_slab = cuda.shared.array(slab, float32)
        scores = cuda.shared.array(square, float32)
        weights = cuda.shared.array(square, float32)
        sums = cuda.local.array(EACH, float32)
        queries, keys, depth, width = sizes
        y, x = divide(cuda.threadIdx.x, side)
        rest, across = divide(cuda.blockIdx.x, (width + wide - 1) // wide)
        batch, down = divide(rest, (queries + side - 1) // side)
        query, left = down * side + y, across * wide

        top, total = -INFINITY, ZERO
        for turn in range(EACH):
            sums[turn] = ZERO
        for first in range(0, keys, side):
            score = ZERO
            for start in range(0, depth, wide):
                stage(q_slab[y], q, batch, query, queries, start, depth, x)
                stage(k_slab[y], k, batch, first + y, keys, start, depth, x)
                cuda.syncthreads()
                for inner in range(wide):
                    score += q_slab[y, inner] * k_slab[x, inner]
                cuda.syncthreads()
            score *= scale
            if first + x >= keys:
                score = -INFINITY
            elif masked and query < queries:
                score += load(mask, row_start(mask, batch, query), first + x)
            scores[y, x] = score
            cuda.syncthreads()

            before = top
            for key in range(side):
                top = scores[y, key] if scores[y, key] > top else top
            shift = top if top > -INFINITY else ZERO  # a row that is all masked so far has no weight yet
            weights[y, x] = scalar.exp(score - shift)
            stage(v_slab[y], v, batch, first + y, keys, left, width, x)
            cuda.syncthreads()

            fade = scalar.exp(before - shift)
            total *= fade
            for turn in range(EACH):
                sums[turn] *= fade if fade == fade else ZERO
            for key in range(side):
                weight = weights[y, key]
                total += weight
                for turn in range(EACH):  # a NaN stays in the total alone, where `zero_nan` can undo it
                    sums[turn] += (weight if weight == weight else ZERO) * v_slab[key, turn * side + x]

        vanishes = not total > ZERO and (zero_nan or keys == 0)
        for turn in range(EACH):
            column = left + turn * side + x
            if query < queries and column < width:
                value = sums[turn] * ZERO if vanishes else sums[turn] / total
                out.data[row_start(out, batch, query) + offset(out.columns, column)] = value

    return attend
