"""Where a sliding window reads, and the routines in which each thread reduces one window.

A tap is one position in the window. A pixel is one position of the window on the output, and pixels are
numbered through all the images of a batch.
"""

from collections.abc import Callable
from functools import cache
from math import prod

import numpy as np

from kernelbay.ops import Shape
from kernelbay_cuda.launch import EpilogueArguments, EpilogueKind, Function, Image, View
from kernelbay_cuda.routines.epilogue import epilogue_function
from kernelbay_cuda.routines.language import (
    INFINITY,
    ZERO,
    Elements,
    cuda,
    divide,
    float32,
    greater,
    inline,
    load,
    row_start,
)


@inline
def place_window(corner: Elements, x: Image, channel: int, pixel: int) -> int:
    """Set `corner` to where the pixel's window starts on each axis, and return that place's offset in x.

    The corner may lie in the padding, so a tap must be found to be in the image before it is read.
    """
    total = channel * x.channel_stride
    rest = pixel
    for from_the_end in range(len(x.sizes)):
        axis = len(x.sizes) - 1 - from_the_end
        rest, position = divide(rest, x.output_sizes[axis])
        corner[axis] = position * x.window_strides[axis] - x.pads_begin[axis]
        total += corner[axis] * x.strides[axis]
    return total + rest * x.batch_stride


@cache
def tap_finder(window_shape: Shape) -> Callable[[Elements, Image, int], tuple[int, bool, bool]]:
    """Make `find_tap` for one shape of window, so that the divisions by it become multiplications."""
    rank = len(window_shape)

    @inline
    def find_tap(corner: Elements, x: Image, tap: int) -> tuple[int, bool, bool]:
        """Return a tap's offset from the corner, whether it is in the image, and whether in the padded image.

        Numbers beyond the window's last tap go on through the following channels.
        """
        total = 0
        in_image = True
        in_padded_image = True
        rest = tap
        for from_the_end in range(rank):
            axis = rank - 1 - from_the_end
            rest, position = divide(rest, window_shape[axis])
            reach = position * x.dilations[axis]
            coordinate = corner[axis] + reach
            in_image &= (coordinate >= 0) & (coordinate < x.sizes[axis])
            in_padded_image &= coordinate < x.sizes[axis] + x.pads_end[axis]
            total += reach * x.strides[axis]
        return total + rest * x.channel_stride, in_image, in_padded_image

    return find_tap


@inline
def channel_and_pixel(index: int, channels: int, area: int) -> tuple[int, int]:
    """Return the channel and the pixel of an element of the dense output [batch, channels, area]."""
    plane, within_plane = divide(index, area)
    image, channel = divide(plane, channels)
    return channel, image * area + within_plane


@cache
def pooling(*, window_shape: Shape, average: bool, count_pads: bool) -> Function:
    """Make the routine for AveragePool or MaxPool. With `count_pads`, an average includes the padding."""
    find_tap = tap_finder(window_shape)
    rank = len(window_shape)
    taps = prod(window_shape)

    def pool(x: Image, y: Elements, count: int, channels: int, area: int) -> None:
        corner = cuda.local.array(rank, np.int64)
        index = cuda.grid(1)
        while index < count:
            channel, pixel = channel_and_pixel(index, channels, area)
            start = place_window(corner, x, channel, pixel)
            total = ZERO if average else -INFINITY
            counted_taps = 0
            for tap in range(taps):
                tap_offset, in_image, in_padded_image = find_tap(corner, x, tap)
                if in_image:
                    value = float32(x.data[start + tap_offset])
                    total = total + value if average else greater(total, value)
                counts = in_padded_image if count_pads else in_image
                if counts:
                    counted_taps += 1
            y[index] = total / float32(counted_taps) if average else total
            index += cuda.gridsize(1)

    return pool


@cache
def depthwise(*, window_shape: Shape, epilogue_kind: EpilogueKind) -> Function:
    """Make the routine for a convolution in which each group has one channel of x."""
    find_tap = tap_finder(window_shape)
    rank = len(window_shape)
    taps = prod(window_shape)
    finish = epilogue_function(epilogue_kind)

    def convolve(
        w: View,
        x: Image,
        y: Elements,
        epilogue: EpilogueArguments,
        count: int,
        channels: int,
        area: int,
        filters_per_group: int,
    ) -> None:
        corner = cuda.local.array(rank, np.int64)
        index = cuda.grid(1)
        while index < count:
            channel, pixel = channel_and_pixel(index, channels, area)
            group, row = divide(channel, filters_per_group)
            x_start = place_window(corner, x, group, pixel)
            w_start = row_start(w, group, row)
            total = ZERO
            for tap in range(taps):
                tap_offset, in_image, _ = find_tap(corner, x, tap)
                value = float32(x.data[x_start + tap_offset]) if in_image else ZERO
                total += load(w, w_start, tap) * value
            y[index] = finish(total, epilogue, group, row, pixel)
            index += cuda.gridsize(1)

    return convolve
