"""Pooling. Sums and powers are float64, so that they do not overflow or drift where the result fits."""

from collections.abc import Mapping
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay.ops import Window, sliding_window, transposed_window
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import listed, reference
from kernelbay_ref.windows import taps_of


def _window(x: Array, attributes: Mapping[str, Any]) -> Window:
    return sliding_window(x.shape[2:], attributes["kernel_shape"], attributes)


def _sums(x: Array, window: Window) -> Array:
    return reduce(np.add, taps_of(x.astype(np.float64, copy=False), window, 0))


def _powers(x: Array, p: int) -> Array:
    return np.abs(x.astype(np.float64)) ** p


def _spatial(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@reference("MaxPool")
def max_pool(x: Array, *, outputs: int, storage_order: int, **attributes: Any) -> Array | list[Array]:
    window = _window(x, attributes)
    taps = list(taps_of(x, window, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min))
    y: Array = reduce(np.maximum, taps)
    if outputs == 1:
        return y
    positions = np.arange(x.size).reshape(x.shape)
    if storage_order:  # Within each channel, the positions are then counted in column-major order.
        reversed_sizes = x.shape[2:][::-1]
        positions = positions.reshape(x.shape[:2] + reversed_sizes).transpose(0, 1, *reversed(_spatial(x)))
    indices = np.full(y.shape, -1, np.int64)
    for tap, position in zip(taps, taps_of(positions, window, -1)):
        is_first_maximum = (indices < 0) & ((tap == y) | np.isnan(tap))
        indices = np.where(is_first_maximum, position, indices)
    return [y, indices]


@reference("AveragePool")
def average_pool(x: Array, *, count_include_pad: int, **attributes: Any) -> Array:
    window = _window(x, attributes)
    # The same window, slid over ones, counts the elements that each mean is taken of.
    counted = np.ones((1, 1, *x.shape[2:]))
    counting = window
    if count_include_pad:
        counted = np.pad(counted, [(0, 0), (0, 0), *zip(window.pads_begin, window.pads_end)], "edge")
        counting = window._replace(pads_begin=(0,) * len(window.kernel))
    return (_sums(x, window) / _sums(counted, counting)).astype(x.dtype)


@reference("LpPool")
def lp_pool(x: Array, *, p: int, **attributes: Any) -> Array:
    return (_sums(_powers(x, p), _window(x, attributes)) ** (1 / p)).astype(x.dtype)


@reference("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    sums = x.sum(_spatial(x), np.float64, keepdims=True)
    return (sums / prod(x.shape[2:])).astype(x.dtype)


@reference("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return np.asarray(x.max(_spatial(x), keepdims=True, initial=-np.inf))


@reference("GlobalLpPool")
def global_lp_pool(x: Array, *, p: int) -> Array:
    sums = _powers(x, p).sum(_spatial(x), keepdims=True)
    return (sums ** (1 / p)).astype(x.dtype)


@reference("MaxUnpool", widen=False)
def max_unpool(x: Array, indices: Array, output_shape: Array | None, **attributes: Any) -> Array:
    window = transposed_window(x.shape[2:], attributes["kernel_shape"], attributes)
    shape = (*x.shape[:2], *window.output) if output_shape is None else listed(output_shape)
    y = np.zeros(shape, x.dtype)
    check_indices("I", indices, y.size)
    y.put(indices, x)
    return y
