"""Convolutions and matrix products of bytes. Every sum is exact, on every processor."""

from math import prod
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import CACHE_LINE, Address, Epilogue, NativeLaunch, Step
from kernelbay.ops import CHANNELS_LAST, DType, ceil_div, dense_strides, dtype_name, round_up, sliding_window
from kernelbay_numba.arguments import Elements, Word, flat
from kernelbay_numba.dtypes import BYTES
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.steps.convolution import Convolution, by_group
from kernelbay_numba.steps.copy import add_fill, contiguous
from kernelbay_numba.steps.elementwise import Formula
from kernelbay_numba.steps.epilogue import EpilogueArguments, activation_routine, epilogue_arguments
from kernelbay_numba.steps.operands import has_constants, input_view, optional_input
from kernelbay_numba.steps.panels import add_panels, as_panels
from kernelbay_numba.steps.sliding import add_depthwise
from kernelbay_numba.steps.views import Place, View, permuted, scalar_view, sliced, temporary
from kernelbay_numba.steps.windows import (
    FEW_CHANNELS,
    Grid,
    Windows,
    image_refusal,
    indirection_bytes,
    with_long_taps,
)
from kernelbay_numba.target import FMAS_PER_OPERATION, NumbaKernel, Target, even_part

_INT16 = np.dtype(np.int16)
_INT32 = np.dtype(np.int32)
_FLOAT32 = np.dtype(np.float32)
_MOST_PIXELS_PER_TASK = 96
# Up to so many products of bytes add up exactly in float32.
_EXACT_TAPS = 2**24 // 255**2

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


class IntegerVariant(NamedTuple):
    """What the routine is specialised on."""

    image_dtype: str
    result_dtype: str
    form: WordForm


class IntegerArguments(NamedTuple):
    """A convolution or a matrix product of bytes, whose rows are pixels."""

    multiply: Word
    activate: Word
    grid: Grid
    zero: Word
    """The address of the image's zero point."""
    b: Elements
    b_sums: Elements
    """The sum of each column, for the forms that do not take the zero point off the image."""
    y: Word
    integer_bias: Elements
    factor: Word
    has_factor_per_filter: Word
    y_zero: Word
    epilogue: EpilogueArguments
    pixels: Word
    groups: Word
    depth: Word
    filters: Word
    pixels_per_task: Word
    panels_per_task: Word
    words_per_block: Word


class _Quantization(NamedTuple):
    """The result is (sum + integer bias) · factor, which is then quantised or given the float epilogue."""

    result_dtype: DType
    zero: View
    weight_zero: View
    """Like `factor`, it has one element or one for each filter."""
    integer_bias: Address | None = None
    factor: View | None = None
    y_zero: View | None = None


class _PackedIntegers(NamedTuple):
    panels: Place
    column_sums: Array | None
    form: WordForm


class _Inputs(NamedTuple):
    """The positions of an operator's inputs. The factor is the product of the scales, over the result's."""

    weights: int
    zero: int
    weight_zero: int
    scales: tuple[int, ...] = ()
    """The first input's scale and the weights', or one scale that stands for both."""
    y_scale: int | None = None


_UNSCALED = _Inputs(weights=1, zero=2, weight_zero=3)
_LINEAR = _Inputs(weights=3, zero=2, weight_zero=5, scales=(1, 4), y_scale=6)
_INPUTS = {
    "MatMulInteger": _UNSCALED,
    "ConvInteger": _UNSCALED,
    "QLinearMatMul": _LINEAR,
    "QLinearConv": _LINEAR,
    "ScaledMatMul": _Inputs(weights=1, zero=2, weight_zero=3, scales=(4,)),
}


