"""Depthwise convolution and pooling, which share their loops: a window on each channel alone."""

from collections.abc import Hashable
from typing import NamedTuple

from kernelbay import Array
from kernelbay.native import Address, Epilogue, NativeLaunch, Step, aligned_empty
from kernelbay.ops import ceil_div, dtype_name, round_up
from kernelbay_numba.arguments import Elements, Word, flat
from kernelbay_numba.dtypes import lowest
from kernelbay_numba.steps.convolution import Convolution
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.epilogue import EpilogueArguments, RowStrides, activation_of, epilogue_arguments
from kernelbay_numba.steps.views import Place, View, permuted
from kernelbay_numba.steps.windows import Grid, Windows, indirection_bytes
from kernelbay_numba.target import FMAS_PER_OPERATION, Target

OUTPUTS_AT_ONCE = 7
"""The neighbouring outputs that are worked on together. With seven weights, they fit in 16 registers."""
_LONGEST_PIECE = 32 * OUTPUTS_AT_ONCE


class SlidingArguments(NamedTuple):
    """A line is the outputs along x, and a task is some pieces of lines."""

    grid: Grid
    epilogue: EpilogueArguments
    weights: Elements
    """For a convolution, [taps, channels]. For a mean, the share of each of an image's windows."""
    y: Elements
    y_stride: Word
    residual_stride: Word
    channels: Word
    lines: Word
    width: Word
    piece_width: Word
    pieces_per_task: Word


def pack_depthwise(weights: Array) -> Array:
    """[channels, 1, 1, ...taps] as [taps, channels]."""
    by_channel = weights.reshape(len(weights), -1)
    packed = aligned_empty(by_channel.T.shape, weights.dtype)
    packed[...] = by_channel.T
    return packed


def add_depthwise(
    launch: NativeLaunch, target: Target, convolution: Convolution, packed: Array | None
) -> None:
    weights: Place
    if packed is None:
        channels_last = [*range(1, convolution.weights.spec.ndim), 0]
        weights = contiguous(launch, target, permuted(convolution.weights, channels_last)).address
    else:
        weights = packed
    _add_sliding(
        launch,
        target,
        convolution.windows,
        routine="depthwise",
        variant=activation_of(convolution.epilogue),
        padding=0,
        weights=weights,
        epilogue=convolution.epilogue_with_bias(),
        y=convolution.y,
        strides=convolution.pixel_strides,
    )


def add_pool(launch: NativeLaunch, target: Target, windows: Windows, y: View, shares: Array | None) -> None:
    """Write the largest element of each window or, with `shares`, its mean."""
    averages = shares is not None
    _add_sliding(
        launch,
        target,
        windows,
        routine="pool",
        variant=averages,
        padding=0 if averages else lowest(dtype_name(windows.image.spec.dtype)),
        weights=shares,
        epilogue=epilogue_arguments(Epilogue()),
        y=y.run_time_address,
        strides=RowStrides(result=y.spec.pixel_stride, residual=0),
    )


def _add_sliding(
    launch: NativeLaunch,
    target: Target,
    windows: Windows,
    *,
    routine: str,
    variant: Hashable,
    padding: float,
    weights: Place | None,
    epilogue: EpilogueArguments,
    y: Address,
    strides: RowStrides,
) -> None:
    image = windows.image.spec
    channels = image.shape[1]
    width = windows.counts[-1]
    lines = windows.positions // width
    wanted_tasks = target.task_count(windows.positions * channels * (1 + windows.taps // FMAS_PER_OPERATION))
    pieces_per_line = max(1, wanted_tasks // lines)
    piece_width = min(round_up(ceil_div(width, pieces_per_line), OUTPUTS_AT_ONCE), _LONGEST_PIECE)
    pieces = lines * ceil_div(width, piece_width)
    pieces_per_task = max(1, pieces // wanted_tasks)

    windows, reach, stride = _unrolled_along_x(windows)
    arguments = SlidingArguments(
        grid=windows.grid(windows.blank(padding)),
        epilogue=epilogue,
        weights=weights,
        y=y,
        y_stride=strides.result,
        residual_stride=strides.residual,
        channels=channels,
        lines=lines,
        width=width,
        piece_width=piece_width,
        pieces_per_task=pieces_per_task,
    )
    function = target.routine(f"sliding.{routine}", dtype_name(image.dtype), reach, stride, variant)
    scratch = indirection_bytes(windows.taps, piece_width * stride + reach)
    launch.add(Step(function, flat(arguments), ceil_div(pieces, pieces_per_task), scratch))
    launch.routine = f"{routine}_{reach}s{stride}_{target.isa.name}"


def _unrolled_along_x(windows: Windows) -> tuple[Windows, int, int]:
    """The windows that are left to the grid, with the taps along x and the stride that the code unrolls."""
    along_x = windows.offsets[-1]
    reach = len(along_x)
    stride = windows.strides[-1]
    are_neighbours = list(along_x) == list(range(along_x[0], along_x[0] + reach))
    if not (2 <= reach <= OUTPUTS_AT_ONCE and stride <= 2 and are_neighbours):
        return windows, 1, 1
    rest = windows._replace(offsets=(*windows.offsets[:-1], along_x[:1]), strides=(*windows.strides[:-1], 1))
    return rest, reach, stride
