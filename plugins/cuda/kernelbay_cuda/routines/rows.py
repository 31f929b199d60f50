"""Routines that fold each row. `lanes` adjacent threads share one, and a block takes several."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kernelbay_cuda.launch import View
from kernelbay_cuda.routines.language import (
    INFINITY,
    ONE,
    ZERO,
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
)

_SAME, _SQUARE = inline(lambda x: x), inline(lambda x: x * x)
_TOTAL = inline(lambda total, length: total)
_REDUCTIONS: dict[str, tuple[Any, Any, float, Any]] = {
    # What each element adds, how two combine, what an empty row gives, and what is made of the total.
    "Sum": (_SAME, plus, 0.0, _TOTAL),
    "Mean": (_SAME, plus, 0.0, inline(lambda total, length: total / length)),
    "SumSquare": (_SQUARE, plus, 0.0, _TOTAL),
    "L1": (inline(lambda x: abs(x)), plus, 0.0, _TOTAL),
    "L2": (_SQUARE, plus, 0.0, inline(lambda total, length: scalar.sqrt(total))),
    "Max": (_SAME, greater, -np.inf, _TOTAL),
    "Min": (_SAME, lesser, np.inf, _TOTAL),
}


@cache
def _across_lanes(combine: Any) -> Any:
    @cooperative
    def fold(shared: Any, value: Number, lanes: int) -> Number:
        """Every thread of the block calls it, and gets the result for its row."""
        thread = cuda.threadIdx.x
        lane, half = thread & (lanes - 1), lanes >> 1
        shared[thread] = value
        cuda.syncthreads()
        while half:
            if lane < half:
                shared[thread] = combine(shared[thread], shared[thread + half])
            cuda.syncthreads()
            half >>= 1
        folded = shared[thread - lane]
        cuda.syncthreads()
        return folded

    return fold


@cooperative
def _share(rows: int, length: int, lanes: int) -> tuple[int, int, int]:
    """This thread's row and lane, and where it stops. One beyond the last row only keeps the barriers."""
    row, lane = divide(cuda.grid(1), lanes)
    return row, lane, length if row < rows else 0


@cache
def reduction(kind: str, threads: int) -> Callable[..., None]:
    """Sums are in float64: a lane may add millions of terms, and the loads take longer anyway."""
    term, combine, nothing, finish = _REDUCTIONS[kind]
    fold = _across_lanes(combine)
    wide: Any = np.float64 if combine is plus else np.float32

    def reduce(x: View, y: Any, rows: int, length: int, lanes: int) -> None:
        shared = cuda.shared.array(threads, wide)
        row, lane, end = _share(rows, length, lanes)
        start, total = offset(x.rows, row), wide(nothing)
        for column in range(lane, end, lanes):
            total = combine(total, term(wide(load(x, start, column))))
        total = fold(shared, total, lanes)
        if row < rows and lane == 0:
            y[row] = float32(finish(total, length))

    return reduce


@cache
def softmax(logarithm: bool, threads: int) -> Callable[..., None]:
    """The row is read three times, the last two from the cache."""
    greatest, summed = _across_lanes(greater), _across_lanes(plus)

    def softmax(x: View, y: View, rows: int, length: int, lanes: int) -> None:
        shared = cuda.shared.array(threads, float32)
        row, lane, end = _share(rows, length, lanes)
        start, target, top, total = offset(x.rows, row), offset(y.rows, row), -INFINITY, ZERO
        for column in range(lane, end, lanes):
            top = greater(top, load(x, start, column))
        top = greatest(shared, top, lanes)
        for column in range(lane, end, lanes):
            total += scalar.exp(load(x, start, column) - top)
        total = summed(shared, total, lanes)
        term = scalar.log(total) if logarithm else ONE / total
        for column in range(lane, end, lanes):
            shifted = load(x, start, column) - top
            y.data[target + offset(y.columns, column)] = (
                shifted - term if logarithm else scalar.exp(shifted) * term
            )

    return softmax


@cache
def normalization(centred: bool, biased: bool, threads: int) -> Callable[..., None]:
    """The variance has a pass of its own, so that a large mean does not swallow it."""
    summed = _across_lanes(plus)

    def normalize(
        x: View, scale: View, bias: View, y: Any, epsilon: float, rows: int, length: int, lanes: int
    ) -> None:
        shared = cuda.shared.array(threads, float32)
        row, lane, end = _share(rows, length, lanes)
        start, mean, squares = offset(x.rows, row), ZERO, ZERO
        if centred:
            for column in range(lane, end, lanes):
                mean += load(x, start, column)
            mean = summed(shared, mean, lanes) / float32(length)
        for column in range(lane, end, lanes):
            deviation = load(x, start, column) - mean
            squares += deviation * deviation
        inverse = ONE / scalar.sqrt(summed(shared, squares, lanes) / float32(length) + epsilon)
        scales, biases = offset(scale.rows, row), offset(bias.rows, row)
        for column in range(lane, end, lanes):
            value = (load(x, start, column) - mean) * inverse * load(scale, scales, column)
            y[row * length + column] = value + load(bias, biases, column) if biased else value

    return normalize
