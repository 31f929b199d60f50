"""The routines that turn a convolution into a product of matrices, and a product into a transposed one."""

from functools import cache
from math import prod

import numpy as np

from kernelbay.ops import Shape
from kernelbay_cuda.launch import Flat, Function, Image
from kernelbay_cuda.routines.language import ZERO, Elements, cuda, divide, float32, offset
from kernelbay_cuda.routines.windows import channel_and_pixel, place_window, tap_finder


@cache
def unfolding(*, window_shape: Shape, terms_per_thread: int) -> Function:
    """Make the routine that copies the windows at some pixels into the columns of a matrix [terms, pitch].

    The terms run through the window's taps, and then through the channels.
    """
    find_tap = tap_finder(window_shape)
    rank = len(window_shape)

    def unfold(
        x: Image, matrix: Elements, count: int, terms: int, pixels: int, pitch: int, first_pixel: int
    ) -> None:
        corner = cuda.local.array(rank, np.int64)
        values = cuda.local.array(terms_per_thread, float32)
        index = cuda.grid(1)
        while index < count:
            band, column = divide(index, pixels)
            first_term = band * terms_per_thread
            start = place_window(corner, x, 0, first_pixel + column)
            # All loads come before any store, so that they are under way together.
            for turn in range(terms_per_thread):
                tap_offset, in_image, _ = find_tap(corner, x, first_term + turn)
                is_read = in_image & (first_term + turn < terms)
                values[turn] = float32(x.data[start + tap_offset]) if is_read else ZERO
            for turn in range(terms_per_thread):
                if first_term + turn < terms:
                    matrix[(first_term + turn) * pitch + column] = values[turn]
            index += cuda.gridsize(1)

    return unfold


@cache
def folding(*, window_shape: Shape, window_strides: Shape, has_bias: bool) -> Function:
    """Make the routine that ends a transposed convolution, with a thread to each element of the dense y.

    The products are float32 [channels of y, taps, pitch]: what each pixel of the input adds through each tap.
    y is the image over which the window slides, so its `output_sizes` are the input's.
    """
    rank = len(window_shape)
    taps = prod(window_shape)

    def fold(
        products: Elements, bias: Flat, y: Image, count: int, channels: int, area: int, pitch: int
    ) -> None:
        padded_place = cuda.local.array(rank, np.int64)
        index = cuda.grid(1)
        while index < count:
            channel, image = channel_and_pixel(index, channels, area)
            for from_the_end in range(rank):
                axis = rank - 1 - from_the_end
                image, position = divide(image, y.sizes[axis])
                padded_place[axis] = position + y.pads_begin[axis]

            total = float32(bias.data[offset(bias.axes, channel)]) if has_bias else ZERO
            for tap in range(taps):
                # The tap reaches this element from one pixel of the input at most.
                is_reached = True
                pixel = 0
                pixels_inside = 1
                rest = tap
                for from_the_end in range(rank):
                    axis = rank - 1 - from_the_end
                    rest, position = divide(rest, window_shape[axis])
                    corner = padded_place[axis] - position * y.dilations[axis]
                    source, remainder = divide(max(corner, 0), window_strides[axis])
                    is_reached &= (corner >= 0) & (remainder == 0) & (source < y.output_sizes[axis])
                    pixel += source * pixels_inside
                    pixels_inside *= y.output_sizes[axis]
                if is_reached:
                    total += products[(channel * taps + tap) * pitch + image * pixels_inside + pixel]
            y.data[index] = total
            index += cuda.gridsize(1)

    return fold
