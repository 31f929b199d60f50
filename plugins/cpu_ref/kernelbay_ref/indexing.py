"""Operators that read or write at positions found in a tensor."""

from typing import Any

import numpy as np

from kernelbay import Array, OutOfRangeError
from kernelbay_ref.common import reference


def _positions(indices: Array, x: Array, axis: int) -> Any:
    """`indices` into an axis of `x`, checked, and with the negative ones counted from its end."""
    size, indices = x.shape[axis], indices.astype(np.intp, copy=False)
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise OutOfRangeError(f"index {outside[0]} is outside axis {axis % x.ndim}, of size {size}")
    return np.where(indices < 0, indices + size, indices)


@reference("Gather", widen=False)
def gather(x: Array, indices: Array, *, axis: int) -> Any:
    return np.asarray(x.take(_positions(indices, x, axis), axis), x.dtype)
