"""Operators whose outputs' shapes depend on the data."""

import numpy as np

from kernelbay import Array, OutOfRangeError
from kernelbay_ref.common import reference


@reference("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64, order="C")


@reference("Compress", widen=False)
def compress(x: Array, condition: Array, *, axis: int | None) -> Array:
    chosen = np.flatnonzero(condition)
    size = x.size if axis is None else x.shape[axis]
    if chosen.size and chosen[-1] >= size:
        raise OutOfRangeError(f"condition holds at {chosen[-1]}, but there are only {size} to choose from")
    return x.take(chosen, axis)


@reference("Unique")
def unique(x: Array, *, axis: int | None, sorted: int) -> list[Array]:
    # Slices are compared by their elements' ranks, which works for text and NaN too.
    keys = x.ravel() if axis is None else np.unique(x.ravel(), return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True, axis=axis
    )
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return [x.take(first, axis)] + [numbers.ravel().astype(np.int64) for numbers in (first, inverse, counts)]
