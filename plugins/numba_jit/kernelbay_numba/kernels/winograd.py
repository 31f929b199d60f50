"""Winograd's minimal filtering F(m, r): a tile of m × m outputs of an r × r filter from fewer products.

    Y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A

Here g is a filter and d the tile's (m + r - 1)² pixels. U = G g Gᵀ is worked out once. The polynomials
behind the matrices are evaluated at 0, at ±root for each root, and at infinity, in that order.
`steps/tiling.py` says how filters of one or three axes, and dilated ones, are brought into this form.

The transforms mix all the pixels of a tile, so every output gets a rounding error in proportion to the
largest of them, even if that lies outside its own window. A guard keeps this harmless. The mass of a window
is the sum of its elements' magnitudes, each weighted by how strongly the filters read its channel. That is
also the scale of a direct sum's error. An output is computed again, directly, if

- its window has much less mass than another of its tile;
- one element holds much of that mass, since a filter's weight for it may happen to be tiny; or
- the tile holds something that is not finite, or could overflow.

Mass says nothing about a filter that ignores a part of its window, as a mask or an identity does. Such
weights are not transformed at all, and the whole convolution is direct.
"""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple, Self

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord
from kernelbay.native import CACHE_LINE, NativeLaunch, Step, weight_memory
from kernelbay.ops import Window, ceil_div, dtype_name, round_up
from kernelbay_numba.steps.convolution import Convolution, ConvolutionKernel, estimated_cost, window_of
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.direct import ConvolutionRecord, add_direct, default_record, pack_filters
from kernelbay_numba.steps.epilogue import EpilogueArguments, activation_of
from kernelbay_numba.steps.panels import Panels
from kernelbay_numba.steps.tiling import Algorithm, tiling
from kernelbay_numba.steps.views import permuted
from kernelbay_numba.steps.windows import FEW_CHANNELS, Grid, indirection_bytes
from kernelbay_numba.toolkit import (
    FMAS_PER_OPERATION,
    Elements,
    InstructionSet,
    Target,
    Word,
    Words,
    even_part,
    flat,
)

MOST_MASS_RATIO = 32
"""How far a window's mass may lie below the greatest of its tile. Trained ResNets stay under 10."""
MOST_SHARE_OF_ONE_ELEMENT = 1 / 4
"""With at least four large terms in a sum, it is most unlikely that all of their weights are tiny."""
MOST_MASS = 2.0**64
"""Up to this mass nothing overflows in float32, even in a channel that has the least strength."""
CHANNELS_PER_DIRECT_BLOCK = 16
"""The channels whose windows are gathered at a time, for outputs that are computed again."""

# So many rows of a panel stay in cache while they are transformed. With fewer, the threads that pack would
# spend their time passing the GIL to one another.
_ROWS_AT_A_TIME = 64

# Even a channel that no filter reads has this strength, so that a huge value in it is noticed.
_LEAST_STRENGTH = 2.0**-40
# A filter or a channel that is so much weaker than the strongest has died in training.
_DEAD = 2.0**-16
# A weight that is so much smaller than is usual for its filter and channel counts as absent. One trained
# weight in a few thousand is, and a filter may lack less than one of its taps.
_NEGLIGIBLE = 2.0**-12
_MOST_NEGLIGIBLE_SHARE = 1 / 32
_MOST_NEGLIGIBLE_TAPS = 25 / 32
# The room for direct sums grows with the taps. This admits 5 × 5 × 5.
_MOST_TAPS = 128

# Transforming one point of one channel of a tile takes the time of so many multiply-adds.
_COST_PER_POINT = 14
# A task reads its whole panels of filters, and with fewer tiles than this it would mostly wait for them.
_FEWEST_TILES = 12

# A step does any of the three phases. These are their flags.
INPUT_PHASE = 1
PRODUCT_PHASE = 2
OUTPUT_PHASE = 4


ALGORITHMS = (
    Algorithm(outputs=4, taps=3),
    Algorithm(outputs=2, taps=3),
    Algorithm(outputs=2, taps=5),
    Algorithm(outputs=4, taps=3, axes=1),
)


class WinogradArguments(NamedTuple):
    """The grids and the starts are those of a `Tiling`."""

    multiply: Word
    inputs: Grid
    outputs: Grid
    starts_y: Words
    starts_x: Words
    y: Elements
    y_stride: Word
    residual_stride: Word
    epilogue: EpilogueArguments
    u: Elements
    """The transformed filters, as [panels, points, layers × channels, NR]."""
    strengths: Elements
    """What an element of each channel counts for in a window's mass."""
    weights: Elements
    """The filters as they were given, [filters, channels, taps]. They are read only by direct sums."""
    taps: Word
    tap_pixels: Words
    """For each of those taps, the pixel of a tile that it reads for the tile's first output."""
    layers: Word
    whole_layers: Word
    short_taps: Word
    """The taps of each layer after the whole ones."""
    tiles: Word
    channels: Word
    filters: Word
    tiles_per_task: Word
    panels_per_task: Word
    points_per_task: Word
    depth_per_block: Word
    phases: Word = INPUT_PHASE | PRODUCT_PHASE | OUTPUT_PHASE
    shared_v: Elements = None
    """V for all the tiles, where each phase is a step of its own. Otherwise it is null."""
    shared_m: Elements = None
    """Likewise, M for all the tiles, one panel after another."""


