"""The matrix product c = a · bᵀ, tiled in shared memory and in registers.

A block of side × side threads makes a square tile of c, and each thread keeps each × each of its sums. The
tile needs some rows of a and some rows of b. They pass through shared memory in slabs of `depth` terms, and
the next pair of slabs is fetched while this pair is multiplied.

A convolution is a product whose b is never built: each row of it is read from a window on the image.
"""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay.ops import Shape
from kernelbay_cuda.launch import EpilogueArguments, EpilogueKind, Function, Image, View
from kernelbay_cuda.routines.epilogue import epilogue_function
from kernelbay_cuda.routines.language import (
    WIDE_LOAD_BYTES,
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
    store,
)
from kernelbay_cuda.routines.windows import place_window, tap_finder


class _Reader(NamedTuple):
    """The two functions through which the product reads one kind of operand.

    Both take `corner` first, where a reader of windows notes the position of its window.
    """

    locate: Callable[..., int]
    """`locate(corner, operand, batch, row, k)` returns the offset at which a row starts."""
    read: Callable[..., Number]
    """`read(corner, operand, start, term, k)` returns a term of that row, or zero beyond its k terms."""


def _matrix_reader() -> _Reader:
    @inline
    def locate(corner: Elements, matrices: View, batch: int, row: int, k: int) -> int:
        return row_start(matrices, batch, row)

    @inline
    def read(corner: Elements, matrices: View, start: int, term: int, k: int) -> Number:
        return load(matrices, start, term) if term < k else ZERO

    return _Reader(locate=locate, read=read)


def _window_reader(window_shape: Shape) -> _Reader:
    """Make a reader for which a row is the window at one pixel, through all the channels of a group."""
    find_tap = tap_finder(window_shape)
    taps = prod(window_shape)

    @inline
    def locate(corner: Elements, x: Image, group: int, pixel: int, k: int) -> int:
        first_channel = group * k // taps
        return place_window(corner, x, first_channel, pixel)

    @inline
    def read(corner: Elements, x: Image, start: int, term: int, k: int) -> Number:
        tap_offset, in_image, _ = find_tap(corner, x, term)
        return float32(x.data[start + tap_offset]) if in_image & (term < k) else ZERO

    return _Reader(locate=locate, read=read)


def _slab_share(tile_side: int, threads: int, terms_per_thread: int) -> Callable[[int, int], tuple[int, int]]:
    """Make the function that gives each thread its share of a slab: a row, and the first of its terms.

    Neighbouring threads get shares that lie side by side in memory.
    """

    @inline
    def share(thread: int, contiguous_in_k: int) -> tuple[int, int]:
        if contiguous_in_k:
            row, part = divide(thread, threads // tile_side)
        else:
            part, row = divide(thread, tile_side)
        return row, part * terms_per_thread

    return share


@cache
def tiled(
    *,
    side: int,
    each: int,
    depth: int,
    window_shape: Shape | None,
    epilogue_kind: EpilogueKind,
) -> Function:
    """Make the routine. b is an image if there is a `window_shape`, and a batch of matrices otherwise."""
    tile_side = side * each
    threads = side * side
    terms_per_thread = tile_side * depth // threads
    finish = epilogue_function(epilogue_kind)
    locate_a, read_a = _matrix_reader()
    locate_b, read_b = _window_reader(window_shape) if window_shape else _matrix_reader()
    share_of_slab = _slab_share(tile_side, threads, terms_per_thread)
    spatial_rank = len(window_shape) if window_shape else 1  # An array cannot be empty.

    # A thread's rows and columns come in runs of up to four, which one wide load of shared memory serves.
    run = min(each, 4)
    # The padding means that storing down a column of the slab meets few bank conflicts.
    slab_shape = (depth, tile_side + run)
    sums_shape = (each, each)
    # The epilogue's loops are too long to be unrolled, and indexing the sums by their counters moves the sums
    # from registers to memory. So each sum is shifted to the first place in its turn. For the largest tile
    # that takes so many more registers that only one block would fit on a multiprocessor.
    shifts_sums = each <= 4

    @inline
    def in_tile(thread_coordinate: int, number: int) -> int:
        """Return where in the tile a thread's `number`th row or column lies."""
        return (number // run * side + thread_coordinate) * run + number % run

    def product(
        a: View,
        b: View | Image,
        c: View,
        epilogue: EpilogueArguments,
        m: int,
        n: int,
        k: int,
        a_contiguous_in_k: int,
        b_contiguous_in_k: int,
    ) -> None:
        a_slab = cuda.shared.array(slab_shape, float32, alignment=WIDE_LOAD_BYTES)
        b_slab = cuda.shared.array(slab_shape, float32, alignment=WIDE_LOAD_BYTES)
        next_a = cuda.local.array(terms_per_thread, float32)
        next_b = cuda.local.array(terms_per_thread, float32)
        sums = cuda.local.array(sums_shape, float32)
        corner = cuda.local.array(spatial_rank, np.int64)

        thread = cuda.threadIdx.x
        y, x = divide(thread, side)
        # The grid has one axis, because the other two end at 65,535 blocks.
        rest, tile_column = divide(cuda.blockIdx.x, ceil_div(n, tile_side))
        batch, tile_row = divide(rest, ceil_div(m, tile_side))
        top = tile_row * tile_side
        left = tile_column * tile_side

        a_row, a_term = share_of_slab(thread, a_contiguous_in_k)
        b_row, b_term = share_of_slab(thread, b_contiguous_in_k)
        # Beyond an edge, a thread reads the tile's first row again, for sums that are never stored.
        a_start = locate_a(corner, a, batch, top + a_row if top + a_row < m else top, k)
        b_start = locate_b(corner, b, batch, left + b_row if left + b_row < n else left, k)

        for i in range(each):
            for j in range(each):
                sums[i, j] = ZERO
        for turn in range(terms_per_thread):
            next_a[turn] = read_a(corner, a, a_start, a_term + turn, k)
            next_b[turn] = read_b(corner, b, b_start, b_term + turn, k)

        staged_terms = 0
        while staged_terms < k:
            for turn in range(terms_per_thread):
                a_slab[a_term + turn, a_row] = next_a[turn]
                b_slab[b_term + turn, b_row] = next_b[turn]
            cuda.syncthreads()
            staged_terms += depth
            for turn in range(terms_per_thread):
                next_a[turn] = read_a(corner, a, a_start, staged_terms + a_term + turn, k)
                next_b[turn] = read_b(corner, b, b_start, staged_terms + b_term + turn, k)
            for term in range(depth):
                for i in range(each):
                    for j in range(each):
                        sums[i, j] += a_slab[term, in_tile(y, i)] * b_slab[term, in_tile(x, j)]
            cuda.syncthreads()

        for i in range(each):
            for j in range(each):
                row = top + in_tile(y, i)
                column = left + in_tile(x, j)
                if row < m and column < n:
                    total = sums[0, 0] if shifts_sums else sums[i, j]
                    store(c, row_start(c, batch, row), column, finish(total, epilogue, batch, row, column))
                if shifts_sums:
                    for later in range(1, each):
                        sums[0, later - 1] = sums[0, later]
            if shifts_sums:
                for later in range(1, each):
                    for j in range(each):
                        sums[later - 1, j] = sums[later, j]

    return product
