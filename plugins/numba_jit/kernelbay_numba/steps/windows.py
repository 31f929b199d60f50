"""Windows on an image, as convolutions and pools take them.

Routines never index the image themselves. For the windows at hand, they fill an indirection buffer with the
address of the pixel under each tap, which stands in for padding, strides and dilation.
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Spec
from kernelbay.native import NativeLaunch
from kernelbay.ops import CHANNELS_LAST, Shape, Window
from kernelbay_numba.arguments import Word, Words
from kernelbay_numba.steps.copy import add_copy
from kernelbay_numba.steps.views import View, sliced, temporary
from kernelbay_numba.target import Target

MOST_AXES = 3
FEW_CHANNELS = 16
"""With fewer channels than this, a tap is too short for the micro-kernel to run at speed."""
INDIRECTION_SLACK = 4
"""The words to spare after each row of an indirection buffer, which is written a vector at a time."""


class Grid(NamedTuple):
    """The argument block of windows on a channels-last image of three spatial axes.

    Positions count the windows in row-major order. A tap is three words: its offsets along z, y and x from
    the window's position times the window stride. The image's own strides are in bytes.
    """

    image: Word
    blank: Word
    """The address of the pixel that a tap outside the image reads."""
    taps: Words
    tap_count: Word
    count_z: Word
    count_y: Word
    count_x: Word
    size_z: Word
    size_y: Word
    size_x: Word
    window_stride_z: Word
    window_stride_y: Word
    window_stride_x: Word
    batch_stride: Word
    stride_z: Word
    stride_y: Word
    stride_x: Word


class Windows(NamedTuple):
    """Windows on an image of [batch, channels, ...], whose channels are contiguous.

    The other fields have an entry for each spatial axis.
    """

    image: View
    offsets: tuple[Sequence[int], ...]
    """Where the taps lie, counted from a window's position times the stride."""
    strides: Shape
    counts: Shape

    @classmethod
    def of(cls, image: View, window: Window) -> "Windows":
        axes = zip(window.pads_begin, window.extents, window.dilations)
        offsets = tuple(range(-pad, extent - pad, dilation) for pad, extent, dilation in axes)
        return cls(image=image, offsets=offsets, strides=window.strides, counts=window.output)

    @property
    def positions(self) -> int:
        """The number of windows in the whole batch."""
        return self.image.spec.shape[0] * prod(self.counts)

    @property
    def taps(self) -> int:
        return prod(len(offsets) for offsets in self.offsets)

    def grid(self, blank: Array | None) -> Grid:
        """The argument block. An image of fewer than three spatial axes gets leading ones of size 1."""
        spec = self.image.spec
        missing = MOST_AXES - len(self.counts)
        ones = (1,) * missing
        offsets = ([0],) * missing + self.offsets
        taps = np.array(list(product(*offsets)), np.int64)
        strides = tuple(stride * spec.dtype.itemsize for stride in spec.strides)
        count_z, count_y, count_x = ones + self.counts
        size_z, size_y, size_x = ones + spec.shape[2:]
        window_stride_z, window_stride_y, window_stride_x = ones + self.strides
        stride_z, stride_y, stride_x = ones + strides[2:]
        return Grid(
            image=self.image.address,
            blank=blank,
            taps=taps,
            tap_count=len(taps),
            count_z=count_z,
            count_y=count_y,
            count_x=count_x,
            size_z=size_z,
            size_y=size_y,
            size_x=size_x,
            window_stride_z=window_stride_z,
            window_stride_y=window_stride_y,
            window_stride_x=window_stride_x,
            batch_stride=strides[0],
            stride_z=stride_z,
            stride_y=stride_y,
            stride_x=stride_x,
        )

    def blank(self, value: float = 0) -> Array:
        """A pixel of padding."""
        return np.full(self.image.spec.shape[1], value, self.image.spec.dtype)


def indirection_bytes(taps: int, windows: int) -> int:
    """The size of an indirection buffer for so many windows."""
    return 8 * taps * (windows + INDIRECTION_SLACK)


def image_refusal(call: Call) -> str | None:
    """Why the call's first input cannot be seen through `Windows`, or None if it can."""
    if call.input(0).ndim > 2 + MOST_AXES:
        return f"takes at most {MOST_AXES} spatial axes"
    has_empty_input = any(spec and not spec.size for spec in call.inputs[:2])
    if has_empty_input and call.outputs[0].size:
        return "needs inputs that are not empty"
    return None


def with_long_taps(launch: NativeLaunch, target: Target, windows: Windows, padding: View) -> Windows:
    """The same windows on a padded copy of the image, where a window's taps along x are one long tap.

    The image may have any strides, and the taps along x must be neighbours.
    """
    image = windows.image
    along_x = windows.offsets[-1]
    width = image.spec.shape[-1]
    padded_width = (windows.counts[-1] - 1) * windows.strides[-1] + len(along_x)
    left = min(-along_x[0], padded_width)
    used = min(width, padded_width - left)
    right = padded_width - left - used

    padded_shape = (*image.spec.shape[:-1], padded_width)
    copy = temporary(launch, Spec(padded_shape, image.spec.dtype).in_layout(CHANNELS_LAST))
    add_copy(launch, target, sliced(image, -1, 0, used), sliced(copy, -1, left, used))
    add_copy(launch, target, padding, sliced(copy, -1, 0, left))
    add_copy(launch, target, padding, sliced(copy, -1, left + used, right))

    # Each pixel now seems to have the channels of its neighbours to the right as well.
    batch, channels, *sizes = padded_shape
    overlapping = Spec((batch, channels * len(along_x), *sizes), copy.spec.dtype, copy.spec.strides)
    return windows._replace(image=View(copy.address, overlapping), offsets=(*windows.offsets[:-1], [0]))
