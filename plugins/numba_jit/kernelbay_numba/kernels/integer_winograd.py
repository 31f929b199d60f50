"""Winograd's F(2, 3) on bytes: one step turns each tile into its 16 points, and another multiplies them.

ScaledWinogradConv rounds the points to bytes. For the other convolutions they stay whole, in int16.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import NativeLaunch, Step, weight_memory
from kernelbay.ops import ceil_div, round_up, sliding_window
from kernelbay_numba.kernels.integers import (
    IntegerConv,
    IntegerConvAdd,
    ScaledConv,
    constant_weight_zero,
    convolution_of,
    has_constant_weights,
    quantization_of,
    weights_of,
    zero_point_of,
)
from kernelbay_numba.steps.integers import (
    IntegerArguments,
    PackedIntegers,
    Split,
    WordForm,
    integer_arguments,
    integer_tile,
    integer_variant,
    pack_integers,
    values_per_word,
)
from kernelbay_numba.steps.operands import input_view
from kernelbay_numba.steps.views import Place, View
from kernelbay_numba.steps.windows import Grid, Windows, indirection_bytes
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import FMAS_PER_OPERATION, Elements, Target, Word, flat

POINTS = 16
SUM_POINT = 5
"""This point is a sum of four pixels, and keeps their zero point. The others are differences."""
DIFFERENCE_ZERO = 128
"""The zero point of a difference, in the forms of words that hold unsigned bytes."""

# The transform takes whole vectors of channels, and the widest vector holds so many.
_FEWEST_CHANNELS = 32
_MOST_TILES_TRANSFORMED = 64
# The sums of so many of the micro-kernel's tiles, at all points, stay in the level 2 cache.
_REGISTER_TILES_PER_TASK = 9
_TASKS_PER_THREAD = 4
_OUTPUT_TRANSFORM = np.array([[1, 1, 1, 0], [0, 1, -1, -1]], np.int32)
# This is twice the usual transform, so that it gives integers. The outputs are then four times the sums.
_FILTER_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32)
_MOST_EXACT_CHANNELS = (2**31 - 1) // (4 * 9 * 255**2)
# Without VNNI, a multiply-add of points, with its share of the transforms, takes about so many percent of the
# time of a direct one. A float here would tie a launch's formulas to one size.
_PERCENT_FOR_EXACT_POINTS = 160
_FEWEST_FILTERS = 32


class TransformArguments(NamedTuple):
    """The positions of the grid are tiles, and its taps their pixels."""

    grid: Grid
    zero: Word
    points: Word
    """The address of the result: [tiles, points, channels], with `tile_stride` words to a tile."""
    tile_stride: Word
    tiles: Word
    channels: Word
    tiles_per_task: Word


class WinogradArguments(NamedTuple):
    product: IntegerArguments
    """Its pixels are tiles, and its column sums are those of the point that is a sum."""
    points: Elements
    tile_stride: Word
    offsets: Elements
    """For each of a tile's outputs and each filter, what the differences' zero point adds to the sum."""
    height: Word
    width: Word
    """The size of the result."""


class _PackedPoints(NamedTuple):
    panels: Place
    """As [panels, points, words, NR]."""
    column_sums: Array
    offsets: Array
    form: WordForm


class _IntegerWinograd(NumbaKernel):
    layout = IntegerConv.layout
    _rounds_points: bool

    def declines(self, call: Call) -> str | None:
        if not has_constant_weights(call) or zero_point_of(call).spec.value is None:
            return "needs constant weights and constant zero points"
        if call.input(0).shape[1] < _FEWEST_CHANNELS:
            return f"needs at least {_FEWEST_CHANNELS} channels"
        if not call.input(0).size or not weights_of(call).spec.size:
            return "needs inputs that are not empty"
        return None

    def _points_of_weights(self, call: Call) -> Array:
        """As [points, filters, channels]."""
        raise NotImplementedError

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> _PackedPoints:
        by_point = self._points_of_weights(call)
        filters = by_point.shape[1]
        # Each point is packed as a group, and then the points of one panel are brought together.
        packed = pack_integers(
            self.target(context),
            by_point,
            zero=None,
            is_rectified=False,
            form=None if self._rounds_points else "pairs",
        )
        by_panel = np.asarray(packed.panels).swapaxes(0, 1)
        panels = weight_memory(by_panel.shape, by_panel.dtype)
        panels[...] = by_panel
        sums = np.asarray(packed.column_sums).reshape(POINTS, filters)
        zeros = np.where(np.arange(POINTS) == SUM_POINT, 0, DIFFERENCE_ZERO).astype(np.int32)
        offsets = (np.kron(_OUTPUT_TRANSFORM, _OUTPUT_TRANSFORM) * zeros) @ sums
        return _PackedPoints(
            panels=panels, column_sums=sums[SUM_POINT].copy(), offsets=offsets, form=packed.form
        )

    def reshape(
        self, call: Call, prepared: _PackedPoints, record: PerfRecord, context: Context
    ) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        x = input_view(call, 0)
        channels = x.spec.shape[1]
        _, filters, height, width = call.outputs[0].shape
        pads = sliding_window(x.spec.shape[2:], (3, 3), call.attributes).pads_begin
        tiles = Windows(
            image=x,
            offsets=tuple(range(-pad, 4 - pad) for pad in pads),
            strides=(2, 2),
            counts=(ceil_div(height, 2), ceil_div(width, 2)),
        )
        quantization = quantization_of(launch, target, call)
        # The weights are packed, so only the shape of their points counts.
        weights = View(prepared.panels, Spec((1, filters, channels, 4, 4), weights_of(call).spec.dtype))
        convolution = convolution_of(launch, target, call, tiles, weights)
        words = ceil_div(channels, values_per_word(prepared.form))
        # One more cache line keeps the rows that the micro-kernel reads together out of one set of the cache.
        tile_stride = POINTS * words + 16
        points = launch.reserve(Spec((tiles.positions, tile_stride), np.dtype(np.int32)).nbytes)

        task_count = target.task_count(POINTS * tiles.positions * channels // 4)
        tiles_per_task = min(ceil_div(tiles.positions, task_count), _MOST_TILES_TRANSFORMED)
        transform = TransformArguments(
            grid=tiles.grid(tiles.blank(quantization.zero.spec.tolist()[0])),
            zero=quantization.zero.address,
            points=points,
            tile_stride=tile_stride,
            tiles=tiles.positions,
            channels=channels,
            tiles_per_task=tiles_per_task,
        )
        function = target.routine(
            "integer_winograd.transform", prepared.form, call.dtype, self._rounds_points
        )
        tasks = ceil_div(tiles.positions, tiles_per_task)
        launch.add(Step(function, flat(transform), tasks, indirection_bytes(POINTS, tiles_per_task)))

        panel_width = target.isa.panel_width("int32")
        panels = ceil_div(filters, panel_width)
        split = _split(target, tiles.positions, filters, words, integer_tile(target.isa, prepared.form).rows)
        packed = PackedIntegers(panels=prepared.panels, column_sums=prepared.column_sums, form=prepared.form)
        arguments = WinogradArguments(
            product=integer_arguments(target, convolution, quantization, packed, split, reads_in_place=False),
            points=points,
            tile_stride=tile_stride,
            offsets=prepared.offsets,
            height=height,
            width=width,
        )
        variant = integer_variant(convolution, quantization, prepared.form, reads_in_place=False)
        function = target.routine("integer_winograd.multiply", panel_width, variant, self._rounds_points)
        tasks = ceil_div(tiles.positions, split.pixels) * ceil_div(panels, split.panels)
        scratch = 4 * POINTS * (split.pixels + 1) * panel_width
        launch.add(Step(function, flat(arguments.product) + list(arguments[1:]), tasks, scratch))
        launch.routine = f"winograd_f2x3_int{32 // values_per_word(prepared.form)}_{target.isa.name}"
        return launch


class ScaledWinogradConv(_IntegerWinograd):
    """Exact products of the rounded points, with the output transform and the epilogue done in cache."""

    name = "exact"
    dtypes = ScaledConv.dtypes
    laid_out = ScaledConv.laid_out
    takes_slices = True
    _rounds_points = True

    def _points_of_weights(self, call: Call) -> Array:
        weights = np.asarray(call.input(1).value)
        return np.moveaxis(weights.reshape(*weights.shape[:2], POINTS), -1, 0)


class WinogradConv(_IntegerWinograd):
    """Winograd's F(2, 3) in int16, whose sums are exactly those of the direct convolution."""

    name = "winograd_f2x3"
    dtypes = IntegerConv.dtypes
    laid_out = IntegerConv.laid_out
    _rounds_points = False

    def declines(self, call: Call) -> str | None:
        attributes = call.attributes
        steps = (*(attributes["strides"] or ()), *(attributes["dilations"] or ()))
        if weights_of(call).spec.shape[2:] != (3, 3) or attributes["group"] != 1 or prod(steps) != 1:
            return "is for one group of 3×3 filters, with no stride and no dilation"
        if call.input(0).shape[1] > _MOST_EXACT_CHANNELS:
            return f"could overflow with more than {_MOST_EXACT_CHANNELS} channels"
        return super().declines(call)

    def cost(self, call: Call, context: Context) -> float:
        """Its time less that of the direct kernel, whose own cost is 0."""
        _, filters, height, width = call.outputs[0].shape
        if self.target(context).isa.has_vnni or filters < _FEWEST_FILTERS:
            return 1
        tiles = ceil_div(height, 2) * ceil_div(width, 2)
        return _PERCENT_FOR_EXACT_POINTS * POINTS * tiles - 100 * 9 * height * width

    def _points_of_weights(self, call: Call) -> Array:
        weights = np.asarray(weights_of(call).spec.value)
        # float32 holds these integers exactly, and NumPy multiplies it faster.
        centred = weights.astype(np.float32)
        if (zero := constant_weight_zero(call)) is not None:
            centred -= zero.reshape(-1, 1, 1, 1)
        points = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM) @ centred.reshape(-1, 9).T
        return np.reshape(points, (POINTS, *weights.shape[:2]))