class IntegerMatMul(NumbaKernel):
    """Sums of 8-bit or 16-bit products in 32 bits, in the form that suits the processor and the weights."""

    name = "exact"
    dtypes = BYTES

    def declines(self, call: Call) -> str | None:
        positions = _INPUTS[self.op]
        b = call.input(positions.weights)
        parameters_of_a = [call.inputs[position] for position in (positions.zero, *positions.scales[:-1])]
        if any(spec and dtype_name(spec.dtype).startswith("float8") for spec in call.inputs + call.outputs):
            return "has no float8"
        if prod(b.shape[:-2]) > 1 or any(spec and spec.size > 1 for spec in parameters_of_a):
            return "needs one matrix B, and one scale and zero point for A"
        if not b.size or not call.input(0).size:
            return "needs inputs that are not empty"
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> _PackedIntegers | None:
        if not _has_constant_weights(call):
            return None
        b = np.asarray(call.input(_INPUTS[self.op].weights).value)
        k = call.input(0).shape[-1]
        one_group = b.reshape(k, -1).T[None]
        return _pack(self.target(context), call, one_group)

    def reshape(
        self, call: Call, prepared: _PackedIntegers | None, record: PerfRecord, context: Context
    ) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        quantization = _quantization(launch, target, call)
        _add_product(launch, target, self._as_convolution(launch, target, call), quantization, prepared)
        return launch

    def _as_convolution(self, launch: NativeLaunch, target: Target, call: Call) -> Convolution:
        """A is an image that is one pixel high, and each column of B is a filter of one tap."""
        a = contiguous(launch, target, input_view(call, 0))
        k = a.spec.shape[-1]
        m = a.spec.size // k
        image = View(a.address, Spec((1, k, m), a.spec.dtype, (0, 1, k)))

        b = input_view(call, _INPUTS[self.op].weights)
        n = b.spec.size // k
        row_stride, column_stride = b.spec.strides[-2:] if b.spec.ndim > 1 else (b.spec.strides[0], 1)
        weights = View(b.address, Spec((1, n, k), b.spec.dtype, (0, column_stride, row_stride)))

        epilogue = Epilogue()
        if self.op == "ScaledMatMul":
            epilogue = Epilogue(
                bias=optional_input(launch, target, call, 5),
                residual=optional_input(launch, target, call, 6),
                activation=call.attributes["activation"],
            )
        windows = Windows(image=image, offsets=([0],), strides=(1,), counts=(m,))
        return Convolution(windows=windows, weights=weights, y=Address.output(), epilogue=epilogue)


class IntegerConv(NumbaKernel):
    """An exact product of bytes, on windows that each task gathers into its cache."""

    name = "exact"
    dtypes = BYTES
    layout = CHANNELS_LAST

    def declines(self, call: Call) -> str | None:
        if not call.input(0).size or not call.input(_INPUTS[self.op].weights).size:
            return "needs inputs that are not empty"
        return image_refusal(call)

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> _PackedIntegers | None:
        if not _has_constant_weights(call) or self._is_depthwise(call):
            return None
        weights = np.asarray(call.input(_INPUTS[self.op].weights).value)
        grouped = weights.reshape(call.attributes["group"], -1, *weights.shape[1:])
        return _pack(self.target(context), call, grouped)

    def reshape(
        self, call: Call, prepared: _PackedIntegers | None, record: PerfRecord, context: Context
    ) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        quantization = _quantization(launch, target, call)
        x = input_view(call, 0)
        weights = by_group(input_view(call, _INPUTS[self.op].weights), call.attributes["group"])
        window = sliding_window(x.spec.shape[2:], weights.spec.shape[3:], call.attributes)
        windows = Windows.of(x, window)
        has_few_channels = call.attributes["group"] == 1 and 1 < x.spec.shape[1] < FEW_CHANNELS
        if has_few_channels and window.kernel[-1] > 1 and window.dilations[-1] == 1:
            windows = with_long_taps(launch, target, windows, padding=quantization.zero)
        convolution = Convolution(windows=windows, weights=weights, y=Address.output(), epilogue=Epilogue())
        if self._is_depthwise(call):
            _add_depthwise(launch, target, convolution, quantization)
        else:
            _add_product(launch, target, convolution, quantization, prepared)
        return launch

    def _is_depthwise(self, call: Call) -> bool:
        shape = call.input(_INPUTS[self.op].weights).shape
        return shape[:2] == (call.attributes["group"], 1) and prod(shape[2:]) <= _EXACT_TAPS


def _parameter(call: Call, position: int) -> View:
    """A scale or a zero point, with one axis or none."""
    spec = call.input(position)
    if spec.size > 1:
        return View(Address.input(position), Spec(spec.shape[-1:], spec.dtype, spec.strides[-1:]))
    return View(Address.input(position), Spec((), spec.dtype))


def _zero_point(call: Call, position: int, dtype: DType) -> View:
    return _parameter(call, position) if call.inputs[position] else scalar_view(0, dtype)


