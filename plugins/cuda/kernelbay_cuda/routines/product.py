"""The matrix product, tiled in shared memory and in registers. Convolution is one whose b is never built.

A block of side × side threads makes a square tile of c, and each thread keeps each × each sums. Slabs of
a and b, `depth` deep, pass through shared memory; the next pair is fetched while this one is multiplied.
"""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np

from kernelbay.ops import Shape
from kernelbay_cuda.launch import Epilogue, Image, View
from kernelbay_cuda.routines.epilogue import finisher
from kernelbay_cuda.routines.language import (
    ZERO,
    Number,
    cuda,
    divide,
    float32,
    inline,
    load,
    offset,
    row_start,
)
from kernelbay_cuda.routines.windows import place_window, tap_finder


def _matrix_reader() -> tuple[Any, Any]:
    """Both a and b come with the summed axis as their columns."""
    return (
        inline(lambda corner, matrices, batch, line, k: row_start(matrices, batch, line)),
        inline(lambda corner, matrices, start, inner, k: load(matrices, start, inner) if inner < k else ZERO),
    )


def _window_reader(kernel: Shape) -> tuple[Any, Any]:
    """A line of b is the window at one pixel, through the channels of a group."""
    find, taps = tap_finder(kernel), prod(kernel)

    @inline
    def element(corner: Any, x: Image, start: int, inner: int, k: int) -> Number:
        source, inside, _ = find(corner, x, inner)
        return float32(x.data[start + source]) if inside & (inner < k) else ZERO

    return inline(
        lambda corner, x, group, pixel, k: place_window(corner, x, group * k // taps, pixel)
    ), element


def _slab_share(along_depth: bool, tile: int, threads: int, turns: int) -> Any:
    """A thread fetches `turns` terms of one line. Its neighbours take what lies beside them in memory."""

    @inline
    def share(thread: int) -> tuple[int, int]:
        """The line, and its first term."""
        if along_depth:
            line, part = divide(thread, threads // tile)
        else:
            part, line = divide(thread, tile)
        return line, part * turns

    return share


@cache
def tiled(
    sizes: tuple[int, int, int],
    along_depth: tuple[bool, bool],
    window: Shape | None,
    terms: tuple[bool, bool],
    activation: str | None,
) -> Callable[..., None]:
    side, each, depth = sizes
    tile, threads, finish = side * each, side * side, finisher(terms, activation)
    turns, square = tile * depth // threads, (each, each)
    (locate_a, read_a), (locate_b, read_b) = (
        _matrix_reader(),
        _window_reader(window) if window else _matrix_reader(),
    )
    share_a, share_b = (_slab_share(along, tile, threads, turns) for along in along_depth)
    rank = len(window or (1,))
    run = min(each, 4)  # a thread's lines come in runs that one wide load of shared memory serves
    slab = (depth, tile + run)  # padded, so that storing down a column meets few bank conflicts

    @inline
    def line_of(position: int, number: int) -> int:
        return (number // run * side + position) * run + number % run

    def product(a: View, b: Any, c: View, epilogue: Epilogue, m: int, n: int, k: int) -> None:
        a_slab = cuda.shared.array(slab, float32)
        b_slab = cuda.shared.array(slab, float32)
        next_a, next_b = cuda.local.array(turns, float32), cuda.local.array(turns, float32)
        sums = cuda.local.array(square, float32)
        corner, thread = cuda.local.array(rank, np.int64), cuda.threadIdx.x
        y, x = divide(thread, side)
        # The grid has one axis, because the other two end at 65,535 blocks.
        rest, across = divide(cuda.blockIdx.x, (n + tile - 1) // tile)
        batch, down = divide(rest, (m + tile - 1) // tile)
        top, left = down * tile, across * tile
        a_line, a_term = share_a(thread)
        b_line, b_term = share_b(thread)
        # Beyond an edge, a thread reads the tile's first line again, for sums that are never stored.
        a_start = locate_a(corner, a, batch, top + a_line if top + a_line < m else top, k)
        b_start = locate_b(corner, b, batch, left + b_line if left + b_line < n else left, k)

        for i in range(each):
            for j in range(each):
                sums[i, j] = ZERO
        for turn in range(turns):
            next_a[turn] = read_a(corner, a, a_start, a_term + turn, k)
            next_b[turn] = read_b(corner, b, b_start, b_term + turn, k)
        done = 0
        while done < k:
            for turn in range(turns):
                a_slab[a_term + turn, a_line] = next_a[turn]
                b_slab[b_term + turn, b_line] = next_b[turn]
            cuda.syncthreads()
            done += depth
            for turn in range(turns):
                next_a[turn] = read_a(corner, a, a_start, done + a_term + turn, k)
                next_b[turn] = read_b(corner, b, b_start, done + b_term + turn, k)
            for inner in range(depth):
                for i in range(each):
                    for j in range(each):
                        sums[i, j] += a_slab[inner, line_of(y, i)] * b_slab[inner, line_of(x, j)]
            cuda.syncthreads()

        for i in range(each):
            for j in range(each):
                row, column = top + line_of(y, i), left + line_of(x, j)
                if row < m and column < n:
                    value = finish(sums[i, j], epilogue, batch, row, column)
                    c.data[row_start(c, batch, row) + offset(c.columns, column)] = value

    return product
