"""GridSample, for any number of spatial axes."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.images import declines_wide_offsets, with_channels_innermost
from kernelbay_numba.steps.lines import written_densely
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import permuted
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Table, Word

TAPS_PER_AXIS = {"nearest": 1, "linear": 2, "cubic": 4}
PADDINGS = ("zeros", "border", "reflection")

# From so many channels on, it pays to read them as a vector if they lie together, and to bring them together.
_CHANNELS_FOR_VECTORS = 3
_CHANNELS_FOR_A_COPY = 8
# Gathering an element takes the time of copying so many.
_COST_OF_GATHERING = 2
# Finding a point's taps takes the time of so many simple operations on an element.
_COST_PER_POINT = 32


class GridArguments(NamedTuple):
    """A tap is one of the pixels that a point is interpolated from. A block is a vector's width of points."""

    x: Elements
    grid: Elements
    """[batch, points, rank]"""
    y: Elements
    """[batch, channels, points], or [batch, points, channels] if `writes_channels_last`."""
    writes_channels_last: Word
    batch: Word
    channels: Word
    points: Word
    blocks_per_task: Word
    image_stride: Word
    channel_stride: Word
    taps_per_axis: Word
    taps: Word
    padding: Word
    """A position in `PADDINGS`."""
    align_corners: Word
    rank: Word
    axes: Table
    """The size and the stride of each spatial axis, in the grid's order, which is innermost first."""


class GridSample(NumbaKernel):
    """Finds the taps of a vector of points at once, then reads runs of channels or gathers from planes."""

    name = "simd"
    dtypes = FLOAT32
    follows_layout = True

    def declines(self, call: Call) -> str | None:
        if call.input(1).dtype != np.float32:
            return "needs a grid in float32"
        return declines_wide_offsets(call.input(0))

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = output_view(call)
        if not y.spec.size:
            return launch
        target = self.target(context)
        lanes = target.isa.lanes("float32")
        x = input_view(call, 0)
        batch, channels, *sizes = x.spec.shape
        points = prod(y.spec.shape[2:])
        taps_per_axis = TAPS_PER_AXIS[call.attributes["mode"]]
        taps = taps_per_axis ** len(sizes)

        reads_runs = _reads_runs(x.spec, taps_per_image=points * taps)
        if reads_runs:
            x = with_channels_innermost(launch, target, x)
        writes_channels_last = reads_runs and bool(y.spec.strided)
        if writes_channels_last:
            y = permuted(y, (0, *range(2, y.spec.ndim), 1))
        blocks = batch * ceil_div(points, lanes)
        cost = batch * points * (_COST_PER_POINT + channels * taps * (1 if reads_runs else 8))
        blocks_per_task = ceil_div(blocks, target.task_count(cost))
        image_stride, channel_stride, *strides = x.spec.strides

        with written_densely(launch, target, y) as dense:
            arguments = GridArguments(
                x=x.address,
                grid=contiguous(launch, target, input_view(call, 1)).address,
                y=dense.address,
                writes_channels_last=int(writes_channels_last),
                batch=batch,
                channels=channels,
                points=points,
                blocks_per_task=blocks_per_task,
                image_stride=image_stride,
                channel_stride=channel_stride,
                taps_per_axis=taps_per_axis,
                taps=taps,
                padding=PADDINGS.index(call.attributes["padding_mode"]),
                align_corners=call.attributes["align_corners"],
                rank=len(sizes),
                axes=tuple(word for axis in zip(sizes[::-1], strides[::-1]) for word in axis),
            )
            function = target.routine("grid_sample.from_runs" if reads_runs else "grid_sample.from_planes")
            offsets_and_weights = 2 * taps * target.isa.vector_bytes
            launch.add(Step(function, arguments, ceil_div(blocks, blocks_per_task), offsets_and_weights))
        return launch


def _reads_runs(x: Spec, taps_per_image: int) -> bool:
    """Whether to read a pixel's channels as vectors, even if the image must first be copied for that."""
    channels = x.shape[1]
    if x.strides[1] == 1:
        return channels >= _CHANNELS_FOR_VECTORS
    return channels >= _CHANNELS_FOR_A_COPY and taps_per_image * _COST_OF_GATHERING >= prod(x.shape[2:])
