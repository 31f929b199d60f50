"""A convolution or a matrix product of bytes: how its weights are packed and its work is split."""

from math import gcd
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from kernelbay import Array, Spec
from kernelbay.native import CACHE_LINE, Address, NativeLaunch, Step
from kernelbay.ops import DType, ceil_div, dense_strides, dtype_name, round_up
from kernelbay_numba.arguments import Elements, Word, flat
from kernelbay_numba.isa import InstructionSet, Tile
from kernelbay_numba.steps.convolution import Convolution
from kernelbay_numba.steps.copy import add_fill
from kernelbay_numba.steps.elementwise import Formula
from kernelbay_numba.steps.epilogue import EpilogueArguments, activation_of, epilogue_arguments
from kernelbay_numba.steps.panels import add_panels, as_panels
from kernelbay_numba.steps.views import Place, View, permuted, temporary
from kernelbay_numba.steps.windows import Grid, indirection_bytes
from kernelbay_numba.target import FMAS_PER_OPERATION, Target, even_part

_INT16 = np.dtype(np.int16)
_INT32 = np.dtype(np.int32)
_FORMS_READ_IN_PLACE = ("quads", "small quads")
_MOST_GATHERED_PIXELS = 96
_MOST_PIXELS_IN_PLACE = 240
# So many tiles of sums stay in the level 1 cache until they are converted.
_TILES_PER_BLOCK = 9
# With a few tasks to each thread, one that was held up is helped out by the others.
_TASKS_PER_THREAD = 4

WordForm: TypeAlias = Literal["pairs", "quads", "small quads", "split quads"]
"""How neighbours along K share a 32-bit word. Every form is exact.

pairs: two int16 on both sides, less their zero points.
quads: four uint8 by four int8, for VNNI.
small quads: the same on AVX2, where two products are added in 16 bits, for weights up to ±64.
split quads: for any weights. Two uint8 that add up to 256 or less are safe, and a word with a larger
    pair is multiplied in two parts. After a Relu, such words are rare.
"""


def values_per_word(form: WordForm) -> int:
    return 2 if form == "pairs" else 4


Ending: TypeAlias = Literal["sums", "scaled", "requantized", "added"]
"""What becomes of the exact sums.

sums: nothing.
scaled: they are multiplied by their scales, and go through a float epilogue, perhaps to be quantised again.
requantized: they are multiplied by x_scale · scale / y_scale, and rounded to levels.
added: those levels and a residual's are dequantised, added, and quantised by the sum's scale.
"""


class IntegerVariant(NamedTuple):
    """What the routine is specialised on."""

    image_dtype: str
    result_dtype: str
    form: WordForm
    reads_in_place: bool
    """Whether the micro-kernel reads the image itself, and not a copy of each window."""
    ending: Ending
    residual_dtype: str | None
    activation: str | None
    has_row_scales: bool


class Parameter(NamedTuple):
    """The argument block of float32 numbers, of which there is one, or one for each filter."""

    address: Word
    is_per_filter: Word


class IntegerArguments(NamedTuple):
    """A convolution or a matrix product of bytes, whose rows are pixels. `Quantization` explains the rest."""

    multiply: Word
    grid: Grid
    zero: Word
    b: Elements
    b_sums: Elements
    """The sum of each column, for the forms that do not take the zero point off the image."""
    y: Word
    y_stride: Word
    residual_stride: Word
    epilogue: EpilogueArguments
    integer_bias: Elements
    scale: Parameter
    x_scale: Word
    row_scales: Word
    y_scale: Word
    y_multiplier: Parameter
    y_zero: Word
    residual_scale: Parameter
    residual_zero: Word
    sum_scale: Word
    sum_zero: Word
    pixels: Word
    groups: Word
    depth: Word
    filters: Word
    pixels_per_task: Word
    panels_per_task: Word
    pixel_task_stride: Word
    panel_task_stride: Word
    """How far apart the numbers of two tasks are that have neighbouring pixels, or neighbouring panels."""
    pixels_per_block: Word
    words_per_block: Word


class Quantization(NamedTuple):
    """What gives the integers their meaning. Each view is contiguous."""

    ending: Ending
    result_dtype: DType
    zero: View
    """The image's zero point. With `row_scales`, there is one for each row."""
    weight_zero: View
    """Like `scale`, `y_multiplier` and `residual_scale`, it has one element or one for each filter."""
    integer_bias: Address | None = None
    scale: View | None = None
    x_scale: View | None = None
    row_scales: View | None = None
    y_scale: View | None = None
    y_multiplier: View | None = None
    y_zero: View | None = None
    residual_scale: View | None = None
    residual_zero: View | None = None
    """It is given if the epilogue's residual is in bytes."""
    sum_scale: View | None = None
    sum_zero: View | None = None


