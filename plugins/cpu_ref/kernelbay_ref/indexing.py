"""Operators that read or write at positions found in a tensor."""

import numpy as np

from kernelbay import Array, OutOfRangeError
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference


def _positions(indices: Array, x: Array, axis: int) -> Array:
    """Check indices into an axis of `x`, and count the negative ones from its end."""
    size = x.shape[axis]
    indices = indices.astype(np.intp, copy=False)
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise OutOfRangeError(f"index {outside[0]} is outside axis {axis % x.ndim}, of size {size}")
    return np.where(indices < 0, indices + size, indices)


@reference("Gather", widen=False)
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    return np.asarray(x.take(_positions(indices, x, axis), axis), x.dtype)


def _element_places(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = _positions(indices, x, axis)
    return tuple(places)


@reference("GatherElements", widen=False)
def gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    return x[_element_places(x, indices, axis)]


def _slice_places(x: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    """Turn coordinates that lie along the last axis of `indices` into a NumPy index."""
    places: list[Array] = list(np.indices(indices.shape[:-1], sparse=True)[:batch_dims])
    for coordinate in range(indices.shape[-1]):
        places.append(_positions(indices[..., coordinate], x, batch_dims + coordinate))
    return tuple(places)


@reference("GatherND", widen=False)
def gather_nd(x: Array, indices: Array, *, batch_dims: int) -> Array:
    return np.asarray(x[_slice_places(x, indices, batch_dims)], x.dtype)


_FOLDS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _scattered(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    if reduction == "mean":
        exact = np.float64 if x.dtype.kind == "f" else object  # Python's integers cannot overflow.
        totals = _scattered(x.astype(exact), places, updates.astype(exact), "add")
        counts = _scattered(np.ones(x.shape, exact), places, np.ones(updates.shape, exact), "add")
        return (totals / counts if x.dtype.kind == "f" else totals // counts).astype(x.dtype)
    y = x.copy()
    if reduction == "none":
        y[places] = updates
    else:
        _FOLDS[reduction].at(y, places, updates)
    return y


@reference("ScatterElements")
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int, reduction: str) -> Array:
    return _scattered(x, _element_places(x, indices, axis), updates, reduction)


@reference("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    # With a leading axis of size 1, an index with no coordinates still has a place: the whole tensor.
    leading = np.zeros((1, *indices.shape[:-1]), np.intp)
    places = (leading, *_slice_places(x, indices))
    return _scattered(x[None], places, updates[None], reduction)[0]


@reference("TensorScatter", widen=False)
def tensor_scatter(cache: Array, update: Array, starts: Array | None, *, axis: int, mode: str) -> Array:
    batch, size, length = len(cache), cache.shape[axis], update.shape[axis]
    starts = np.zeros(batch, np.intp) if starts is None else starts
    if mode == "linear":
        check_indices("write_indices", starts, size - length + 1)
    steps = (starts[:, None] + np.arange(length)) % size
    y = cache.copy()
    np.moveaxis(y, axis, 1)[np.arange(batch)[:, None], steps] = np.moveaxis(update, axis, 1)
    return y


@reference("ReverseSequence", widen=False)
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    check_indices("sequence_lens", lengths, x.shape[time_axis] + 1)
    steps = np.arange(x.shape[time_axis])[:, None]
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    time_first = x.swapaxes(0, time_axis)
    return time_first[sources, np.arange(len(lengths))].swapaxes(0, time_axis)


@reference("OneHot", widen=False)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    size = int(depth.item())
    whole = indices if indices.dtype == np.uint64 else indices.astype(np.int64)
    marks = np.where(whole < 0, whole + size, whole)[..., None] == np.arange(size)
    off, on = values[:1], values[1:]
    return np.where(np.moveaxis(marks, -1, axis), on, off)
