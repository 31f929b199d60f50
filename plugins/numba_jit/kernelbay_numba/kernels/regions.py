"""MaxRoiPool, with all the channels of a pixel at once."""

from typing import NamedTuple

from kernelbay import ArgumentError, Call, Context, KernelbayError, OutOfRangeError, PerfRecord
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import CHANNELS_LAST, ceil_div
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.views import permuted, temporary
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Real, Word

BAD_COORDINATE = 1
BAD_IMAGE = 2
# The sizes of the boxes are data, so the cost of a bin can only be guessed.
_TYPICAL_PIXELS_PER_BIN = 8


class RegionArguments(NamedTuple):
    """`images` and `y` have their channels last."""

    images: Elements
    boxes: Elements
    y: Elements
    scale: Real
    batch: Word
    height: Word
    width: Word
    channels: Word
    bins_down: Word
    bins_across: Word
    box_count: Word
    boxes_per_task: Word


class MaxRoiPool(NumbaKernel):
    """Pools with the channels last, between two copies that transpose."""

    name = "simd"
    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        return None if call.input(0).size else "needs images that are not empty"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = call.outputs[0]
        if not y.size:
            return launch
        target = self.target(context)
        batch, channels, height, width = call.input(0).shape
        box_count, _, bins_down, bins_across = y.shape
        boxes_per_task = ceil_div(box_count, target.task_count(y.size * _TYPICAL_PIXELS_PER_BIN))
        pooled = temporary(launch, y.in_layout(CHANNELS_LAST))
        arguments = RegionArguments(
            images=contiguous(launch, target, permuted(input_view(call, 0), (0, 2, 3, 1))).address,
            boxes=contiguous(launch, target, input_view(call, 1)).address,
            y=pooled.address,
            scale=float(call.attributes["spatial_scale"]),
            batch=batch,
            height=height,
            width=width,
            channels=channels,
            bins_down=bins_down,
            bins_across=bins_across,
            box_count=box_count,
            boxes_per_task=boxes_per_task,
        )

        def error(status: int) -> KernelbayError:
            if status == BAD_IMAGE:
                return OutOfRangeError(f"the first column of rois holds a number outside [0, {batch - 1}]")
            return ArgumentError("rois and spatial_scale must be finite, and give coordinates below 2**31")

        function = target.routine("regions.max_pool")
        launch.add(Step(function, arguments, tasks=ceil_div(box_count, boxes_per_task), error=error))
        add_copy(launch, target, pooled, output_view(call))
        return launch