class PackedIntegers(NamedTuple):
    panels: Place
    column_sums: Array | None
    form: WordForm
    added_taps: int = 0
    """The filters were made longer along their last axis by so many taps of zeros."""


class Split(NamedTuple):
    """The work of one task, and of one call of the micro-kernel."""

    pixels: int
    panels: int
    pixels_per_block: int
    shares_out_panels: bool
    """Whether each thread starts on its own panels, and not on its own pixels."""


def _best_form(isa: InstructionSet, centred_weights: Array, is_rectified: bool) -> WordForm:
    least, greatest = centred_weights.min(), centred_weights.max()
    if least < -128 or greatest > 127:
        return "pairs"
    if isa.has_vnni:
        return "quads"
    if "avx2" not in isa.features:
        return "pairs"
    if least >= -64 and greatest <= 64:
        return "small quads"
    return "split quads" if is_rectified else "pairs"


def pack_integers(
    target: Target,
    weights: Array,
    zero: Array | None,
    *,
    is_rectified: bool,
    joins_taps: bool = False,
    form: WordForm | None = None,
) -> PackedIntegers:
    """Weights of [groups, filters, depth, ...taps], less their zero point, as panels of words.

    `is_rectified` says that the image stands for values that are never negative, most of which are small.
    `joins_taps` says that it is in uint8, and that the taps along its last axis will be read as one.
    `form` is by default the fastest for these weights.
    """
    groups, filters, depth = weights.shape[:3]
    by_tap = np.moveaxis(weights, 2, -1).astype(np.int16, order="C")
    if zero is not None:
        by_tap.reshape(groups * filters, -1)[...] -= zero.reshape(-1, 1)
    form = form or _best_form(target.isa, by_tap, is_rectified)
    added_taps = 0
    if joins_taps and form in _FORMS_READ_IN_PLACE:  # A joined tap must then be whole words.
        added_taps = -weights.shape[-1] % (4 // gcd(depth, 4))
        by_tap = np.pad(by_tap, [(0, 0)] * (by_tap.ndim - 2) + [(0, added_taps), (0, 0)])
    b = by_tap.reshape(groups * filters, -1)
    k = b.shape[1]
    padded = np.zeros((len(b), round_up(k, values_per_word(form))), np.int16 if form == "pairs" else np.int8)
    padded[:, :k] = b
    words = padded.view(np.int32).reshape(groups, filters, -1).swapaxes(1, 2)
    return PackedIntegers(
        panels=as_panels(words, target.isa.panel_width("int32")),
        column_sums=b.sum(axis=1, dtype=np.int32),
        form=form,
        added_taps=added_taps,
    )


def add_centring(launch: NativeLaunch, target: Target, x: View, zero: View, result: View) -> None:
    """result = x - zero, in the result's wider type."""
    formula = Formula(result.spec.dtype)
    formula.apply("Sub", formula.apply("Cast", formula.operand(x)), formula.operand(zero))
    formula.add_step(launch, target, result)


def centred_weights(
    launch: NativeLaunch, target: Target, convolution: Convolution, zero: View, dtype: DType
) -> View:
    """The weights less their zero point, as [groups, filters, taps × depth], in rows of an even length."""
    groups, filters = convolution.groups, convolution.filters
    tap_axes = range(3, convolution.weights.spec.ndim)
    by_tap = permuted(convolution.weights, [0, 1, *tap_axes, 2])
    shape = by_tap.spec.shape
    k = convolution.windows.taps * convolution.depth
    padded = temporary(launch, Spec((groups, filters, round_up(k, 2)), dtype))
    add_fill(launch, target, padded)

    ones = (1,) * (len(shape) - 2)
    stride = zero.spec.strides[-1] if zero.spec.size > 1 else 0
    zero_by_filter = Spec((groups, filters, *ones), by_tap.spec.dtype, (filters * stride, stride, *ones))
    without_padding = Spec(shape, dtype, padded.spec.strides[:2] + dense_strides(shape[2:]))
    add_centring(
        launch, target, by_tap, View(zero.address, zero_by_filter), View(padded.address, without_padding)
    )
    return padded


def _pack_at_run_time(
    launch: NativeLaunch, target: Target, convolution: Convolution, zero: View
) -> PackedIntegers:
    centred = centred_weights(launch, target, convolution, zero, _INT16)
    groups, filters, padded_k = centred.spec.shape
    pairs = View(centred.address, Spec((groups, filters, padded_k // 2), _INT32))
    panels = add_panels(launch, target, permuted(pairs, (0, 2, 1)), target.isa.panel_width("int32"))
    return PackedIntegers(panels=panels.address, column_sums=None, form="pairs")


def _split_gathered(target: Target, convolution: Convolution, panels: int, words: int, mr: int) -> Split:
    """Each task gathers its own pixels, so those are split first."""
    pixels = convolution.windows.positions
    channels = convolution.groups * convolution.filters
    wanted = min(target.task_count(pixels * channels * words // FMAS_PER_OPERATION), target.threads)
    fitting_in_cache = max(target.isa.block_bytes // (4 * words), 4 * mr)
    down = ceil_div(pixels, min(fitting_in_cache, _MOST_GATHERED_PIXELS))
    if pixels > channels // 4 or panels < wanted:
        down = round_up(down, wanted)
    pixels_per_task = ceil_div(pixels, down)
    if down > wanted:
        pixels_per_task = round_up(pixels_per_task, mr)
    has_uneven_shares = ceil_div(pixels, pixels_per_task) % wanted != 0
    across = wanted if has_uneven_shares and down < 4 * wanted else 1
    return Split(
        pixels=pixels_per_task,
        panels=ceil_div(panels, across),
        pixels_per_block=pixels_per_task,
        shares_out_panels=False,
    )


def _split_in_place(target: Target, convolution: Convolution, panels: int, words: int, mr: int) -> Split:
    """Threads share out whichever is larger, the weights or the images, so that it is read only once."""
    pixels = convolution.windows.positions
    channels = convolution.groups * convolution.filters
    worthwhile = target.task_count(pixels * channels * words // FMAS_PER_OPERATION)
    wanted = min(worthwhile, _TASKS_PER_THREAD * target.threads)
    threads = min(wanted, target.threads)
    image_bytes = convolution.windows.image.spec.size + pixels * channels
    shares_out_panels = 4 * words * channels > image_bytes and panels >= threads
    fitting_in_cache = max(target.isa.block_bytes // convolution.depth, 4 * mr)
    down = ceil_div(pixels, min(fitting_in_cache, _MOST_PIXELS_IN_PLACE))
    if not shares_out_panels:
        down = round_up(down, threads)
    across = min(panels, round_up(ceil_div(wanted, down), threads if shares_out_panels else 1))
    if across * down < wanted and pixels >= wanted * _TILES_PER_BLOCK * mr:
        down = round_up(ceil_div(wanted, across), threads)
    pixels_per_task = ceil_div(pixels, down)
    tiles_per_block = even_part(ceil_div(pixels_per_task, mr), _TILES_PER_BLOCK)
    return Split(
        pixels=pixels_per_task,
        panels=ceil_div(panels, across),
        pixels_per_block=tiles_per_block * mr,
        shares_out_panels=shares_out_panels,
    )


def _reads_in_place(convolution: Convolution, quantization: Quantization, form: WordForm) -> bool:
    """The image's bytes must already be the micro-kernel's words, and its padding must be known."""
    zero = quantization.zero.spec
    if form not in _FORMS_READ_IN_PLACE or zero.dtype != np.uint8 or convolution.depth % 4:
        return False
    return zero.value is not None or _has_no_padding(convolution)


def _has_no_padding(convolution: Convolution) -> bool:
    windows = convolution.windows
    axes = zip(windows.offsets, windows.strides, windows.counts, windows.image.spec.shape[2:])
    return all(
        offsets[0] >= 0 and (count - 1) * stride + offsets[-1] < size for offsets, stride, count, size in axes
    )


def integer_tile(isa: InstructionSet, form: WordForm) -> Tile:
    """The part of a product that is held in registers."""
    tile = isa.tiles[0]
    if form in ("small quads", "split quads"):
        return tile._replace(rows=tile.rows - 1)  # A register holds the ones by which pairs are added.
    return tile


def _place(view: View | None) -> Place | None:
    return view.address if view else None


def _parameter(view: View | None) -> Parameter:
    return Parameter(address=_place(view), is_per_filter=int(view is not None and view.spec.size > 1))


def add_integer_product(
    launch: NativeLaunch,
    target: Target,
    convolution: Convolution,
    quantization: Quantization,
    packed: PackedIntegers | None,
) -> None:
    """Without `packed`, the weights are packed in each run."""
    if packed is None:
        packed = _pack_at_run_time(launch, target, convolution, quantization.weight_zero)
    windows = convolution.windows
    width = target.isa.panel_width("int32")
    tile = integer_tile(target.isa, packed.form)
    words = ceil_div(windows.taps * convolution.depth, values_per_word(packed.form))
    panels = convolution.groups * ceil_div(convolution.filters, width)
    reads_in_place = _reads_in_place(convolution, quantization, packed.form)
    split_work = _split_in_place if reads_in_place else _split_gathered
    split = split_work(target, convolution, panels, words, tile.rows)
    tasks = ceil_div(windows.positions, split.pixels) * ceil_div(panels, split.panels)
    arguments = integer_arguments(
        target, convolution, quantization, packed, split, reads_in_place=reads_in_place
    )
    variant = integer_variant(convolution, quantization, packed.form, reads_in_place=reads_in_place)
    scratch_words = split.pixels_per_block * width
    if not reads_in_place:
        # A word that is split takes three more, which note its place and its other part.
        scratch_words += split.pixels * (4 * words if packed.form == "split quads" else words)
    scratch = round_up(indirection_bytes(windows.taps, split.pixels), CACHE_LINE) + 4 * scratch_words
    function = target.routine("integers.multiply", width, variant)
    launch.add(Step(function, flat(arguments), tasks, scratch=scratch))
    bits = 32 // values_per_word(packed.form)
    launch.routine = f"gemm_int{bits}_{tile.rows}x{width}_{target.isa.name}"


def integer_arguments(
    target: Target,
    convolution: Convolution,
    quantization: Quantization,
    packed: PackedIntegers,
    split: Split,
    *,
    reads_in_place: bool,
) -> IntegerArguments:
    windows = convolution.windows
    words = ceil_div(windows.taps * convolution.depth, values_per_word(packed.form))
    panels = convolution.groups * ceil_div(convolution.filters, target.isa.panel_width("int32"))
    tasks_down = ceil_div(windows.positions, split.pixels)
    tasks_across = ceil_div(panels, split.panels)

    # The routine takes the unsafe parts out of split quads, so the micro-kernel sees small ones.
    microkernel_form = "small quads" if packed.form == "split quads" else packed.form
    operands = "indirect" if reads_in_place else "packed"
    blank = None
    if reads_in_place and not _has_no_padding(convolution):
        blank = windows.blank(quantization.zero.spec.tolist()[0])
    # Zero has the same bits in int32 and float32, so these serve for either bias.
    zeros = np.zeros(convolution.groups * convolution.filters, np.int32)
    return IntegerArguments(
        multiply=target.routine(
            "microkernel.multiply", "int32", integer_tile(target.isa, packed.form), operands, microkernel_form
        ),
        grid=windows.grid(blank),
        zero=quantization.zero.address,
        b=packed.panels,
        b_sums=packed.column_sums,
        y=convolution.y,
        y_stride=convolution.pixel_strides.result,
        residual_stride=convolution.pixel_strides.residual,
        epilogue=epilogue_arguments(convolution.epilogue)._replace(bias=convolution.epilogue.bias or zeros),
        integer_bias=quantization.integer_bias or zeros,
        scale=_parameter(quantization.scale),
        x_scale=_place(quantization.x_scale),
        row_scales=_place(quantization.row_scales),
        y_scale=_place(quantization.y_scale),
        y_multiplier=_parameter(quantization.y_multiplier),
        y_zero=_place(quantization.y_zero),
        residual_scale=_parameter(quantization.residual_scale),
        residual_zero=_place(quantization.residual_zero),
        sum_scale=_place(quantization.sum_scale),
        sum_zero=_place(quantization.sum_zero),
        pixels=windows.positions,
        groups=convolution.groups,
        depth=convolution.depth,
        filters=convolution.filters,
        pixels_per_task=split.pixels,
        panels_per_task=split.panels,
        pixel_task_stride=1 if split.shares_out_panels else tasks_across,
        panel_task_stride=tasks_down if split.shares_out_panels else 1,
        pixels_per_block=split.pixels_per_block,
        words_per_block=even_part(words, target.isa.depth),
    )


def integer_variant(
    convolution: Convolution, quantization: Quantization, form: WordForm, *, reads_in_place: bool
) -> IntegerVariant:
    residual_dtype = None
    if quantization.residual_zero:
        residual_dtype = dtype_name(quantization.residual_zero.spec.dtype)
    elif convolution.epilogue.residual:
        residual_dtype = "float32"
    return IntegerVariant(
        image_dtype=dtype_name(quantization.zero.spec.dtype),
        result_dtype=dtype_name(quantization.result_dtype),
        form=form,
        reads_in_place=reads_in_place,
        ending=quantization.ending,
        residual_dtype=residual_dtype,
        activation=activation_of(convolution.epilogue),
        has_row_scales=quantization.row_scales is not None,
    )
