"""Windows on an image, and a convolution over them, as the steps take them."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Array, Spec
from kernelbay.native import Address, Epilogue, NativeLaunch
from kernelbay.ops import CHANNELS_LAST, Shape, Window
from kernelbay_numba.arguments import Grid
from kernelbay_numba.steps.copy import add_copy, temporary
from kernelbay_numba.steps.walk import View, part
from kernelbay_numba.target import Target

MOST_AXES = 3
FEW_CHANNELS = 16


class Windows(NamedTuple):
    """The image is [batch, channels, ...], with its channels contiguous. The rest is by spatial axis."""

    image: View
    offsets: tuple[Sequence[int], ...]
    """Of the taps, from a position times its step."""
    steps: Shape
    counts: Shape

    @classmethod
    def of(cls, image: View, window: Window) -> "Windows":
        axes = zip(window.pads_begin, window.extents, window.dilations)
        offsets = tuple(range(-pad, extent - pad, dilation) for pad, extent, dilation in axes)
        return cls(image, offsets, window.strides, window.output)

    @property
    def positions(self) -> int:
        return self.image.spec.shape[0] * prod(self.counts)

    @property
    def taps(self) -> int:
        return prod(map(len, self.offsets))

    def grid(self, blank: Array | None) -> Grid:
        spec, missing = self.image.spec, MOST_AXES - len(self.counts)
        taps = np.array(list(product(*[[0]] * missing, *self.offsets)), np.int64)
        strides = [stride * spec.dtype.itemsize for stride in spec.strides]
        ones = (1,) * missing
        sizes = (*ones, *self.counts, *ones, *spec.shape[2:], *ones, *self.steps)
        return Grid._make(
            (self.image.address, blank, taps, len(taps), *sizes, strides[0], *ones, *strides[2:])
        )

    def blank(self, value: float = 0) -> Array:
        return np.full(self.image.spec.shape[1], value, self.image.spec.dtype)


class Convolution(NamedTuple):
    """`y` is [positions, groups × filters]. The weights are [groups, filters, depth, ...taps]."""

    windows: Windows
    weights: View
    y: Address
    epilogue: Epilogue

    @property
    def groups(self) -> int:
        return self.weights.spec.shape[0]

    @property
    def filters(self) -> int:
        return self.weights.spec.shape[1]

    @property
    def depth(self) -> int:
        return self.weights.spec.size // (self.groups * self.filters * self.windows.taps)

    @property
    def result(self) -> View:
        shape = (self.windows.positions, self.groups * self.filters)
        return View(self.y, Spec(shape, self.weights.spec.dtype))

    def bias_or_zeros(self) -> Any:
        bias = self.epilogue.bias
        return np.zeros(self.groups * self.filters, self.weights.spec.dtype) if bias is None else bias


def by_group(weights: View, groups: int) -> View:
    """[filters, ...] as [groups, filters of a group, ...]."""
    (count, *rest), strides = weights.spec.shape, weights.spec.strides
    filters = count // groups
    return View(
        weights.address, Spec((groups, filters, *rest), weights.spec.dtype, (filters * strides[0], *strides))
    )


def with_long_taps(launch: NativeLaunch, target: Target, windows: Windows, padding: View) -> Windows:
    """In a padded copy of an image of any strides, the neighbouring taps along x are one run of elements."""
    image, (*outer, along_x), steps, counts = windows
    *shape, width = image.spec.shape
    padded_width = (counts[-1] - 1) * steps[-1] + len(along_x)
    left = min(-along_x[0], padded_width)
    used, whole = min(width, padded_width - left), [(0, size, 1) for size in shape]
    copy = temporary(launch, Spec((*shape, padded_width), image.spec.dtype).in_layout(CHANNELS_LAST))
    add_copy(launch, target, part(image, [*whole, (0, used, 1)]), part(copy, [*whole, (left, used, 1)]))
    for start, end in ((0, left), (left + used, padded_width)):
        add_copy(launch, target, padding, part(copy, [*whole, (start, end - start, 1)]))
    runs = Spec((shape[0], shape[1] * len(along_x), *copy.spec.shape[2:]), copy.spec.dtype, copy.spec.strides)
    return Windows(View(copy.address, runs), (*outer, [0]), steps, counts)