class TransformedFilters(NamedTuple):
    u: Array
    strengths: Array


class Winograd(ConvolutionKernel):
    """Fewer products, for transforms of the tiles and larger weights."""

    def __init__(self, op: str, isa: InstructionSet | None, algorithm: Algorithm) -> None:
        super().__init__(op, isa)
        self.name = algorithm.name
        self._algorithm = algorithm

    @classmethod
    def variants(cls, op: str, isa: InstructionSet | None) -> list[Self]:
        return [cls(op, isa, algorithm) for algorithm in ALGORITHMS]

    def _refusal(self, call: Call, window: Window, groups: int) -> str | None:
        algorithm = self._algorithm
        if groups > 1 or prod(window.kernel) > _MOST_TAPS:
            return f"is for one group of filters of at most {_MOST_TAPS} taps"
        if algorithm.axes == 2 and not _fits_in_two_axes(algorithm, window):
            return f"is for filters that end in {algorithm.taps}×{algorithm.taps}, with no stride there"
        if algorithm.axes == 1:
            if window.kernel[-1] < algorithm.taps or window.strides[-1] > 1:
                return f"is for {algorithm.taps} taps or more along the last axis, with no stride there"
            if any(other.axes == 2 and _fits_in_two_axes(other, window) for other in ALGORITHMS):
                return "leaves these filters to the algorithms for two axes"
        if call.input(1).value is None:
            return "needs constant weights"
        return None

    def cost(self, call: Call, context: Context) -> float:
        algorithm = self._algorithm
        window = window_of(call)
        batch, filters = call.outputs[0].shape[:2]
        channels = call.input(0).shape[1]
        layers = algorithm.layers(window.kernel)
        transformed_axes = list(zip(window.output, window.dilations))[-algorithm.axes :]
        lines = batch * prod(window.output[: -algorithm.axes])
        tiles = lines * prod(algorithm.tile_count(size, dilation) for size, dilation in transformed_axes)
        transforms = _COST_PER_POINT * (layers * max(channels, FEW_CHANNELS) + filters)
        return algorithm.points * self._cost_of_point(
            context, tiles, layers * channels, filters, tiles * transforms
        )

    def _cost_of_point(
        self, context: Context, tiles: int, depth: int, filters: int, transforms: int
    ) -> float:
        """The time for one point of all the tiles, of which their transforms take `transforms`."""
        weights = depth * filters
        return estimated_cost(multiply_adds=tiles * weights + transforms, weights=weights)

    def configs(self, call: Call, context: Context) -> Iterable[PerfRecord]:
        return ConvolutionRecord(rows=36, kc=self.target(context).isa.depth).variations()

    def _pack(self, target: Target, weights: Array, record: PerfRecord) -> object:
        (only_group,) = weights
        with np.errstate(all="ignore"):
            strengths = _channel_strengths(only_group)
            if strengths is None:
                return pack_filters(target, weights)
            return TransformedFilters(_transformed(target, self._algorithm, only_group), strengths)

    def _add_steps(
        self,
        launch: NativeLaunch,
        target: Target,
        convolution: Convolution,
        packed: TransformedFilters | Panels,
        record: PerfRecord,
    ) -> None:
        assert isinstance(record, ConvolutionRecord)
        if isinstance(packed, Panels):
            add_direct(launch, target, convolution, packed, default_record(target))
            return
        algorithm = self._algorithm
        dtype = dtype_name(convolution.weights.spec.dtype)
        width = target.isa.panel_width(dtype)
        register_tile = target.isa.tiles[0]
        function = target.routine(
            "winograd.convolve", dtype, width, algorithm, activation_of(convolution.epilogue)
        )
        for arguments in winograd_phases(launch, target, convolution, algorithm, packed, record):
            tasks = winograd_tasks(algorithm, arguments, ceil_div(convolution.filters, width))
            scratch = winograd_scratch(algorithm, arguments, width, convolution.weights.spec.dtype.itemsize)
            launch.add(Step(function, flat(arguments), tasks, scratch))
        launch.routine = f"{algorithm.name}_{dtype}_{register_tile.rows}x{width}_{target.isa.name}"


def _fits_in_two_axes(algorithm: Algorithm, window: Window) -> bool:
    return window.kernel[-2:] == (algorithm.taps, algorithm.taps) and window.strides[-2:] == (1, 1)


