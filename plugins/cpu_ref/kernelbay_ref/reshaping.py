"""Operators that keep the elements in their order and change, or tell, the shape."""

from math import prod

import numpy as np

from kernelbay import Array
from kernelbay_ref.common import listed, reference


@reference("Identity", widen=False)
def identity(x: Array) -> Array:
    return x


@reference("Reshape", widen=False)
def reshape(x: Array, shape: Array, *, allowzero: int) -> Array:
    sizes = listed(shape)
    if not allowzero:  # A 0 then stands for the input's own size.
        sizes = tuple(x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes))
    return x.reshape(sizes)


@reference("Flatten", widen=False)
def flatten(x: Array, *, axis: int) -> Array:
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@reference("Squeeze", widen=False)
def squeeze(x: Array, axes: Array | None) -> Array:
    return x.squeeze(None if axes is None else listed(axes))


@reference("Unsqueeze", widen=False)
def unsqueeze(x: Array, axes: Array) -> Array:
    return np.expand_dims(x, listed(axes))


@reference("Shape", widen=False)
def shape_of(x: Array, *, start: int, end: int | None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@reference("Size", widen=False)
def size_of(x: Array) -> Array:
    return np.array(x.size, np.int64)
