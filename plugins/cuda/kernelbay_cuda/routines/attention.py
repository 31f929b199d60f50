"""Attention in one pass over the keys, so that the scores never reach global memory.

A block of side × side threads takes a square tile of the result, and each thread keeps each × each of its
sums. For every tile of keys, the block makes a tile of scores in the same way. It keeps the greatest score
of each query so far, and rescales that query's sums whenever the greatest score rises.

The rows of each view are a single axis, and so are its columns.
"""

from functools import cache

from kernelbay_cuda.launch import Function, View
from kernelbay_cuda.routines.language import (
    INFINITY,
    WIDE_LOAD_BYTES,
    ZERO,
    Number,
    ceil_div,
    cuda,
    divide,
    float32,
    inline,
    offset,
    scalar,
)


@inline
def _unless_nan(x: Number) -> Number:
    return x if x == x else ZERO


@inline
def _element(matrices: View, start: int, row: int, rows: int, column: int, columns: int) -> Number:
    """Return an element of the matrix that begins at `start`, or zero beyond its edges."""
    place = start + row * matrices.rows.outer_stride + column * matrices.columns.outer_stride
    return float32(matrices.data[place]) if (row < rows) & (column < columns) else ZERO


@cache
def attention(*, side: int, each: int, masked: bool, zero_nan: bool) -> Function:
    """Make the routine. With `zero_nan`, a query whose weights are not numbers gives zeros."""
    tile_side = side * each
    threads = side * side
    # The queries' terms and the keys' each fill half of one slab, and then the values fill all of it.
    depth = tile_side // 2
    terms_per_thread = tile_side * depth // threads
    values_per_thread = each * each
    # The padding means that storing down a column meets few bank conflicts.
    slab_shape = (tile_side, tile_side + each)
    partials_shape = (tile_side, side + 1)
    sums_shape = (each, each)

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
        slab = cuda.shared.array(slab_shape, float32, alignment=WIDE_LOAD_BYTES)
        weights = cuda.shared.array(slab_shape, float32, alignment=WIDE_LOAD_BYTES)
        partials = cuda.shared.array(partials_shape, float32)
        next_q = cuda.local.array(terms_per_thread, float32)
        next_k = cuda.local.array(terms_per_thread, float32)
        next_v = cuda.local.array(values_per_thread, float32)
        masks = cuda.local.array(sums_shape, float32)
        scores = cuda.local.array(sums_shape, float32)
        sums = cuda.local.array(sums_shape, float32)
        greatest = cuda.local.array(each, float32)
        total_weight = cuda.local.array(each, float32)

        thread = cuda.threadIdx.x
        y, x = divide(thread, side)
        rest, tile_column = divide(cuda.blockIdx.x, ceil_div(value_size, tile_side))
        batch, tile_row = divide(rest, ceil_div(queries, tile_side))
        top = tile_row * tile_side
        left = tile_column * tile_side
        q_start = offset(q.batch, batch)
        k_start = offset(k.batch, batch)
        v_start = offset(v.batch, batch)
        mask_start = offset(mask.batch, batch)

        for i in range(each):
            greatest[i] = -INFINITY
            total_weight[i] = ZERO
            for j in range(each):
                sums[i, j] = ZERO

        for first_key in range(0, keys, tile_side):
            # The mask and the values are fetched while the scores are computed.
            for i in range(each):
                for j in range(each):
                    scores[i, j] = ZERO
                    if masked:
                        query, key = top + y * each + i, first_key + x * each + j
                        masks[i, j] = _element(mask, mask_start, query, queries, key, keys)
            for turn in range(values_per_thread):
                row, column = divide(turn * threads + thread, tile_side)
                next_v[turn] = _element(v, v_start, first_key + row, keys, left + column, value_size)

            for first_term in range(0, head_size, depth):
                for turn in range(terms_per_thread):
                    row, term = divide(turn * threads + thread, depth)
                    next_q[turn] = _element(q, q_start, top + row, queries, first_term + term, head_size)
                    next_k[turn] = _element(k, k_start, first_key + row, keys, first_term + term, head_size)
                for turn in range(terms_per_thread):
                    row, term = divide(turn * threads + thread, depth)
                    slab[term, row] = next_q[turn]
                    slab[depth + term, row] = next_k[turn]
                cuda.syncthreads()
                for term in range(depth):
                    for i in range(each):
                        for j in range(each):
                            scores[i, j] += slab[term, y * each + i] * slab[depth + term, x * each + j]
                cuda.syncthreads()

            for turn in range(values_per_thread):
                row, column = divide(turn * threads + thread, tile_side)
                slab[row, column] = next_v[turn]
            for i in range(each):
                own_greatest = greatest[i]
                for j in range(each):
                    score = scores[i, j] * scale
                    if masked:
                        score += masks[i, j]
                    if first_key + x * each + j >= keys:
                        score = -INFINITY
                    scores[i, j] = score
                    if score > own_greatest:
                        own_greatest = score
                partials[y * each + i, x] = own_greatest
            cuda.syncthreads()

            # The scores become weights, relative to the query's greatest score so far. A NaN is kept in the
            # total weight alone, where `zero_nan` can still undo it.
            for i in range(each):
                previous_greatest = greatest[i]
                for other in range(side):
                    greatest[i] = max(greatest[i], partials[y * each + i, other])
                # While all of a query's keys are masked, subtracting its greatest score would give NaN.
                shift = greatest[i] if greatest[i] > -INFINITY else ZERO
                rescale = scalar.exp(previous_greatest - shift)
                total_weight[i] *= rescale
                for j in range(each):
                    sums[i, j] *= _unless_nan(rescale)
                    weight = scalar.exp(scores[i, j] - shift)
                    total_weight[i] += weight
                    weights[y * each + i, x * each + j] = _unless_nan(weight)
            cuda.syncthreads()

            for key in range(tile_side):
                for i in range(each):
                    for j in range(each):
                        sums[i, j] += weights[y * each + i, key] * slab[key, x * each + j]
            cuda.syncthreads()

        # Each thread has the weight of its own keys only.
        for i in range(each):
            partials[y * each + i, x] = total_weight[i]
        cuda.syncthreads()
        for i in range(each):
            query = top + y * each + i
            total = ZERO
            for other in range(side):
                total += partials[y * each + i, other]
            gives_zeros = not total > ZERO and (zero_nan or keys == 0)
            out_start = offset(out.batch, batch) + query * out.rows.outer_stride
            for j in range(each):
                column = left + x * each + j
                if query < queries and column < value_size:
                    # Multiplying by zero keeps a NaN that came from v, as weights of zero would.
                    value = sums[i, j] * ZERO if gives_zeros else sums[i, j] / total
                    out.data[out_start + column * out.columns.outer_stride] = value

    return attend
