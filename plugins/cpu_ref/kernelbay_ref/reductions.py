"""Operators that fold axes away, or run along one."""

from math import prod

import numpy as np

from kernelbay import Array
from kernelbay.ops import Shape, reduced_axes
from kernelbay_ref.common import Function, listed, reference


def _reduction(op: str, fold: Function) -> Function:
    """Make the kernel of a reduction. `fold(x, axes)` keeps the axes at size 1, and may widen the dtype."""

    @reference(op)
    def kernel(x: Array, axes: Array | None, *, keepdims: int, noop_with_empty_axes: int) -> Array:
        folded = reduced_axes(x.ndim, None if axes is None else listed(axes), noop_with_empty_axes)
        y = np.asarray(fold(x, folded)).astype(x.dtype, copy=False)
        return y if keepdims else y.squeeze(folded)

    return kernel


def _accumulator(x: Array) -> type[np.float64] | None:
    """NumPy adds along outer axes one element at a time, so that float32 would drift."""
    return np.float64 if x.dtype.kind == "f" else None


def _sum(x: Array, axes: Shape) -> Array:
    return x.sum(axes, _accumulator(x), keepdims=True)


def _mean(x: Array, axes: Shape) -> Array:
    total, count = _sum(x, axes), prod(x.shape[axis] for axis in axes)
    if x.dtype.kind == "f":
        return total / count
    return (total - np.fmod(total, count)) // count  # Integers round towards zero.


def _extremes(x: Array) -> tuple[float, float]:
    """Return the least and the greatest value of the dtype."""
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)


def _max(x: Array, axes: Shape) -> Array:
    return x.max(axes, keepdims=True, initial=_extremes(x)[0])


def _min(x: Array, axes: Shape) -> Array:
    return x.min(axes, keepdims=True, initial=_extremes(x)[1])


def _log_sum_exp(x: Array, axes: Shape) -> Array:
    x = x.astype(np.float64)
    shift = np.nan_to_num(_max(x, axes), posinf=0, neginf=0)  # Infinity minus itself would be NaN.
    return np.log(_sum(np.exp(x - shift), axes)) + shift


reduce_sum = _reduction("ReduceSum", _sum)
reduce_mean = _reduction("ReduceMean", _mean)
reduce_prod = _reduction("ReduceProd", lambda x, axes: x.prod(axes, _accumulator(x), keepdims=True))
reduce_max = _reduction("ReduceMax", _max)
reduce_min = _reduction("ReduceMin", _min)
reduce_sum_square = _reduction(
    "ReduceSumSquare", lambda x, axes: _sum(np.square(x, dtype=_accumulator(x)), axes)
)
reduce_l1 = _reduction("ReduceL1", lambda x, axes: _sum(np.abs(x), axes))
reduce_l2 = _reduction("ReduceL2", lambda x, axes: np.sqrt(_sum(np.square(x, dtype=np.float64), axes)))
reduce_log_sum = _reduction("ReduceLogSum", lambda x, axes: np.log(_sum(x, axes)))
reduce_log_sum_exp = _reduction("ReduceLogSumExp", _log_sum_exp)


def _position_of(op: str, find: Function) -> Function:
    @reference(op)
    def kernel(x: Array, *, axis: int, keepdims: int, select_last_index: int) -> Array:
        if select_last_index:
            found = x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
        else:
            found = find(x, axis, keepdims=bool(keepdims))
        return np.asarray(found, np.int64)

    return kernel


arg_max = _position_of("ArgMax", np.argmax)
arg_min = _position_of("ArgMin", np.argmin)


def _running(op: str, accumulate: Function) -> Function:
    @reference(op)
    def kernel(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
        step = -1 if reverse else 1
        lines = x.swapaxes(0, axis.item())[::step]
        totals = accumulate(lines, axis=0, dtype=_accumulator(x), include_initial=True)
        wanted = totals[:-1] if exclusive else totals[1:]
        return wanted[::step].swapaxes(0, axis.item()).astype(x.dtype)

    return kernel


cum_sum = _running("CumSum", np.cumulative_sum)
cum_prod = _running("CumProd", np.cumulative_prod)


@reference("LogCumSumExp")
def log_cum_sum_exp(x: Array, *, axis: int) -> Array:
    return np.logaddexp.accumulate(x, axis, np.float64).astype(x.dtype)


@reference("TopK")
def top_k(x: Array, k: Array, *, axis: int, largest: int, sorted: int) -> tuple[Array, Array]:
    if largest:  # The sort runs backwards, since negating would break on unsigned numbers and move NaN.
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    else:
        order = np.argsort(x, axis, stable=True)
    positions = order.take(np.arange(k.item()), axis).astype(np.int64)
    return np.take_along_axis(x, positions, axis), positions
