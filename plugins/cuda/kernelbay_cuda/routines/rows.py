"""The routines that reduce each row of a matrix.

A row is shared by `lanes` adjacent threads, which is a power of two. A block takes several rows.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from kernelbay_cuda.launch import Function, View
from kernelbay_cuda.routines.language import (
    INFINITY,
    ONE,
    ZERO,
    Elements,
    Number,
    cooperative,
    cuda,
    divide,
    float32,
    greater,
    inline,
    lesser,
    load,
    offset,
    plus,
    scalar,
    store,
)

Combine = Callable[[Number, Number], Number]


class _Reduction(NamedTuple):
    """A reduction is finish(combine(term(x₀), term(x₁), ...), length). The defaults make a sum."""

    term: Callable[[Number], Number] = inline(lambda x: x)
    combine: Combine = plus
    initial: float = 0.0
    finish: Callable[[Number, int], Number] = inline(lambda total, length: total)


_square = inline(lambda x: x * x)
_REDUCTIONS = {
    "Sum": _Reduction(),
    "Mean": _Reduction(finish=inline(lambda total, length: total / length)),
    "SumSquare": _Reduction(term=_square),
    "L1": _Reduction(term=inline(lambda x: abs(x))),
    "L2": _Reduction(term=_square, finish=inline(lambda total, length: scalar.sqrt(total))),
    "Max": _Reduction(combine=greater, initial=-np.inf),
    "Min": _Reduction(combine=lesser, initial=np.inf),
}


@cache
def _across_lanes(combine: Combine) -> Callable[[Elements, Number, int], Number]:
    """Make the function that combines a value from each lane of a row, by halving the lanes."""

    @cooperative
    def across_lanes(shared: Elements, value: Number, lanes: int) -> Number:
        """Return the result for this thread's row. Every thread of the block must call this."""
        thread = cuda.threadIdx.x
        lane = thread & (lanes - 1)  # This is thread % lanes, without a division.
        half = lanes >> 1
        shared[thread] = value
        cuda.syncthreads()
        while half > 0:
            if lane < half:
                shared[thread] = combine(shared[thread], shared[thread + half])
            cuda.syncthreads()
            half >>= 1
        combined = shared[thread - lane]
        cuda.syncthreads()
        return combined

    return across_lanes


@cooperative
def _share_of_row(rows: int, length: int, lanes: int) -> tuple[int, int, int]:
    """Return this thread's row, its lane, and the column at which it stops.

    A thread beyond the last row gets no columns. It cannot return, since the others wait for it at barriers.
    """
    row, lane = divide(cuda.grid(1), lanes)
    end = length if row < rows else 0
    return row, lane, end


@cache
def reduction(*, kind: str, threads: int) -> Function:
    """Make the routine for one of `_REDUCTIONS`."""
    recipe = _REDUCTIONS[kind]
    term, combine, initial, finish = recipe.term, recipe.combine, recipe.initial, recipe.finish
    across_lanes = _across_lanes(combine)
    # Sums are in float64: a lane may add millions of terms, and the loads take longer anyway.
    total_type: Callable[[Number], Number] = np.float64 if combine is plus else np.float32

    def reduce(x: View, y: Elements, rows: int, length: int, lanes: int) -> None:
        shared = cuda.shared.array(threads, total_type)
        row, lane, end = _share_of_row(rows, length, lanes)
        start = offset(x.rows, row)
        total = total_type(initial)
        for column in range(lane, end, lanes):
            total = combine(total, term(total_type(load(x, start, column))))
        total = across_lanes(shared, total, lanes)
        if row < rows and lane == 0:
            y[row] = float32(finish(total, length))

    return reduce


@cache
def softmax(*, logarithm: bool, threads: int) -> Function:
    """Make the routine for Softmax or LogSoftmax. It reads a row three times, the last two from the cache."""
    greatest_of_lanes = _across_lanes(greater)
    sum_of_lanes = _across_lanes(plus)

    def softmax_rows(x: View, y: View, rows: int, length: int, lanes: int) -> None:
        shared = cuda.shared.array(threads, float32)
        row, lane, end = _share_of_row(rows, length, lanes)
        x_start = offset(x.rows, row)
        y_start = offset(y.rows, row)

        greatest = -INFINITY
        for column in range(lane, end, lanes):
            greatest = greater(greatest, load(x, x_start, column))
        greatest = greatest_of_lanes(shared, greatest, lanes)

        total = ZERO
        for column in range(lane, end, lanes):
            total += scalar.exp(load(x, x_start, column) - greatest)
        total = sum_of_lanes(shared, total, lanes)

        if logarithm:
            log_total = scalar.log(total)
            for column in range(lane, end, lanes):
                store(y, y_start, column, load(x, x_start, column) - greatest - log_total)
        else:
            inverse_total = ONE / total
            for column in range(lane, end, lanes):
                store(y, y_start, column, scalar.exp(load(x, x_start, column) - greatest) * inverse_total)

    return softmax_rows


@cache
def normalization(*, centred: bool, has_bias: bool, threads: int) -> Function:
    """Make the routine for LayerNormalization, which is `centred` on the mean, or RMSNormalization."""
    sum_of_lanes = _across_lanes(plus)

    def normalize(
        x: View, scale: View, bias: View, y: Elements, epsilon: float, rows: int, length: int, lanes: int
    ) -> None:
        shared = cuda.shared.array(threads, float32)
        row, lane, end = _share_of_row(rows, length, lanes)
        x_start = offset(x.rows, row)

        mean = ZERO
        if centred:
            for column in range(lane, end, lanes):
                mean += load(x, x_start, column)
            mean = sum_of_lanes(shared, mean, lanes) / float32(length)

        # The variance has a pass of its own, so that a large mean does not swallow it.
        squares = ZERO
        for column in range(lane, end, lanes):
            deviation = load(x, x_start, column) - mean
            squares += deviation * deviation
        variance = sum_of_lanes(shared, squares, lanes) / float32(length)
        inverse_deviation = ONE / scalar.sqrt(variance + epsilon)

        scale_start = offset(scale.rows, row)
        bias_start = offset(bias.rows, row)
        for column in range(lane, end, lanes):
            value = (load(x, x_start, column) - mean) * inverse_deviation * load(scale, scale_start, column)
            if has_bias:
                value += load(bias, bias_start, column)
            y[row * length + column] = value

    return normalize
