"""GroupNormalization and InstanceNormalization, with an activation, in two passes over the image.

The first pass takes the moments of each channel in blocks of pixels that stay in cache. A short step combines
them in float64, and the second pass normalises and activates. The blocks do not depend on the threads, so
neither do the results.
"""

from math import prod
from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Epilogue, NativeLaunch, Step
from kernelbay.ops import CHANNELS_LAST, ceil_div, dtype_name
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.steps.copy import add_copy
from kernelbay_numba.steps.epilogue import (
    EpilogueArguments,
    activation_of,
    activation_refusal,
    epilogue_arguments,
)
from kernelbay_numba.steps.operands import input_view, optional_input, output_view
from kernelbay_numba.steps.views import has_dense_planes, temporary
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Real, Word, even_part, flat

MOMENTS = 3
"""For each block and channel: a rough mean, and the sums of the deviations from it and of their squares."""
COEFFICIENTS = 3
"""For each sample and channel: the mean, factor and shift of y = (x - mean) · factor + shift."""

_PIXELS_IN_PLANE_BLOCK = 4096
# With channels last a block has about so many elements, within the two limits on its pixels. Many short
# blocks would be slow to combine, and the sums over a long one would lose digits.
_ELEMENTS_IN_BLOCK = 2**16
_FEWEST_PIXELS = 64
_MOST_PIXELS = 512


class GroupNormArguments(NamedTuple):
    """An item of a pass is a block of pixels, with all channels if those come last, or else with one."""

    x: Elements
    y: Elements
    scale: Elements
    epilogue: EpilogueArguments
    moments: Elements
    """[samples, blocks, MOMENTS, channels]."""
    coefficients: Elements
    """[samples, COEFFICIENTS, channels]."""
    epsilon: Real
    channels: Word
    groups: Word
    pixels: Word
    """The pixels of one sample."""
    pixels_per_block: Word
    x_sample_stride: Word
    y_sample_stride: Word
    x_stride: Word
    y_stride: Word
    """Both strides lead to the next pixel if the channels come last, and otherwise to the next channel."""
    items: Word
    items_per_task: Word


class GroupNorm(NumbaKernel):
    """One pass for the moments and one to normalise and activate, in either layout."""

    name = "two_passes"
    dtypes = REALS
    follows_layout = True
    takes_slices = True
    in_place = True

    def declines(self, call: Call) -> str | None:
        if any(spec and dtype_name(spec.dtype) != call.dtype for spec in call.inputs):
            return "needs one dtype throughout"
        return activation_refusal(call.attributes.get("activation"), call.dtype)

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        x, result = input_view(call, 0), output_view(call)
        if not x.spec.size:
            return launch
        target = self.target(context)
        samples, channels, *sizes = x.spec.shape
        pixels = prod(sizes)
        itemsize = x.spec.dtype.itemsize

        is_channels_last = channels > 1 and result.spec.is_slice_of_channels
        dense = Spec(x.spec.shape, x.spec.dtype)
        if is_channels_last:
            is_readable = x.spec.is_slice_of_channels
            dense = dense.in_layout(CHANNELS_LAST)
        else:
            is_readable = has_dense_planes(x.spec)
        if not is_readable:
            x = temporary(launch, dense)
            add_copy(launch, target, input_view(call, 0), x)
        y = result if is_channels_last or has_dense_planes(result.spec) else temporary(launch, dense)

        if is_channels_last:
            most_pixels = min(max(_ELEMENTS_IN_BLOCK // channels, _FEWEST_PIXELS), _MOST_PIXELS)
        else:
            most_pixels = _PIXELS_IN_PLANE_BLOCK
        pixels_per_block = even_part(pixels, most_pixels)
        blocks = ceil_div(pixels, pixels_per_block)
        items = samples * blocks * (1 if is_channels_last else channels)
        groups = call.attributes.get("num_groups", channels)
        epilogue = Epilogue(
            bias=optional_input(launch, target, call, 2),
            activation=call.attributes.get("activation"),
            parameters=call.attributes.get("parameters") or (),
        )
        passes = GroupNormArguments(
            x=x.address,
            y=y.address,
            scale=optional_input(launch, target, call, 1),
            epilogue=epilogue_arguments(epilogue),
            moments=launch.reserve(samples * blocks * MOMENTS * channels * itemsize),
            coefficients=launch.reserve(samples * COEFFICIENTS * channels * itemsize),
            epsilon=call.attributes["epsilon"],
            channels=channels,
            groups=groups,
            pixels=pixels,
            pixels_per_block=pixels_per_block,
            x_sample_stride=x.spec.strides[0],
            y_sample_stride=y.spec.strides[0],
            x_stride=x.spec.pixel_stride if is_channels_last else x.spec.strides[1],
            y_stride=y.spec.pixel_stride if is_channels_last else y.spec.strides[1],
            items=items,
            items_per_task=ceil_div(items, target.task_count(x.spec.size)),
        )
        combining_tasks = target.task_count(16 * samples * blocks * channels)
        combining = passes._replace(
            items=samples * groups, items_per_task=ceil_div(samples * groups, combining_tasks)
        )

        layout = "pixels" if is_channels_last else "planes"
        steps = [
            (target.routine(f"group_norm.measure_{layout}", call.dtype), passes),
            (target.routine("group_norm.combine", call.dtype), combining),
            (target.routine(f"group_norm.normalize_{layout}", call.dtype, activation_of(epilogue)), passes),
        ]
        for function, arguments in steps:
            launch.add(Step(function, flat(arguments), ceil_div(arguments.items, arguments.items_per_task)))
        if y is not result:
            add_copy(launch, target, y, result)
        return launch
