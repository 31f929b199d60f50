"""RoiAlign, with many channels of a pixel at once."""

from typing import NamedTuple

from kernelbay import ArgumentError, Call, Context, KernelbayError, OutOfRangeError, PerfRecord
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.kernels.regions import BAD_COORDINATE, BAD_IMAGE
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.images import declines_wide_offsets, with_channels_innermost
from kernelbay_numba.steps.lines import written_densely
from kernelbay_numba.steps.operands import input_view, int64_input, output_view
from kernelbay_numba.steps.views import permuted
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Real, Word, Words, flat

SHORT_RUN = 4
"""Up to so many channels are read in a vector of this width."""

# Where the boxes' sizes decide the samples along each side of a bin, their number can only be guessed.
_TYPICAL_RATIO = 3


class Side(NamedTuple):
    """One spatial axis of the images, and the number of bins along it."""

    size: Word
    stride: Word
    bins: Word


class AlignArguments(NamedTuple):
    """`y` has its channels last. An item is one row of one box's bins."""

    images: Elements
    boxes: Elements
    image_numbers: Words
    y: Elements
    scale: Real
    is_centred: Word
    sampling_ratio: Word
    batch: Word
    image_stride: Word
    channels: Word
    channel_stride: Word
    down: Side
    across: Side
    items: Word
    items_per_task: Word


class RoiAlign(NumbaKernel):
    """Interpolates vectors of channels, from a copy with the channels last if there are boxes enough."""

    name = "simd"
    dtypes = FLOAT32
    follows_layout = True

    def declines(self, call: Call) -> str | None:
        return (
            declines_wide_offsets(call.input(0)) if call.input(0).size else "needs images that are not empty"
        )

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = call.outputs[0]
        if not y.size:
            return launch
        target = self.target(context)
        attributes = call.attributes
        images = input_view(call, 0)
        batch, channels, height, width = images.spec.shape
        box_count, _, bins_down, bins_across = y.shape
        reads = y.size * 4 * (attributes["sampling_ratio"] or _TYPICAL_RATIO) ** 2
        if reads >= images.spec.size:
            images = with_channels_innermost(launch, target, images)
        image_stride, channel_stride, row_stride, column_stride = images.spec.strides
        if channel_stride != 1 and channels > 1:
            reading = "gathers"
        else:
            reading = "short runs" if channels <= SHORT_RUN else "long runs"
        items = box_count * bins_down
        items_per_task = ceil_div(items, target.task_count(reads * (1 if reading == "long runs" else 8)))

        def error(status: int) -> KernelbayError:
            if status == BAD_COORDINATE:
                return ArgumentError("rois and spatial_scale must be finite, and give boxes of a finite size")
            assert status == BAD_IMAGE
            return OutOfRangeError(f"batch_indices holds a number outside [0, {batch - 1}]")

        with written_densely(launch, target, permuted(output_view(call), (0, 2, 3, 1))) as pooled:
            arguments = AlignArguments(
                images=images.address,
                boxes=contiguous(launch, target, input_view(call, 1)).address,
                image_numbers=int64_input(launch, target, call, 2),
                y=pooled.address,
                scale=float(attributes["spatial_scale"]),
                is_centred=int(attributes["coordinate_transformation_mode"] == "half_pixel"),
                sampling_ratio=attributes["sampling_ratio"],
                batch=batch,
                image_stride=image_stride,
                channels=channels,
                channel_stride=channel_stride,
                down=Side(size=height, stride=row_stride, bins=bins_down),
                across=Side(size=width, stride=column_stride, bins=bins_across),
                items=items,
                items_per_task=items_per_task,
            )
            function = target.routine("roi_align.pool", attributes["mode"], reading)
            launch.add(Step(function, flat(arguments), tasks=ceil_div(items, items_per_task), error=error))
        return launch
