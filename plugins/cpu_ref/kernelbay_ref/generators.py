"""Operators that make a tensor from a few numbers."""

import numpy as np

from kernelbay import Array
from kernelbay.ops import DType, range_length
from kernelbay_ref.common import listed, reference


@reference("ConstantOfShape", widen=False)
def constant_of_shape(shape: Array, *, value: Array | None) -> Array:
    return np.full(listed(shape), np.float32(0) if value is None else value.reshape(()))


@reference("Range")
def arange(start: Array, limit: Array, delta: Array, *, stash_type: int) -> Array:
    length = range_length(start.item(), limit.item(), delta.item(), whole=start.dtype.kind == "i")
    return (start.item() + np.arange(length) * delta.item()).astype(start.dtype, copy=False)


@reference("EyeLike", widen=False)
def eye_like(x: Array, *, dtype: DType | None, k: int) -> Array:
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else dtype)