def _channel_strengths(weights: Array) -> Array | None:
    """How strongly [filters, channels, ...taps] read each channel, or None if no guard suits them."""
    filters, channels = weights.shape[:2]
    taps = weights[0, 0].size
    magnitudes = np.abs(weights).reshape(filters, channels * taps)
    largest = magnitudes.max()
    if not 0 < largest < MOST_MASS:  # This rules out NaN too.
        return None

    # Each filter is scaled to a mean of 1, since its own scale changes nothing about its relative errors.
    filter_means = magnitudes.mean(axis=1)
    is_live = filter_means >= _DEAD * filter_means.max()
    if not is_live.all():
        magnitudes = magnitudes[is_live]
    magnitudes /= filter_means[is_live, None]
    strengths = magnitudes.mean(axis=0).reshape(channels, taps).mean(axis=1)

    is_read = strengths >= _DEAD * strengths.max()
    thresholds = np.where(is_read, _NEGLIGIBLE * strengths, 0).repeat(taps)
    most_negligible = (magnitudes < thresholds).sum(axis=1, dtype=np.uint32).max()
    allowed_taps = min(_MOST_NEGLIGIBLE_SHARE * taps, _MOST_NEGLIGIBLE_TAPS)
    if not most_negligible < allowed_taps * np.count_nonzero(is_read):
        return None
    # With the largest weight as a factor, a limit on the mass is also one on the outputs.
    relative = np.maximum(strengths / strengths.max(), _LEAST_STRENGTH)
    return np.asarray(relative * max(largest, 1), weights.dtype)


def _transformed(target: Target, algorithm: Algorithm, weights: Array) -> Array:
    """[filters, channels, ...taps] as U: [panels, points, layers × channels, NR], worked out in float64."""
    filters, channels, *_ = weights.shape
    kernel = weights.shape[2:]
    layers = algorithm.layers(kernel)
    layer, row, column = algorithm.places_of_taps(kernel)
    width = target.isa.panel_width(dtype_name(weights.dtype))
    g = algorithm.filter_transform()
    panels = ceil_div(filters, width)
    u = weight_memory((panels, algorithm.points, layers, channels, width), weights.dtype)
    u[-1, ..., filters - (panels - 1) * width :] = 0
    channels_at_a_time = ceil_div(_ROWS_AT_A_TIME, layers)
    for panel, first in zip(u, range(0, filters, width)):
        by_channel = weights[first : first + width].reshape(-1, channels, prod(kernel)).transpose(1, 2, 0)
        columns = by_channel.shape[-1]
        for start in range(0, channels, channels_at_a_time):
            some = slice(start, min(start + channels_at_a_time, channels))
            taps = np.zeros((some.stop - start, layers, g.shape[1], columns))
            taps[:, layer, row * algorithm.taps + column] = by_channel[some]
            # Each of these products is too small for NumPy's BLAS to wake its own threads.
            panel[:, :, some, :columns] = (g @ taps).swapaxes(0, 2)
    return u.reshape(panels, algorithm.points, layers * channels, width)


def _v_row_bytes(arguments: WinogradArguments, itemsize: int) -> int:
    """The most that a row of V takes. Its last layer is written in whole vectors."""
    layer_bytes = arguments.channels * itemsize
    return round_up((arguments.layers - 1) * layer_bytes, CACHE_LINE) + round_up(layer_bytes, CACHE_LINE)


