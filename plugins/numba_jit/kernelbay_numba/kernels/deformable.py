"""Deformable convolution, as a matrix product with the sampled windows."""

from collections.abc import Iterable
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, GemmProblem, Matrices, NativeLaunch, Step
from kernelbay.ops import ceil_div, sliding_window
from kernelbay_numba.dtypes import FLOAT32
from kernelbay_numba.steps.copy import add_copy, contiguous
from kernelbay_numba.steps.elementwise import add_function
from kernelbay_numba.steps.gemm import Gemm, default_gemm_record
from kernelbay_numba.steps.operands import input_view, optional_input
from kernelbay_numba.steps.views import View, permuted
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Target, Word, Words

# The windows take `taps` times the memory of the image, so a large image is done a block at a time.
_BLOCK_BYTES = 4 << 20
# Finding a sample's corners and their weights takes the time of so many simple operations.
_COST_PER_SAMPLE = 64


class SamplingArguments(NamedTuple):
    """windows[group, pixel, tap, channel of the group], for a block of one image's output pixels."""

    image: Elements
    """With its channels last."""
    offsets: Elements
    mask: Elements
    """Null if there is none."""
    windows: Elements
    zeros: Elements
    """The channels of a pixel outside the image."""
    tap_positions: Words
    """The row and the column of each tap, in the first output's window."""
    height: Word
    width: Word
    channels: Word
    output_width: Word
    output_pixels: Word
    row_step: Word
    column_step: Word
    taps: Word
    group_channels: Word
    offset_group_channels: Word
    run: Word
    """So many neighbouring channels are in one group and in one offset group."""
    first_pixel: Word
    pixels: Word
    pixels_per_task: Word


class Deformable(NumbaKernel):
    """Interpolates whole runs of channels, which share their offsets, and then multiplies."""

    name = "gemm"
    dtypes = FLOAT32

    def declines(self, call: Call) -> str | None:
        if call.input(0).ndim != 4:
            return "takes two spatial axes"
        return None if call.input(1).size else "needs weights that are not empty"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        y = call.outputs[0]
        if not y.size:
            return launch
        target = self.target(context)
        weights = _weights_by_tap(launch, target, call)
        groups, filters, window_size = weights.spec.shape
        itemsize = y.dtype.itemsize
        pixels = prod(y.shape[2:])
        block = min(pixels, ceil_div(_BLOCK_BYTES, groups * window_size * itemsize))
        sums = launch.reserve(groups * block * filters * itemsize)
        bias = optional_input(launch, target, call, 3)

        for image, sampling in _blocks(launch, target, call, block):
            count = sampling.pixels
            function = target.routine("deformable.sample")
            launch.add(Step(function, sampling, tasks=ceil_div(count, sampling.pixels_per_task)))
            problem = GemmProblem(
                batch=(groups,),
                m=count,
                n=filters,
                k=window_size,
                a=Matrices(sampling.windows, window_size, 1, batch_strides=(count * window_size,)),
                b=Matrices(weights.run_time_address, 1, window_size, batch_strides=(filters * window_size,)),
                c=sums,
            )
            Gemm(target, "float32").add_steps(launch, problem, None, default_gemm_record(target))
            result = View(sums, Spec((groups, count, filters), y.dtype))
            if bias is not None:
                add_function(
                    launch, target, "Add", result, View(bias, Spec((groups, 1, filters), y.dtype)), result
                )
            start = Address.output().plus(
                (image * groups * filters * pixels + sampling.first_pixel) * itemsize
            )
            in_output = Spec(result.spec.shape, y.dtype, (filters * pixels, 1, pixels))
            add_copy(launch, target, result, View(start, in_output))
        return launch


def _weights_by_tap(launch: NativeLaunch, target: Target, call: Call) -> View:
    """The weights as [groups, filters of a group, taps · channels of a group]."""
    weights = contiguous(launch, target, permuted(input_view(call, 1), (0, 2, 3, 1)))
    groups = call.attributes["group"]
    all_filters, *window = weights.spec.shape
    return View(weights.address, Spec((groups, all_filters // groups, prod(window)), weights.spec.dtype))


def _blocks(
    launch: NativeLaunch, target: Target, call: Call, block: int
) -> Iterable[tuple[int, SamplingArguments]]:
    """For each block of at most `block` output pixels, the number of its image and how to sample it."""
    batch, channels, height, width = call.input(0).shape
    window = sliding_window((height, width), call.input(1).shape[2:], call.attributes)
    itemsize = call.input(0).dtype.itemsize
    taps = prod(window.kernel)
    pixels = prod(window.output)
    offset_groups = call.attributes["offset_group"]
    group_channels = channels // call.attributes["group"]
    run = gcd(group_channels, channels // offset_groups)
    tap_positions = np.array(list(np.ndindex(window.kernel)), np.int64) * window.dilations - window.pads_begin
    zeros = np.zeros(run, np.float32)

    images = contiguous(launch, target, permuted(input_view(call, 0), (0, 2, 3, 1))).run_time_address
    offsets = contiguous(launch, target, input_view(call, 2)).run_time_address
    masks = optional_input(launch, target, call, 4)
    mask_bytes = offset_groups * taps * pixels * itemsize
    windows = launch.reserve(block * taps * channels * itemsize)
    for image in range(batch):
        for first_pixel in range(0, pixels, block):
            count = min(block, pixels - first_pixel)
            cost = count * taps * (channels + channels // run * _COST_PER_SAMPLE)
            sampling = SamplingArguments(
                image=images.plus(image * height * width * channels * itemsize),
                offsets=offsets.plus(image * 2 * mask_bytes),
                mask=None if masks is None else masks.plus(image * mask_bytes),
                windows=windows,
                zeros=zeros,
                tap_positions=tap_positions,
                height=height,
                width=width,
                channels=channels,
                output_width=window.output[1],
                output_pixels=pixels,
                row_step=window.strides[0],
                column_step=window.strides[1],
                taps=taps,
                group_channels=group_channels,
                offset_group_channels=channels // offset_groups,
                run=run,
                first_pixel=first_pixel,
                pixels=count,
                pixels_per_task=ceil_div(count, target.task_count(cost)),
            )
            yield image, sampling
