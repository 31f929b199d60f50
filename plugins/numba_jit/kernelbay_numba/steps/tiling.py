"""How Winograd's algorithms cut a convolution into tiles.

An algorithm transforms the last axis or the last two. Taps that it does not transform make *layers*: a tile
reads one set of pixels for each, and their channels follow each other as if they were one pixel's. So a
3 × 3 × 3 filter is three layers of 3 × 3. Along a single axis a long filter is cut into layers too, and those
at its end may be *short* of taps. With dilation d, a tile takes every d-th pixel, and d tiles interleave.
"""

from itertools import product
from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from kernelbay import Array, Spec
from kernelbay.ops import Shape, ceil_div
from kernelbay_numba.steps.views import View
from kernelbay_numba.steps.windows import INDIRECTION_SLACK, MOST_AXES, Grid, Windows

# A tap with this offset lies outside any image, and so reads zeros.
_NOWHERE = -(2**40)


class Algorithm(NamedTuple):
    """F(m, r), where m is `outputs` and r is `taps`, along each of the last `axes` axes."""

    outputs: int
    taps: int
    axes: int = 2

    @property
    def name(self) -> str:
        prefix = "winograd" if self.axes == 2 else "winograd_1d"
        return f"{prefix}_f{self.outputs}x{self.taps}"

    @property
    def side(self) -> int:
        """The pixels that a tile reads along one axis, which is also the number of points there."""
        return self.outputs + self.taps - 1

    @property
    def points(self) -> int:
        """The pixels of one layer of a tile, and the products that each of their channels takes."""
        return prod([self.side] * self.axes)

    @property
    def tile_outputs(self) -> int:
        return prod([self.outputs] * self.axes)

    @property
    def roots(self) -> tuple[float, ...]:
        """Reciprocal roots this close to 1 give a quarter of the error of the usual 1 and 2."""
        return (1.0,) if self.side == 4 else (sqrt(0.5), sqrt(2))

    def filter_transform(self) -> Array:
        """The matrix G for all axes. Each row is divided by the value at its point of that row of Bᵀ."""
        points = [0.0]
        for root in self.roots:
            points += [root, -root]
        rows = [
            point ** np.arange(self.taps) / prod(point - other for other in points if other != point)
            for point in points
        ]
        at_infinity = np.eye(self.taps)[-1]
        g = np.array([*rows, at_infinity])
        return np.kron(g, g) if self.axes == 2 else g

    def layers(self, kernel: Shape) -> int:
        return ceil_div(kernel[-1], self.taps) * prod(kernel[: -self.axes])

    def places_of_taps(self, kernel: Shape) -> Array:
        """For each tap of a filter: its layer, and its row and column in the layer."""
        taps = np.arange(prod(kernel))
        rows = kernel[-2] if self.axes == 2 else 1
        line, x = np.divmod(taps, kernel[-1])
        plane, row = np.divmod(line, rows)
        piece, column = np.divmod(x, self.taps)
        return np.array([piece * prod(kernel[: -self.axes]) + plane, row, column], np.int64)

    def starts(self, size: int, dilation: int) -> Array:
        """The first output of each tile, along a transformed axis that has `size` outputs."""
        blocks = np.arange(0, size, self.outputs * dilation, dtype=np.int64)
        starts: Array = np.add.outer(blocks, np.arange(min(dilation, size))).ravel()
        return starts[starts < size]

    def tile_count(self, size: int, dilation: int) -> int:
        """The length of `starts`."""
        blocks, rest = divmod(size, self.outputs * dilation)
        return blocks * dilation + min(rest, dilation)


class Tiling(NamedTuple):
    """The positions of both grids are tiles."""

    inputs: Grid
    """Its taps are a tile's pixels, as [layers, points]."""
    outputs: Grid
    """Its taps are a tile's outputs. In place of addresses it gives pixels' numbers from 1 on, or else 0."""
    starts_y: Array
    """Two rows: where the tiles start in the input, and in the output. A stride makes them differ."""
    starts_x: Array
    total: int
    """The number of tiles."""


def tiling(windows: Windows, algorithm: Algorithm) -> Tiling:
    """The windows must have no stride along the transformed axes."""
    missing = MOST_AXES - len(windows.counts)
    offsets = ([0],) * missing + windows.offsets
    counts = (1,) * missing + windows.counts
    strides = (1,) * missing + windows.strides
    plain_axes = MOST_AXES - algorithm.axes

    starts = [np.arange(counts[axis], dtype=np.int64) for axis in range(plain_axes)]
    input_offsets = [list(offsets[axis]) for axis in range(plain_axes)]
    output_offsets = [[0] for _ in range(plain_axes)]
    for axis in range(plain_axes, MOST_AXES):
        first, second, *_ = offsets[axis]
        dilation = second - first
        starts.append(algorithm.starts(counts[axis], dilation))
        input_offsets.append([first + dilation * pixel for pixel in range(algorithm.side)])
        output_offsets.append([dilation * output for output in range(algorithm.outputs)])

    # Each piece of the filter's last axis reads only the pixels that some output's window has.
    input_taps: list[tuple[int, ...]] = []
    along_x = offsets[-1]
    for piece in range(0, len(along_x), algorithm.taps):
        pixels = algorithm.outputs - 1 + len(along_x[piece : piece + algorithm.taps])
        shift = along_x[piece] - along_x[0]
        columns = [x + shift if pixel < pixels else _NOWHERE for pixel, x in enumerate(input_offsets[-1])]
        input_taps += product(*input_offsets[:-1], columns)

    batch = windows.image.spec.shape[0]
    tile_counts = tuple(len(along_axis) for along_axis in starts)
    inputs = windows._replace(counts=tile_counts[missing:]).grid(windows.blank())
    # With one byte to a pixel, a pixel's offset is its number.
    numbers = View(np.zeros(0, np.uint8), Spec((batch, 1, *counts), np.dtype(np.uint8)))
    outputs = Windows(image=numbers, offsets=tuple(output_offsets), strides=(1, 1, 1), counts=tile_counts)
    return Tiling(
        inputs=inputs._replace(taps=np.array(input_taps, np.int64), tap_count=len(input_taps)),
        outputs=outputs.grid(None)._replace(image=1),
        starts_y=np.array([starts[1] * strides[1], starts[1]]),
        starts_x=np.concatenate([starts[2], np.zeros(INDIRECTION_SLACK, np.int64)]),
        total=batch * prod(tile_counts),
    )
