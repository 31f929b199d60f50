"""Direct convolution: how its weights are packed and its work is split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array, PerfRecord, Spec
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import ceil_div, dtype_name, round_up
from kernelbay_numba.arguments import Elements, Word, flat
from kernelbay_numba.steps.convolution import Convolution
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.epilogue import EpilogueArguments, activation_routine, epilogue_arguments
from kernelbay_numba.steps.gemm import block_height
from kernelbay_numba.steps.panels import Panels, add_panels, pack_floats
from kernelbay_numba.steps.views import View, permuted
from kernelbay_numba.steps.windows import Grid, indirection_bytes
from kernelbay_numba.target import FMAS_PER_OPERATION, Target, even_part

_MOST_INDIRECTION_WORDS = 2**16


class DirectArguments(NamedTuple):
    """A convolution as a product, whose rows are pixels. Panels are numbered through all the groups."""

    multiply: Word
    activate: Word
    grid: Grid
    epilogue: EpilogueArguments
    b: Elements
    y: Elements
    y_stride: Word
    residual_stride: Word
    pixels: Word
    groups: Word
    depth: Word
    filters: Word
    """The filters of one group, each of which reads `depth` elements under a tap."""
    pixels_per_task: Word
    panels_per_task: Word
    taps_per_block: Word
    depth_per_block: Word


@dataclass(frozen=True)
class ConvolutionRecord(PerfRecord):
    rows: int
    """The most pixels in a task; under Winograd, the most tiles."""
    kc: int

    def variations(self) -> Iterator["ConvolutionRecord"]:
        """This record, and then its neighbours that are worth timing."""
        yield self
        yield replace(self, rows=self.rows // 2)
        yield replace(self, rows=self.rows * 2)
        yield replace(self, kc=self.kc // 2)
        yield replace(self, kc=self.kc * 2)


def default_record(target: Target) -> ConvolutionRecord:
    return ConvolutionRecord(rows=192, kc=target.isa.depth)


def pack_filters(target: Target, weights: Array) -> Panels:
    """[groups, filters, depth, ...taps] as panels whose rows go tap by tap."""
    groups, filters = weights.shape[:2]
    # Each filter is rearranged by itself, since it fits in the cache. Packing then transposes the whole.
    b = np.moveaxis(weights, 2, -1).reshape(groups, filters, -1).swapaxes(1, 2)
    return pack_floats(b, target.isa.panel_width(dtype_name(weights.dtype)))


def _pack_at_run_time(launch: NativeLaunch, target: Target, convolution: Convolution) -> Panels:
    weights = convolution.weights
    dtype = dtype_name(weights.spec.dtype)
    tap_axes = range(3, weights.spec.ndim)
    by_tap = contiguous(launch, target, permuted(weights, [0, *tap_axes, 2, 1]))
    shape = (convolution.groups, convolution.windows.taps * convolution.depth, convolution.filters)
    b = View(by_tap.address, Spec(shape, weights.spec.dtype))
    panels = add_panels(launch, target, b, target.isa.panel_width(dtype))
    return Panels(panels.address, dtype, bits=8 * weights.spec.dtype.itemsize)


def add_direct(
    launch: NativeLaunch, target: Target, convolution: Convolution, packed: Panels | None, record: PerfRecord
) -> None:
    assert isinstance(record, ConvolutionRecord)
    if packed is None:
        packed = _pack_at_run_time(launch, target, convolution)
    windows = convolution.windows
    element = convolution.weights.spec.dtype
    dtype = dtype_name(element)
    tile = target.isa.tiles[0]
    width = target.isa.panel_width(dtype)
    panels = convolution.groups * ceil_div(convolution.filters, width)
    pixels_per_task, panels_per_task = _split(target, convolution, panels, width, most_pixels=record.rows)
    depth_per_block = even_part(convolution.depth, record.kc)
    taps_per_block = even_part(windows.taps, max(1, record.kc // convolution.depth))
    arguments = DirectArguments(
        multiply=target.routine("microkernel.multiply", dtype, tile, "indirect"),
        activate=activation_routine(target, dtype, convolution.epilogue),
        grid=windows.grid(windows.blank()),
        epilogue=epilogue_arguments(convolution.epilogue),
        b=packed.array,
        y=convolution.y,
        y_stride=convolution.pixel_strides.result,
        residual_stride=convolution.pixel_strides.residual,
        pixels=windows.positions,
        groups=convolution.groups,
        depth=convolution.depth,
        filters=convolution.filters,
        pixels_per_task=pixels_per_task,
        panels_per_task=panels_per_task,
        taps_per_block=taps_per_block,
        depth_per_block=depth_per_block,
    )
    function = target.routine("direct.convolve", dtype, width, packed.storage)
    tasks = ceil_div(windows.positions, pixels_per_task) * ceil_div(panels, panels_per_task)
    unpacked_bytes = taps_per_block * depth_per_block * width * element.itemsize
    scratch = unpacked_bytes + indirection_bytes(windows.taps, pixels_per_task)
    launch.add(Step(function, flat(arguments), tasks, scratch))
    launch.routine = f"direct_{dtype}_{tile.rows}x{width}_{target.isa.name}"


def _split(
    target: Target, convolution: Convolution, panels: int, width: int, most_pixels: int
) -> tuple[int, int]:
    """The pixels and the panels of a task. Its part of the image stays in the level 2 cache."""
    windows = convolution.windows
    pixels = windows.positions
    mr = target.isa.tiles[0].rows
    new_pixels_per_window = min(prod(windows.strides), windows.taps)
    bytes_per_window = new_pixels_per_window * convolution.depth * convolution.weights.spec.dtype.itemsize
    fitting_in_cache = max(target.isa.block_bytes // bytes_per_window, most_pixels // 3)
    rows = min(fitting_in_cache, most_pixels, _MOST_INDIRECTION_WORDS // windows.taps + 1)

    multiply_adds = pixels * panels * width * windows.taps * convolution.depth
    wanted = target.task_count(multiply_adds // FMAS_PER_OPERATION)
    down = ceil_div(pixels, round_up(rows, mr))
    if down > 1:
        down = round_up(down, target.threads)
    across = min(panels, ceil_div(wanted, down))
    down = max(down, min(wanted, target.threads) // across)
    return block_height(pixels, down, mr), ceil_div(panels, across)
