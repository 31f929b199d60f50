"""Convolution, and the operators that add windows back into an image."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay.ops import Shape, sliding_window, transposed_window
from kernelbay_ref.common import listed, per_channel, reference
from kernelbay_ref.windows import overlap_add, windows_of

_COLUMN_ELEMENTS = 1 << 21
"""Windows are copied out as columns, a band of rows at a time, so that large images need little memory."""


def convolve(x: Array, w: Array, attributes: Mapping[str, Any]) -> Array:
    """Multiply each group's filters, as a matrix, by its windows."""
    window = sliding_window(x.shape[2:], w.shape[2:], attributes)
    batch, groups = len(x), attributes["group"]
    depth = prod(w.shape[1:])
    filters = w.reshape(groups, len(w) // groups, depth)
    windows = windows_of(x, window, 0)
    y = np.empty((batch, len(w), *window.output), x.dtype)
    rows = window.output[0]
    row_axis = windows.ndim - len(window.output)
    band_height = max(1, _COLUMN_ELEMENTS * rows // max(1, windows.size))
    for start in range(0, rows, band_height):
        band = slice(start, start + band_height)
        results = y[:, :, band]
        in_band = windows[(slice(None),) * row_axis + (band,)]
        columns = in_band.reshape(batch, groups, depth, prod(results.shape[2:]))
        results[...] = (filters @ np.ascontiguousarray(columns)).reshape(results.shape)
    return y


@reference("Conv")
def conv(x: Array, w: Array, bias: Array | None, **attributes: Any) -> Array:
    y = convolve(x, w, attributes)
    return y if bias is None else y + per_channel(bias, y.ndim)


@reference("ConvTranspose")
def conv_transpose(x: Array, w: Array, bias: Array | None, **attributes: Any) -> Array:
    batch, channels, *sizes = x.shape
    groups, filters = attributes["group"], w.shape[1]
    window = transposed_window(sizes, w.shape[2:], attributes)
    grouped = x.reshape(batch, groups, channels // groups, prod(sizes))
    by_tap = np.moveaxis(w, (0, 1), (-2, -1))

    def contribution(tap: Shape) -> Array:
        weights = np.ascontiguousarray(by_tap[tap]).reshape(groups, channels // groups, filters)
        return (weights.mT @ grouped).reshape(batch, groups * filters, *sizes)

    # The convolution that this one transposes has X's shape as its output.
    forward = window._replace(output=tuple(sizes))
    y = overlap_add((batch, groups * filters, *window.output), x.dtype, forward, contribution)
    return y if bias is None else y + per_channel(bias, y.ndim)


@reference("Col2Im")
def col2im(columns: Array, image_shape: Array, block_shape: Array, **attributes: Any) -> Array:
    image, block = listed(image_shape), listed(block_shape)
    window = sliding_window(image, block, attributes)
    batch, channels = len(columns), columns.shape[1] // prod(block)
    blocks = columns.reshape(batch, channels, *block, *window.output)
    by_tap = np.moveaxis(blocks, (0, 1), (len(block), len(block) + 1))
    return overlap_add((batch, channels, *image), columns.dtype, window, lambda tap: by_tap[tap])
