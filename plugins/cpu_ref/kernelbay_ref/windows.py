"""Reading windows out of an image, and adding them back into one."""

from collections.abc import Callable, Iterator
from types import EllipsisType

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kernelbay import Array
from kernelbay.ops import DType, Shape, Window


def windows_of(x: Array, window: Window, fill: float) -> Array:
    """Return a view [N, C, *kernel, *output] of `x` [N, C, ...], with `fill` wherever a tap lies outside."""
    sizes = x.shape[2:]
    lengths = _padded_lengths(sizes, window)
    if lengths != sizes:
        padded = np.full((*x.shape[:2], *lengths), fill, x.dtype)
        padded[_interior(sizes, window)] = x
        x = padded
    every = sliding_window_view(x, _spans(window), tuple(range(2, x.ndim)))
    taps = [slice(0, extent, step) for extent, step in zip(window.extents, window.dilations)]
    outputs = [slice(None, None, step) for step in window.strides]
    return every[:, :, *taps, *outputs]


def taps_of(x: Array, window: Window, fill: float) -> Iterator[Array]:
    """Yield what each position in the kernel reads, in row-major order: [N, C, *output]."""
    windows = windows_of(x, window, fill)
    return (windows[:, :, *tap] for tap in np.ndindex(window.kernel))


def overlap_add(shape: Shape, dtype: DType, window: Window, contribution: Callable[[Shape], Array]) -> Array:
    """Add `contribution(tap)` to zeros, where that tap would read. This is the transpose of `taps_of`."""
    sizes = shape[2:]
    padded = np.zeros((*shape[:2], *_padded_lengths(sizes, window)), dtype)
    for tap in np.ndindex(window.kernel):
        starts = (position * dilation for position, dilation in zip(tap, window.dilations))
        read = (slice(at, at + span, step) for at, span, step in zip(starts, _spans(window), window.strides))
        padded[:, :, *read] += contribution(tap)
    return np.ascontiguousarray(padded[_interior(sizes, window)])


def _spans(window: Window) -> Shape:
    """Return the distance that one tap travels."""
    return tuple((count - 1) * step + 1 for count, step in zip(window.output, window.strides))


def _padded_lengths(sizes: Shape, window: Window) -> Shape:
    axes = zip(sizes, window.pads_begin, _spans(window), window.extents)
    return tuple(max(begin + size, span + extent - 1) for size, begin, span, extent in axes)


def _interior(sizes: Shape, window: Window) -> tuple[EllipsisType | slice, ...]:
    return (..., *(slice(begin, begin + size) for begin, size in zip(window.pads_begin, sizes)))
