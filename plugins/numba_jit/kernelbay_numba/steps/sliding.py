"""Depthwise convolution and pooling, which share their loops."""

from collections.abc import Hashable
from typing import Any

from kernelbay import Array
from kernelbay.native import Address, Epilogue, NativeLaunch, Step, aligned_empty
from kernelbay.ops import dtype_name
from kernelbay_numba.arguments import BLOCK, TABLE_SLACK, Ending, Sliding, flat
from kernelbay_numba.expression import lowest
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.epilogue import ending_of
from kernelbay_numba.steps.walk import permuted
from kernelbay_numba.steps.windows import Convolution, Windows
from kernelbay_numba.target import Target, ceil_div, round_up

_LONGEST_PIECE = 32 * BLOCK


def pack_depthwise(weights: Array) -> Array:
    """[channels, 1, 1, ...taps] as [taps, channels]."""
    packed = aligned_empty((weights[0].size, len(weights)), weights.dtype)
    packed[...] = weights.reshape(len(weights), -1).T
    return packed


def add_depthwise(launch: NativeLaunch, target: Target, p: Convolution, packed: Array | None) -> None:
    weights: Any = packed
    if packed is None:
        weights = contiguous(launch, target, permuted(p.weights, [*range(1, p.weights.spec.ndim), 0])).address
    ending, activation = ending_of(p.epilogue)
    _add_sliding(
        launch,
        target,
        p.windows,
        0,
        weights,
        p.y,
        ending._replace(bias=p.bias_or_zeros()),
        "depthwise",
        activation,
    )


def add_pool(
    launch: NativeLaunch, target: Target, windows: Windows, y: Address, shares: Array | None
) -> None:
    """The largest of each window, or with `shares` its mean."""
    averages, (ending, _) = shares is not None, ending_of(Epilogue())
    _add_sliding(
        launch,
        target,
        windows,
        0 if averages else lowest(dtype_name(windows.image.spec.dtype)),
        shares,
        y,
        ending,
        "pool",
        averages,
    )


def _add_sliding(
    launch: NativeLaunch,
    target: Target,
    windows: Windows,
    padding: float,
    weights: Any,
    y: Address,
    ending: Ending,
    routine: str,
    variant: Hashable,
) -> None:
    spec, (*outer, along_x), width = windows.image.spec, windows.offsets, windows.counts[-1]
    lines, cost = windows.positions // width, windows.positions * spec.shape[1] * (1 + windows.taps // 6)
    reach, stride = len(along_x), windows.steps[-1]
    if 2 <= reach <= BLOCK and stride <= 2 and list(along_x) == list(range(along_x[0], along_x[0] + reach)):
        windows = windows._replace(offsets=(*outer, along_x[:1]), steps=(*windows.steps[:-1], 1))
    else:
        reach = stride = 1
    tasks = target.task_count(cost)
    piece = min(round_up(ceil_div(width, max(1, tasks // lines)), BLOCK), _LONGEST_PIECE)
    items = lines * ceil_div(width, piece)
    per_task = ceil_div(items, tasks)
    grid = windows.grid(windows.blank(padding))
    arguments = Sliding(grid, ending, weights, y, spec.shape[1], lines, width, piece, per_task)
    function = target.routine(f"sliding.{routine}", dtype_name(spec.dtype), reach, stride, variant)
    scratch = 8 * windows.taps * (piece * stride + reach + TABLE_SLACK)
    launch.add(Step(function, flat(arguments), ceil_div(items, per_task), scratch))
    launch.routine = f"{routine}_{reach}s{stride}_{target.isa.name}"