def _split(target: Target, tiles: int, panels: int, most_tiles: int, wanted: int) -> tuple[int, int]:
    """The tiles and the panels of a task. Each task transforms its own tiles, so those are split first.

    `wanted` is the number of threads that the work is worth.
    """
    down = ceil_div(tiles, most_tiles)
    if 2 * tiles >= most_tiles * target.threads:
        down = round_up(down, target.threads)
    tiles_per_task = ceil_div(tiles, down)
    if down > 2 * target.threads:
        tiles_per_task = round_up(tiles_per_task, target.isa.tiles[0].rows)
    panels_per_task = ceil_div(panels, ceil_div(target.threads, down))
    # Where the panels are too few for the threads, the tiles are cut finer than suits one thread.
    finer = min(wanted // ceil_div(panels, panels_per_task), tiles // _FEWEST_TILES)
    if finer > down:
        tiles_per_task = ceil_div(tiles, finer)
    return tiles_per_task, panels_per_task


def winograd_tasks(algorithm: Algorithm, arguments: WinogradArguments, panels: int) -> int:
    return (
        ceil_div(arguments.tiles, arguments.tiles_per_task)
        * ceil_div(panels, arguments.panels_per_task)
        * ceil_div(algorithm.points, arguments.points_per_task)
    )


def _phase_by_phase(
    launch: NativeLaunch,
    algorithm: Algorithm,
    whole: WinogradArguments,
    width: int,
    itemsize: int,
    threads: int,
) -> list[WinogradArguments]:
    """A step for each phase, for an image that has too few tiles to give each thread its own.

    The transforms are split by tiles, and the products by points. So each weight is still read once.
    """
    points = algorithm.points
    panels = ceil_div(whole.filters, width)
    # As in a task's scratch, each point is padded by up to two cache lines.
    v_bytes = points * (whole.tiles * _v_row_bytes(whole, itemsize) + 2 * CACHE_LINE)
    m_bytes = panels * points * (whole.tiles * width * itemsize + 2 * CACHE_LINE)
    shared = whole._replace(
        shared_v=launch.reserve(v_bytes),
        shared_m=launch.reserve(m_bytes),
        tiles_per_task=max(whole.tiles // (2 * threads), 1),
        panels_per_task=panels,
    )
    return [
        shared._replace(phases=INPUT_PHASE),
        shared._replace(
            phases=PRODUCT_PHASE, tiles_per_task=whole.tiles, panels_per_task=1, points_per_task=1
        ),
        shared._replace(phases=OUTPUT_PHASE),
    ]


def winograd_scratch(
    algorithm: Algorithm, arguments: WinogradArguments, width: int, itemsize: int, doubts_per_output: int = 1
) -> int:
    """The room for what `routines/winograd.py` describes."""
    if arguments.phases == PRODUCT_PHASE:
        return 0
    tiles = arguments.tiles_per_task
    points = algorithm.points
    outputs = algorithm.tile_outputs
    indirection = indirection_bytes(arguments.layers * points + outputs, tiles)
    doubtful_outputs = 8 * 3 * outputs * tiles * doubts_per_output
    # Each point's V and M are padded by up to two cache lines.
    row_bytes = _v_row_bytes(arguments, itemsize) + width * itemsize
    transforms = points * (tiles * row_bytes + 4 * CACHE_LINE)
    filters = arguments.panels_per_task * width
    direct_sums = (CHANNELS_PER_DIRECT_BLOCK * arguments.taps * width + filters * width + filters) * itemsize
    total: int = round_up(indirection + doubtful_outputs, CACHE_LINE) + max(transforms, direct_sums)
    return total


def winograd_phases(
    launch: NativeLaunch,
    target: Target,
    convolution: Convolution,
    algorithm: Algorithm,
    packed: TransformedFilters,
    record: ConvolutionRecord,
) -> list[WinogradArguments]:
    """The arguments of each step."""
    element = convolution.weights.spec.dtype
    dtype = dtype_name(element)
    width = target.isa.panel_width(dtype)
    tiles = tiling(convolution.windows, algorithm)
    kernel = convolution.weights.spec.shape[3:]
    layers = algorithm.layers(kernel)
    depth = layers * convolution.depth
    layer, row, column = algorithm.places_of_taps(kernel)
    whole_pieces, short_taps = divmod(kernel[-1], algorithm.taps)
    panels = ceil_div(convolution.filters, width)
    points = algorithm.points
    multiply_adds = tiles.total * points * depth * convolution.filters
    wanted = min(target.threads, target.task_count(multiply_adds // FMAS_PER_OPERATION))
    tiles_per_task, panels_per_task = _split(target, tiles.total, panels, record.rows, wanted)
    # Seen anew, weights that are in row-major order lose the strides that `by_group` spelled out.
    weights = permuted(convolution.weights, range(convolution.weights.spec.ndim))
    arguments = WinogradArguments(
        multiply=target.routine("microkernel.multiply", dtype, target.isa.tiles[0]),
        inputs=tiles.inputs,
        outputs=tiles.outputs,
        starts_y=tiles.starts_y,
        starts_x=tiles.starts_x,
        y=convolution.y,
        y_stride=convolution.pixel_strides.result,
        residual_stride=convolution.pixel_strides.residual,
        epilogue=convolution.epilogue_with_bias(),
        u=packed.u,
        strengths=packed.strengths,
        weights=contiguous(launch, target, weights).address,
        taps=prod(kernel),
        tap_pixels=layer * points + row * algorithm.side + column,
        layers=layers,
        whole_layers=whole_pieces * prod(kernel[: -algorithm.axes]),
        short_taps=short_taps,
        tiles=tiles.total,
        channels=convolution.depth,
        filters=convolution.filters,
        tiles_per_task=tiles_per_task,
        panels_per_task=panels_per_task,
        points_per_task=points,
        depth_per_block=even_part(depth, record.kc),
    )
    # Two more barriers pay only where they bring in half as many threads again, and more than one.
    busy = winograd_tasks(algorithm, arguments, panels)
    if wanted >= max(1.5 * busy, busy + 2):
        return _phase_by_phase(launch, algorithm, arguments, width, element.itemsize, wanted)
    return [arguments]
