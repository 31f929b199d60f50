"""Direct convolution: how its weights are packed and its work is split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from kernelbay import Array, PerfRecord, Spec
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import dtype_name
from kernelbay_numba.arguments import TABLE_SLACK, Direct, flat
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.epilogue import activation_routine, ending_of
from kernelbay_numba.steps.gemm import FMAS_PER_OPERATION
from kernelbay_numba.steps.panels import Panels, add_panels, pack_floats
from kernelbay_numba.steps.walk import View, permuted
from kernelbay_numba.steps.windows import Convolution
from kernelbay_numba.storage import Storage
from kernelbay_numba.target import Target, ceil_div, round_up

_MOST_TABLE_WORDS = 2**16


@dataclass(frozen=True)
class ConvolutionRecord(PerfRecord):
    rows: int
    """The most pixels in a task; under Winograd, the most tiles."""
    kc: int

    def variations(self) -> Iterator["ConvolutionRecord"]:
        yield from (self, replace(self, rows=self.rows // 2), replace(self, rows=self.rows * 2))
        yield from (replace(self, kc=self.kc // 2), replace(self, kc=self.kc * 2))


def default_record(target: Target) -> ConvolutionRecord:
    return ConvolutionRecord(192, target.isa.depth)


def panel_width(target: Target, dtype: str) -> int:
    return target.isa.tiles[0].vectors * target.isa.lanes(dtype)


def pack_filters(target: Target, weights: Array) -> Panels:
    """[groups, filters, depth, ...taps] as panels whose rows go tap by tap."""
    groups, filters = weights.shape[:2]
    b = np.moveaxis(weights, (2, 1), (-2, -1)).reshape(groups, -1, filters)
    return pack_floats(b, panel_width(target, dtype_name(weights.dtype)))


def _pack_at_run_time(launch: NativeLaunch, target: Target, p: Convolution, width: int) -> View:
    rows = contiguous(launch, target, permuted(p.weights, [0, *range(3, p.weights.spec.ndim), 2, 1]))
    b = Spec((p.groups, p.windows.taps * p.depth, p.filters), rows.spec.dtype)
    return add_panels(launch, target, View(rows.address, b), width)


def add_direct(
    launch: NativeLaunch, target: Target, p: Convolution, packed: Panels | None, record: ConvolutionRecord
) -> None:
    dtype, tile, taps = dtype_name(p.weights.spec.dtype), target.isa.tiles[0], p.windows.taps
    width = panel_width(target, dtype)
    per_group = ceil_div(p.filters, width)
    b = packed.array if packed else _pack_at_run_time(launch, target, p, width).address
    rows, panels = split_convolution(target, p, record.rows, width)
    depth = ceil_div(p.depth, ceil_div(p.depth, record.kc))
    taps_per_block = ceil_div(taps, ceil_div(taps, max(1, record.kc // p.depth)))
    ending, activation = ending_of(p.epilogue)
    arguments = Direct._make(
        (
            target.routine("microkernel.multiply", dtype, tile, "indirect"),
            activation_routine(target, dtype, activation),
            *(p.windows.grid(p.windows.blank()), ending, b, p.y),
            *(p.windows.positions, p.groups, p.depth, p.filters),
            *(rows, panels, taps_per_block, depth),
        )
    )
    tasks = ceil_div(p.windows.positions, rows) * ceil_div(p.groups * per_group, panels)
    storage = packed.storage if packed else Storage(dtype, 32)
    scratch = 4 * taps_per_block * depth * width + 8 * taps * (rows + TABLE_SLACK)
    launch.add(
        Step(target.routine("direct.convolve", dtype, width, storage), flat(arguments), tasks, scratch)
    )
    launch.routine = f"direct_{dtype}_{tile.rows}x{width}_{target.isa.name}"


def split_convolution(target: Target, p: Convolution, most_rows: int, width: int) -> tuple[int, int]:
    """The pixels and the panels of a task. Its part of the image stays in the level 2 cache."""
    pixels, taps, mr = p.windows.positions, p.windows.taps, target.isa.tiles[0].rows
    panels = p.groups * ceil_div(p.filters, width)
    pixel_bytes = p.depth * p.weights.spec.dtype.itemsize * min(prod(p.windows.steps), taps)
    rows = min(
        max(target.isa.block_bytes // pixel_bytes, most_rows // 3), most_rows, _MOST_TABLE_WORDS // taps + 1
    )
    wanted = target.task_count(pixels * panels * width * taps * p.depth // FMAS_PER_OPERATION)
    down = ceil_div(pixels, round_up(rows, mr))
    if down > 1:
        down = round_up(down, target.threads)
    across = min(panels, ceil_div(wanted, down))
    down = max(down, min(wanted, target.threads) // across)
    return round_up(ceil_div(pixels, down), mr), ceil_div(panels, across)