def _quantization(launch: NativeLaunch, target: Target, call: Call) -> _Quantization:
    positions = _INPUTS[call.name]
    unscaled = _Quantization(
        result_dtype=call.outputs[0].dtype,
        zero=_zero_point(call, positions.zero, call.input(0).dtype),
        weight_zero=_zero_point(call, positions.weight_zero, call.input(positions.weights).dtype),
    )
    scales = [_parameter(call, position) for position in positions.scales]
    if not scales:
        return unscaled
    if positions.y_scale is None:
        return unscaled._replace(factor=contiguous(launch, target, scales[0]))

    x_scale, weight_scale = scales
    factor = temporary(launch, Spec(weight_scale.spec.shape, _FLOAT32))
    formula = Formula(_FLOAT32)
    sum_scale = formula.apply("Mul", formula.operand(x_scale), formula.operand(weight_scale))
    formula.apply("Div", sum_scale, formula.operand(_parameter(call, positions.y_scale)))
    formula.add_step(launch, target, factor)
    return unscaled._replace(
        integer_bias=optional_input(launch, target, call, 8),
        factor=factor,
        y_zero=_zero_point(call, positions.y_scale + 1, call.input(0).dtype),
    )


def _has_constant_weights(call: Call) -> bool:
    positions = _INPUTS[call.name]
    return has_constants(call, positions.weights, positions.weight_zero)


def _is_rectified(call: Call) -> bool:
    """Whether the input stands for values that are never negative, most of which are then small."""
    zero = call.inputs[_INPUTS[call.name].zero]
    return zero is not None and zero.value is not None and zero.tolist() == [np.iinfo(zero.dtype).min]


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


def _pack(target: Target, call: Call, weights: Array) -> _PackedIntegers:
    """Weights of [groups, filters, depth, ...taps], less their zero point, as panels of words."""
    groups, filters = weights.shape[:2]
    b = np.moveaxis(weights, 2, -1).reshape(groups * filters, -1).astype(np.int16)
    if zero := call.inputs[_INPUTS[call.name].weight_zero]:
        b -= np.asarray(zero.value).reshape(-1, 1)
    form = _best_form(target.isa, b, _is_rectified(call))
    k = b.shape[1]
    padded = np.zeros((len(b), round_up(k, values_per_word(form))), np.int16 if form == "pairs" else np.int8)
    padded[:, :k] = b
    words = padded.view(np.int32).reshape(groups, filters, -1).swapaxes(1, 2)
    return _PackedIntegers(
        panels=as_panels(words, target.isa.panel_width("int32")),
        column_sums=b.sum(axis=1, dtype=np.int32),
        form=form,
    )


def _add_centring(launch: NativeLaunch, target: Target, x: View, zero: View, result: View) -> None:
    """result = x - zero, in the result's wider type."""
    formula = Formula(result.spec.dtype)
    formula.apply("Sub", formula.apply("Cast", formula.operand(x)), formula.operand(zero))
    formula.add_step(launch, target, result)