class WinogradConvAdd(WinogradConv):
    """Winograd's F(2, 3) in int16, whose exact result is added to a residual while it is in cache."""

    laid_out = IntegerConvAdd.laid_out


class WinogradScaledConv(WinogradConv):
    """Winograd's F(2, 3) in int16, whose exact sums go through a float epilogue."""

    dtypes = ScaledConv.dtypes
    laid_out = ScaledConv.laid_out
    takes_slices = True


def _split(target: Target, tiles: int, filters: int, words: int, mr: int) -> Split:
    """Threads share out whichever is larger, the weights or the points, so that it is read only once."""
    panels = ceil_div(filters, target.isa.panel_width("int32"))
    worthwhile = target.task_count(POINTS * tiles * filters * words // FMAS_PER_OPERATION)
    wanted = min(worthwhile, _TASKS_PER_THREAD * target.threads)
    threads = min(wanted, target.threads)
    shares_out_panels = filters > tiles and panels >= threads
    down = ceil_div(tiles, _REGISTER_TILES_PER_TASK * mr)
    if not shares_out_panels:
        down = round_up(down, threads)
    across = min(panels, round_up(ceil_div(wanted, down), threads if shares_out_panels else 1))
    tiles_per_task = ceil_div(tiles, down)
    return Split(
        pixels=tiles_per_task,
        panels=ceil_div(panels, across),
        pixels_per_block=tiles_per_task,
        shares_out_panels=shares_out_panels,
    )
