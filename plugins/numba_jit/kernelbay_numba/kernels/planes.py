"""Pools and depthwise convolution on row-major images, with vectors along x.

A node that stands alone, or that opens a model, would spend more on changing its layout than on its windows.
"""

from typing import NamedTuple

import numpy as np

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import Window, ceil_div, round_up, sliding_window
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.kernels.pooling import shares_of_windows
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.operands import input_view, optional_input
from kernelbay_numba.steps.views import Place
from kernelbay_numba.steps.windows import Windows, image_refusal
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word, Words

ROWS_AT_ONCE = 4
"""So many rows share the look-up of a tap, and hide each other's latency."""

# Shorter rows than this leave too many lanes idle.
_LEAST_WIDTH = 16
# A band of about so many elements stays in the level 1 cache.
_BAND_ELEMENTS = 4096
_MOST_BAND_ELEMENTS = 2**22


class PlanesArguments(NamedTuple):
    """An item is a band of output rows of one plane. Its input is first copied into scratch, with padding."""

    x: Elements
    y: Elements
    indices: Words
    weights: Elements
    """For a convolution, [channels, taps]. For a mean, the share of each of a plane's windows."""
    bias: Elements
    taps: Words
    """Two words for each tap: its row and its column in the window."""
    tap_count: Word
    channels: Word
    height: Word
    width: Word
    output_height: Word
    output_width: Word
    pad_top: Word
    pad_left: Word
    stride_y: Word
    window_height: Word
    padded_width: Word
    index_stride_y: Word
    index_stride_x: Word
    rows_per_band: Word
    items: Word
    items_per_task: Word


class Planes(NumbaKernel):
    """Vectors along the rows of a row-major image, which spares a lone node two changes of layout."""

    name = "planes"
    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        x = call.input(0)
        if self.op == "Conv" and call.input(1).shape[:2] != (call.attributes["group"], 1):
            return "is for one filter to each channel"
        window = _window(call)
        if x.ndim > 4 or window.strides[-1] > 2:
            return "takes at most two spatial axes, and a stride of at most 2 along the last"
        rows = window.extents[0] + ROWS_AT_ONCE * window.strides[0] if x.ndim == 4 else 1
        columns = window.output[-1] * window.strides[-1] + window.extents[-1]
        if rows * columns > _MOST_BAND_ELEMENTS or x.size >= 2**31:
            return "is for smaller images and windows"
        return image_refusal(call)

    def cost(self, call: Call, context: Context) -> float:
        """The kernels with channels last cost from 0 upwards. This one wins where they would need copies."""
        is_suited = not call.input(0).strided and call.outputs[0].shape[-1] >= _LEAST_WIDTH
        return -1.0 if is_suited else float("inf")

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        x = contiguous(launch, target, input_view(call, 0))
        window = _window(call)
        batch, channels = x.spec.shape[:2]
        # An image with one spatial axis is a single row.
        height, width = (1, *x.spec.shape[2:])[-2:]
        output_height, output_width = (1, *window.output)[-2:]
        pad_top, pad_left = (0, *window.pads_begin)[-2:]
        stride_y, stride_x = (1, *window.strides)[-2:]
        window_height, window_width = (1, *window.extents)[-2:]
        dilation_y, dilation_x = (1, *window.dilations)[-2:]
        taps = [
            (row, column)
            for row in range(0, window_height, dilation_y)
            for column in range(0, window_width, dilation_x)
        ]

        weights: Place | None = None
        bias = None
        if self.op == "Conv":
            operation = "convolve"
            weights = optional_input(launch, target, call, 1)
            bias = optional_input(launch, target, call, 2)
        elif self.op == "AveragePool":
            operation = "average"
            weights = shares_of_windows(call, window, Windows.of(x, window))
        else:
            operation = "locate_largest" if len(call.outputs) > 1 else "largest"

        lanes = target.isa.lanes(call.dtype)
        padded_width = round_up(round_up(output_width, lanes) * stride_x + window_width, lanes)
        rows_per_band = round_up(ceil_div(_BAND_ELEMENTS, padded_width * stride_y), ROWS_AT_ONCE)
        rows_per_band = min(rows_per_band, output_height)
        items = batch * channels * ceil_div(output_height, rows_per_band)
        is_column_major = call.attributes.get("storage_order")
        arguments = PlanesArguments(
            x=x.address,
            y=Address.output(),
            indices=Address.output(1) if len(call.outputs) > 1 else None,
            weights=weights,
            bias=bias,
            taps=np.array(taps, np.int64),
            tap_count=len(taps),
            channels=channels,
            height=height,
            width=width,
            output_height=output_height,
            output_width=output_width,
            pad_top=pad_top,
            pad_left=pad_left,
            stride_y=stride_y,
            window_height=window_height,
            padded_width=padded_width,
            index_stride_y=1 if is_column_major else width,
            index_stride_x=height if is_column_major else 1,
            rows_per_band=rows_per_band,
            items=items,
            items_per_task=ceil_div(
                items, target.task_count(x.spec.size + call.outputs[0].size * len(taps) // 4)
            ),
        )
        scratch = ((rows_per_band - 1) * stride_y + window_height) * padded_width * x.spec.dtype.itemsize
        function = target.routine("planes.slide", call.dtype, operation, stride_x, output_height > 1)
        launch.add(Step(function, arguments, ceil_div(items, arguments.items_per_task), scratch))
        return launch


def _window(call: Call) -> Window:
    kernel = call.input(1).shape[2:] if len(call.inputs) > 1 else call.attributes["kernel_shape"]
    return sliding_window(call.input(0).shape[2:], kernel, call.attributes)