def _centred_weights(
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
    _add_centring(
        launch, target, by_tap, View(zero.address, zero_by_filter), View(padded.address, without_padding)
    )
    return padded


def _pack_at_run_time(
    launch: NativeLaunch, target: Target, convolution: Convolution, zero: View
) -> _PackedIntegers:
    centred = _centred_weights(launch, target, convolution, zero, _INT16)
    groups, filters, padded_k = centred.spec.shape
    pairs = View(centred.address, Spec((groups, filters, padded_k // 2), _INT32))
    panels = add_panels(launch, target, permuted(pairs, (0, 2, 1)), target.isa.panel_width("int32"))
    return _PackedIntegers(panels=panels.address, column_sums=None, form="pairs")


def _split(target: Target, convolution: Convolution, panels: int, words: int, mr: int) -> tuple[int, int]:
    """The pixels and the panels of a task. Each task gathers its own pixels, so those are split first."""
    pixels = convolution.windows.positions
    channels = convolution.groups * convolution.filters
    wanted = min(target.task_count(pixels * channels * words // FMAS_PER_OPERATION), target.threads)
    fitting_in_cache = max(target.isa.block_bytes // (4 * words), 4 * mr)
    down = ceil_div(pixels, min(fitting_in_cache, _MOST_PIXELS_PER_TASK))
    if pixels > channels // 4 or panels < wanted:
        down = round_up(down, wanted)
    pixels_per_task = ceil_div(pixels, down)
    if down > wanted:
        pixels_per_task = round_up(pixels_per_task, mr)
    has_uneven_shares = ceil_div(pixels, pixels_per_task) % wanted != 0
    across = wanted if has_uneven_shares and down < 4 * wanted else 1
    return pixels_per_task, ceil_div(panels, across)


def _add_product(
    launch: NativeLaunch,
    target: Target,
    convolution: Convolution,
    quantization: _Quantization,
    packed: _PackedIntegers | None,
) -> None:
    if packed is None:
        packed = _pack_at_run_time(launch, target, convolution, quantization.weight_zero)
    windows = convolution.windows
    width = target.isa.panel_width("int32")
    tile = target.isa.tiles[0]
    # The routine takes the unsafe parts out of split quads, so the micro-kernel sees small ones.
    microkernel_form = "small quads" if packed.form == "split quads" else packed.form
    if microkernel_form == "small quads":
        tile = tile._replace(rows=tile.rows - 1)  # A register holds the ones by which pairs are added.
    words = ceil_div(windows.taps * convolution.depth, values_per_word(packed.form))
    panels = convolution.groups * ceil_div(convolution.filters, width)
    pixels_per_task, panels_per_task = _split(target, convolution, panels, words, tile.rows)

    # Zero has the same bits in int32 and float32, so these serve for either bias.
    zeros = np.zeros(convolution.groups * convolution.filters, np.int32)
    factor, y_zero = quantization.factor, quantization.y_zero
    arguments = IntegerArguments(
        multiply=target.routine("microkernel.multiply", "int32", tile, "packed", microkernel_form),
        activate=activation_routine(target, "float32", convolution.epilogue),
        grid=windows.grid(None),
        zero=quantization.zero.address,
        b=packed.panels,
        b_sums=packed.column_sums,
        y=convolution.y,
        integer_bias=quantization.integer_bias or zeros,
        factor=factor.address if factor else None,
        has_factor_per_filter=int(factor is not None and factor.spec.size > 1),
        y_zero=y_zero.address if y_zero else None,
        epilogue=epilogue_arguments(convolution.epilogue)._replace(bias=convolution.epilogue.bias or zeros),
        pixels=windows.positions,
        groups=convolution.groups,
        depth=convolution.depth,
        filters=convolution.filters,
        pixels_per_task=pixels_per_task,
        panels_per_task=panels_per_task,
        words_per_block=even_part(words, target.isa.depth),
    )
    variant = IntegerVariant(
        image_dtype=dtype_name(quantization.zero.spec.dtype),
        result_dtype=dtype_name(quantization.result_dtype),
        form=packed.form,
    )
    function = target.routine("integers.multiply", width, variant)
    tasks = ceil_div(windows.positions, pixels_per_task) * ceil_div(panels, panels_per_task)
    # A word that is split takes three more, which note its place and its other part.
    words_per_pixel = width + (4 * words if packed.form == "split quads" else words)
    indirection = round_up(indirection_bytes(windows.taps, pixels_per_task), CACHE_LINE)
    launch.add(
        Step(function, flat(arguments), tasks, scratch=indirection + 4 * pixels_per_task * words_per_pixel)
    )
    bits = 32 // values_per_word(packed.form)
    launch.routine = f"gemm_int{bits}_{tile.rows}x{width}_{target.isa.name}"


def _add_depthwise(
    launch: NativeLaunch, target: Target, convolution: Convolution, quantization: _Quantization
) -> None:
    """Convolve in float32, which is exact for so few taps."""
    windows = convolution.windows
    channels = convolution.groups
    image = temporary(launch, Spec(windows.image.spec.shape, _FLOAT32).in_layout(CHANNELS_LAST))
    _add_centring(launch, target, windows.image, quantization.zero, image)
    weights = _centred_weights(launch, target, convolution, quantization.weight_zero, _FLOAT32)
    sums = temporary(launch, Spec((windows.positions, channels), _FLOAT32))
    in_floats = Convolution(
        windows=windows._replace(image=image),
        weights=sliced(weights, axis=2, start=0, size=windows.taps),
        y=sums.run_time_address,
        epilogue=Epilogue(),
    )
    add_depthwise(launch, target, in_floats, packed=None)

    formula = Formula(quantization.result_dtype)
    total = formula.apply("Cast", formula.operand(sums), to="int32")
    if quantization.integer_bias:
        bias = View(quantization.integer_bias, Spec((channels,), _INT32))
        total = formula.apply("Add", total, formula.operand(bias))
    if quantization.factor and quantization.y_zero:
        factor = formula.operand(quantization.factor)
        formula.apply("Requantize", total, factor, formula.operand(quantization.y_zero))
    formula.add_step(launch, target, View(convolution.y, Spec(sums.spec.shape, quantization.result_dtype)))
