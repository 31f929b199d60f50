"""Operators that copy elements to places that the shapes and attributes decide."""

import numpy as np

from kernelbay import Array
from kernelbay.ops import Shape, slice_ranges, split_sizes
from kernelbay_ref.common import listed, reference


@reference("Transpose", widen=False)
def transpose(x: Array, *, perm: Shape | None) -> Array:
    return x.transpose(perm)


@reference("Concat", widen=False)
def concat(*inputs: Array, axis: int) -> Array:
    return np.concatenate(inputs, axis)


@reference("Split", widen=False)
def split(x: Array, sizes: Array | None, *, axis: int, num_outputs: int | None, outputs: int) -> list[Array]:
    lengths = split_sizes(x.shape[axis], None if sizes is None else listed(sizes), outputs)
    return np.split(x, np.cumsum(lengths)[:-1], axis)


@reference("Slice", widen=False)
def sliced(x: Array, starts: Array, ends: Array, axes: Array | None, steps: Array | None) -> Array:
    options = (None if given is None else listed(given) for given in (axes, steps))
    ranges = slice_ranges(x.shape, listed(starts), listed(ends), *options)
    onwards = x[tuple(slice(start, None, step) for start, _, step in ranges) or ...]
    return onwards[tuple(slice(count) for _, count, _ in ranges) or ...]


@reference("Expand", widen=False)
def expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, listed(shape)))
