"""Attention in one pass over the keys, so that the scores never reach global memory.

A block of side × side threads takes `side` queries, and `side` · COLUMNS_PER_THREAD columns of the result.
For each `side` keys it makes a tile of scores, one score to a thread. It keeps the greatest score of each
query so far, and rescales that query's sums whenever the greatest score rises.
"""

from functools import cache

from kernelbay_cuda.launch import Routine, View
from kernelbay_cuda.routines.language import (
    INFINITY,
    ZERO,
    Elements,
    Number,
    ceil_div,
    cuda,
    divide,
    float32,
    inline,
    load,
    row_start,
    scalar,
    store,
)

COLUMNS_PER_THREAD = 4


@inline
def _unless_nan(x: Number) -> Number:
    return x if x == x else ZERO


@cache
def attention(side: int, *, masked: bool, zero_nan: bool) -> Routine:
    """Make the routine. With `zero_nan`, a query whose weights are not numbers gives zeros."""
    slab_width = side * COLUMNS_PER_THREAD
    # The extra column puts the elements of each column in different banks of shared memory.
    slab_shape = (side, slab_width + 1)
    tile_shape = (side, side + 1)

    @inline
    def stage(
        slab_row: Elements, source: View, batch: int, row: int, rows: int, left: int, columns: int, x: int
    ) -> None:
        """Copy thread x's part of a row of `source` into shared memory, with zeros beyond the edges."""
        start = row_start(source, batch, row)
        for turn in range(COLUMNS_PER_THREAD):
            column = left + turn * side + x
            inside = row < rows and column < columns
            slab_row[turn * side + x] = load(source, start, column) if inside else ZERO

    def attend(
        q: View,
        k: View,
        v: View,
        mask: View,
        out: View,
        scale: float,
        queries: int,
        keys: int,
        head_size: int,
        value_size: int,
    ) -> None:
        q_slab = cuda.shared.array(slab_shape, float32)
        k_slab = cuda.shared.array(slab_shape, float32)
        v_slab = cuda.shared.array(slab_shape, float32)
        scores = cuda.shared.array(tile_shape, float32)
        weights = cuda.shared.array(tile_shape, float32)
        sums = cuda.local.array(COLUMNS_PER_THREAD, float32)

        y, x = divide(cuda.threadIdx.x, side)
        rest, tile_column = divide(cuda.blockIdx.x, ceil_div(value_size, slab_width))
        batch, tile_row = divide(rest, ceil_div(queries, side))
        query = tile_row * side + y
        left = tile_column * slab_width

        greatest = -INFINITY
        total_weight = ZERO
        for turn in range(COLUMNS_PER_THREAD):
            sums[turn] = ZERO

        for first_key in range(0, keys, side):
            # Thread (y, x) scores query y against key x.
            score = ZERO
            for first_term in range(0, head_size, slab_width):
                stage(q_slab[y], q, batch, query, queries, first_term, head_size, x)
                stage(k_slab[y], k, batch, first_key + y, keys, first_term, head_size, x)
                cuda.syncthreads()
                for term in range(slab_width):
                    score += q_slab[y, term] * k_slab[x, term]
                cuda.syncthreads()
            score *= scale
            if first_key + x >= keys:
                score = -INFINITY
            elif masked and query < queries:
                score += load(mask, row_start(mask, batch, query), first_key + x)
            scores[y, x] = score
            cuda.syncthreads()

            # The scores become weights, relative to the query's greatest score so far.
            previous_greatest = greatest
            for key in range(side):
                if scores[y, key] > greatest:
                    greatest = scores[y, key]
            # While all of a query's keys are masked, subtracting its greatest score would give NaN.
            shift = greatest if greatest > -INFINITY else ZERO
            weights[y, x] = scalar.exp(score - shift)
            stage(v_slab[y], v, batch, first_key + y, keys, left, value_size, x)
            cuda.syncthreads()

            # The weighted values join the sums. A NaN is kept in the total weight alone, where `zero_nan`
            # can still undo it.
            rescale = scalar.exp(previous_greatest - shift)
            total_weight *= rescale
            for turn in range(COLUMNS_PER_THREAD):
                sums[turn] *= _unless_nan(rescale)
            for key in range(side):
                weight = weights[y, key]
                total_weight += weight
                for turn in range(COLUMNS_PER_THREAD):
                    sums[turn] += _unless_nan(weight) * v_slab[key, turn * side + x]

        has_weight = total_weight > ZERO
        gives_zeros = not has_weight and (zero_nan or keys == 0)
        for turn in range(COLUMNS_PER_THREAD):
            column = left + turn * side + x
            if query < queries and column < value_size:
                # Multiplying by zero keeps a NaN that came from v, as weights of zero would.
                value = sums[turn] * ZERO if gives_zeros else sums[turn] / total_weight
                store(out, row_start(out, batch, query), column, value)

    return attend
