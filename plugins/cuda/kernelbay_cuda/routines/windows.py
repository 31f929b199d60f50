"""Where a window reads, and the routines in which each thread folds one window."""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np

from kernelbay.ops import Shape
from kernelbay_cuda.launch import Epilogue, Image, View
from kernelbay_cuda.routines.epilogue import finisher
from kernelbay_cuda.routines.language import (
    INFINITY,
    ZERO,
    cuda,
    divide,
    float32,
    greater,
    inline,
    load,
    row_start,
)


@inline
def place_window(corner: Any, x: Image, channel: int, pixel: int) -> int:
    """Set `corner` to where the window starts on each axis, and give that place's offset.

    `pixel` counts the output's places through the whole batch.
    """
    total, rest = channel * x.channel_stride, pixel
    for back in range(len(x.sizes)):
        axis = len(x.sizes) - 1 - back
        rest, place = divide(rest, x.output[axis])
        corner[axis] = place * x.steps[axis] - x.pads_begin[axis]
        total += corner[axis] * x.strides[axis]
    return total + rest * x.batch_stride


@cache
def tap_finder(kernel: Shape) -> Any:
    """The window's size is a constant, which turns the divisions by it into multiplications."""
    rank = len(kernel)

    @inline
    def find(corner: Any, x: Image, tap: int) -> tuple[int, bool, bool]:
        """The tap's offset from the corner, whether it is in the image, and whether it is within the pads.

        Taps beyond the window's last go on through later channels.
        """
        total, inside, padded, rest = 0, True, True, tap
        for back in range(rank):
            axis = rank - 1 - back
            rest, number = divide(rest, kernel[axis])
            reach = number * x.dilations[axis]
            inside &= (corner[axis] + reach >= 0) & (corner[axis] + reach < x.sizes[axis])
            padded &= corner[axis] + reach < x.sizes[axis] + x.pads_end[axis]
            total += reach * x.strides[axis]
        return total + rest * x.channel_stride, inside, padded

    return find


@inline
def _output_place(place: int, channels: int, area: int) -> tuple[int, int]:
    """The channel of an element of y[batch, channels, area], and its pixel."""
    plane, within = divide(place, area)
    image, channel = divide(plane, channels)
    return channel, image * area + within


@cache
def pooling(kernel: Shape, average: bool, count_pads: bool) -> Callable[..., None]:
    find, rank, taps = tap_finder(kernel), len(kernel), prod(kernel)

    def pool(x: Image, y: Any, count: int, channels: int, area: int) -> None:
        corner, place = cuda.local.array(rank, np.int64), cuda.grid(1)
        while place < count:
            channel, pixel = _output_place(place, channels, area)
            start = place_window(corner, x, channel, pixel)
            total, counted = ZERO if average else -INFINITY, 0
            for tap in range(taps):
                source, inside, padded = find(corner, x, tap)
                if inside:
                    value = float32(x.data[start + source])
                    total = total + value if average else greater(total, value)
                counted += padded if count_pads else inside
            y[place] = total / float32(counted) if average else total
            place += cuda.gridsize(1)

    return pool


@cache
def depthwise(kernel: Shape, terms: tuple[bool, bool], activation: str | None) -> Callable[..., None]:
    """Each group has one channel of x, and `filters` channels of the output."""
    find, rank, taps, finish = tap_finder(kernel), len(kernel), prod(kernel), finisher(terms, activation)

    def convolve(
        w: View, x: Image, y: Any, epilogue: Epilogue, count: int, channels: int, area: int, filters: int
    ) -> None:
        corner, place = cuda.local.array(rank, np.int64), cuda.grid(1)
        while place < count:
            channel, pixel = _output_place(place, channels, area)
            group, row = divide(channel, filters)
            start, weights, total = place_window(corner, x, group, pixel), row_start(w, group, row), ZERO
            for tap in range(taps):
                source, inside, _ = find(corner, x, tap)
                total += load(w, weights, tap) * (float32(x.data[start + source]) if inside else ZERO)
            y[place] = finish(total, epilogue, group, row, pixel)
            place += cuda.gridsize(1)

    return convolve
