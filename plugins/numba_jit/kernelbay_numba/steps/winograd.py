"""Winograd convolution: how its weights are transformed and its work is split."""

import numpy as np

from kernelbay import Array, Spec
from kernelbay.native import NativeLaunch, Step, weight_memory
from kernelbay.ops import CHANNELS_LAST, dtype_name
from kernelbay_numba.arguments import TABLE_SLACK, Winograd, flat
from kernelbay_numba.steps.copy import add_fill, temporary
from kernelbay_numba.steps.direct import ConvolutionRecord, add_direct, default_record, panel_width
from kernelbay_numba.steps.epilogue import ending_of
from kernelbay_numba.steps.walk import View
from kernelbay_numba.steps.windows import Convolution, Windows
from kernelbay_numba.target import Target, ceil_div, round_up
from kernelbay_numba.winograd import Algorithm


def transformed_filters(target: Target, algorithm: Algorithm, weights: Array) -> Array:
    """[filters, channels, r, r] as U: [panels, points, channels, NR]. It is worked out in float64."""
    (filters, channels), g = weights.shape[:2], algorithm.filter_transform()
    width, both_ways = panel_width(target, dtype_name(weights.dtype)), np.kron(g, g)
    u = weight_memory((ceil_div(filters, width), len(both_ways), channels, width), weights.dtype)
    u[-1] = 0
    with np.errstate(all="ignore"):
        for panel, first in zip(u, range(0, filters, width)):
            taps = weights[first : first + width].transpose(1, 2, 3, 0).astype(np.float64, order="C")
            points = both_ways @ taps.reshape(channels, algorithm.taps**2, -1)
            panel[..., : points.shape[-1]] = points.swapaxes(0, 1)
    return u


def split_tiles(target: Target, tiles: int, panels: int, most_tiles: int) -> tuple[int, int]:
    """The tiles and the panels of a task. Each task transforms its own tiles, so those are split first."""
    down = ceil_div(tiles, most_tiles)
    if 2 * tiles >= most_tiles * target.threads:
        down = round_up(down, target.threads)
    per_task = ceil_div(tiles, down)
    if down > 2 * target.threads:
        per_task = round_up(per_task, target.isa.tiles[0].rows)
    return per_task, ceil_div(panels, ceil_div(target.threads, down))


def add_winograd(
    launch: NativeLaunch,
    target: Target,
    p: Convolution,
    algorithm: Algorithm,
    u: Array,
    record: ConvolutionRecord,
) -> None:
    image, side, outputs = p.windows.image.spec, algorithm.side, algorithm.outputs
    dtype, tile = dtype_name(image.dtype), target.isa.tiles[0]
    width, counts = panel_width(target, dtype), tuple(ceil_div(count, outputs) for count in p.windows.counts)
    offsets = tuple(range(taps[0], taps[0] + side) for taps in p.windows.offsets)
    inputs = Windows(p.windows.image, offsets, (outputs, outputs), counts)
    y = Spec((image.shape[0], p.filters, *p.windows.counts), image.dtype).in_layout(CHANNELS_LAST)
    results = inputs._replace(image=View(p.y, y), offsets=(range(outputs),) * 2)
    tiles, panels = split_tiles(target, inputs.positions, len(u), record.rows)
    ending, activation = ending_of(p.epilogue)
    spoiled = temporary(launch, Spec((1,), np.dtype(np.int64)))
    add_fill(launch, target, spoiled)
    arguments = Winograd._make(
        (
            target.routine("microkernel.multiply", dtype, tile),
            *(inputs.grid(inputs.blank()), results.grid(None), ending._replace(bias=p.bias_or_zeros())),
            *(u, spoiled.address, inputs.positions, p.depth, p.filters, tiles, panels),
            ceil_div(p.depth, ceil_div(p.depth, record.kc)),
        )
    )
    per_point = (tiles * (round_up(p.depth, 16) + width) + 64) * image.dtype.itemsize + 8 * (
        tiles + TABLE_SLACK
    )
    function = target.routine("winograd.convolve", dtype, width, algorithm, activation)
    tasks = ceil_div(inputs.positions, tiles) * ceil_div(len(u), panels)
    launch.add(Step(function, flat(arguments), tasks, side * side * per_point))

    # The transforms spread a NaN or an infinity over its whole tile, so such a call is done again directly.
    first = len(launch.steps)
    add_direct(launch, target, p, None, default_record(target))
    guard = target.routine("winograd.if_spoiled")
    launch.steps[first:] = [
        Step(guard, (spoiled.address, step.function, step.tasks, *step.arguments), 1, step.scratch)
        for step in launch.steps[first:]
    ]
    launch.routine = f"winograd_f{outputs}x{algorithm.taps}_{dtype}_{tile.rows}x{width}_{target.isa.name}"
