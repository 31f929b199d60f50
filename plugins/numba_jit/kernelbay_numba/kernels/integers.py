"""Convolutions and matrix products of bytes. Every sum is exact, on every processor."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call, Context, PerfRecord, Spec
from kernelbay.native import Address, Epilogue, NativeLaunch
from kernelbay.ops import CHANNELS_LAST, DType, dtype_name, sliding_window
from kernelbay_numba.dtypes import BYTES
from kernelbay_numba.steps.convolution import Convolution, by_group
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.elementwise import Formula, add_function
from kernelbay_numba.steps.epilogue import RowStrides
from kernelbay_numba.steps.integers import (
    Ending,
    PackedIntegers,
    Quantization,
    add_centring,
    add_integer_product,
    centred_weights,
    pack_integers,
)
from kernelbay_numba.steps.operands import has_constants, input_view, optional_input, optional_view
from kernelbay_numba.steps.sliding import add_depthwise
from kernelbay_numba.steps.views import View, sliced, temporary
from kernelbay_numba.steps.windows import FEW_CHANNELS, Windows, image_refusal, with_long_taps
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Target

_INT32 = np.dtype(np.int32)
_FLOAT32 = np.dtype(np.float32)
# Up to so many products of bytes add up exactly in float32.
_EXACT_TAPS = 2**24 // 255**2


class _Inputs(NamedTuple):
    """The positions of an operator's inputs. `Quantization` has their meanings."""

    weights: int
    zero: int = 2
    weight_zero: int | None = None
    integer_bias: int | None = None
    scale: int | None = None
    x_scale: int | None = None
    row_scales: int | None = None
    y_scale: int | None = None
    y_multiplier: int | None = None
    y_zero: int | None = None
    bias: int | None = None
    residuals: tuple[int, ...] = ()
    """At most one of them is given."""
    residual_scale: int | None = None
    residual_zero: int | None = None
    sum_scale: int | None = None
    sum_zero: int | None = None


_UNSCALED = _Inputs(weights=1, weight_zero=3)
_LINEAR = _Inputs(weights=3, weight_zero=5, integer_bias=8, scale=4, x_scale=1, y_scale=6, y_zero=7)
_SCALED_CONV = _Inputs(
    weights=1,
    scale=3,
    bias=4,
    residuals=(5, 6),
    residual_scale=7,
    residual_zero=8,
    y_multiplier=9,
    y_zero=10,
)
_INPUTS = {
    "MatMulInteger": _UNSCALED,
    "ConvInteger": _UNSCALED,
    "QLinearMatMul": _LINEAR,
    "QLinearConv": _LINEAR,
    "QLinearConvAdd": _LINEAR._replace(
        residuals=(9,), residual_scale=10, residual_zero=11, sum_scale=12, sum_zero=13
    ),
    "ScaledMatMul": _UNSCALED._replace(scale=4, bias=5, residuals=(6,), row_scales=7),
    "ScaledConv": _SCALED_CONV,
    "ScaledWinogradConv": _SCALED_CONV,
}


class IntegerMatMul(NumbaKernel):
    """Sums of 8-bit or 16-bit products in 32 bits, in the form that suits the processor and the weights."""

    name = "exact"
    dtypes = BYTES

    def declines(self, call: Call) -> str | None:
        positions = _INPUTS[self.op]
        b = call.input(positions.weights)
        zero = _given(call, positions.zero)
        if any(spec and dtype_name(spec.dtype).startswith("float8") for spec in call.inputs + call.outputs):
            return "has no float8"
        if prod(b.shape[:-2]) > 1:
            return "needs one matrix B"
        if row_scales := _given(call, positions.row_scales):
            if not zero or zero.spec.shape != row_scales.spec.shape:
                return "needs a zero point for each row that has a scale"
        elif any(view and view.spec.size > 1 for view in (zero, _given(call, positions.x_scale))):
            return "needs one scale and zero point for A"
        if not b.size or not call.input(0).size:
            return "needs inputs that are not empty"
        return None

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> PackedIntegers | None:
        if not has_constant_weights(call):
            return None
        b = np.asarray(call.input(_INPUTS[self.op].weights).value)
        k = call.input(0).shape[-1]
        one_group = b.reshape(k, -1).T[None]
        return _pack(self.target(context), call, one_group, joins_taps=False)

    def reshape(
        self, call: Call, prepared: PackedIntegers | None, record: PerfRecord, context: Context
    ) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        quantization = quantization_of(launch, target, call)
        add_integer_product(
            launch, target, self._as_convolution(launch, target, call), quantization, prepared
        )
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

        residual = _residual(call)
        epilogue = _epilogue(launch, target, call, contiguous(launch, target, residual) if residual else None)
        windows = Windows(image=image, offsets=([0],), strides=(1,), counts=(m,))
        return Convolution(windows=windows, weights=weights, y=Address.output(), epilogue=epilogue)


class IntegerConv(NumbaKernel):
    """An exact product of bytes, read in place or from windows that each task gathers into its cache."""

    name = "exact"
    dtypes: tuple[str, ...] = BYTES
    layout = CHANNELS_LAST
    laid_out: tuple[int, ...] = (0,)

    def declines(self, call: Call) -> str | None:
        if not call.input(0).size or not call.input(_INPUTS[self.op].weights).size:
            return "needs inputs that are not empty"
        return image_refusal(call)

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> PackedIntegers | None:
        if not has_constant_weights(call) or self._is_depthwise(call):
            return None
        weights = np.asarray(call.input(_INPUTS[self.op].weights).value)
        grouped = weights.reshape(call.attributes["group"], -1, *weights.shape[1:])
        return _pack(
            self.target(context), call, grouped, joins_taps=self._joins_taps(call) and call.dtype == "uint8"
        )

    def reshape(
        self, call: Call, prepared: PackedIntegers | None, record: PerfRecord, context: Context
    ) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        quantization = quantization_of(launch, target, call)
        x = input_view(call, 0)
        weights = by_group(input_view(call, _INPUTS[self.op].weights), call.attributes["group"])
        window = sliding_window(x.spec.shape[2:], weights.spec.shape[3:], call.attributes)
        windows = Windows.of(x, window)
        if self._joins_taps(call):
            if prepared and prepared.added_taps:
                windows, weights = _lengthened(windows, weights, prepared.added_taps)
            windows = with_long_taps(launch, target, windows, padding=quantization.zero)
        convolution = convolution_of(launch, target, call, windows, weights)
        if self._is_depthwise(call):
            _add_depthwise(launch, target, convolution, quantization)
        else:
            add_integer_product(launch, target, convolution, quantization, prepared)
        return launch

    def _joins_taps(self, call: Call) -> bool:
        """Whether a tap has so few channels that a row of the window had better be one long tap."""
        shape = call.input(_INPUTS[self.op].weights).shape
        dilations = call.attributes["dilations"] or (1,)
        has_few_channels = call.attributes["group"] == 1 and 1 < shape[1] < FEW_CHANNELS
        return has_few_channels and shape[-1] > 1 and dilations[-1] == 1

    def _is_depthwise(self, call: Call) -> bool:
        shape = call.input(_INPUTS[self.op].weights).shape
        return shape[:2] == (call.attributes["group"], 1) and prod(shape[2:]) <= _EXACT_TAPS


class IntegerConvAdd(IntegerConv):
    """An exact product of bytes, which is added to a residual while it is in cache."""

    laid_out = (0, 9)

    def declines(self, call: Call) -> str | None:
        return "is not for depthwise filters" if self._is_depthwise(call) else super().declines(call)


class ScaledConv(IntegerConv):
    """An exact product of bytes, with a float epilogue that may give bytes again."""

    dtypes = ("uint8",)
    laid_out = (0, 5, 6)
    takes_slices = True

    def _is_depthwise(self, call: Call) -> bool:
        """The way through float32 has no such epilogue."""
        return False


def convolution_of(
    launch: NativeLaunch, target: Target, call: Call, windows: Windows, weights: View
) -> Convolution:
    y = call.outputs[0]
    residual = _residual(call)
    return Convolution(
        windows=windows,
        weights=weights,
        y=Address.output(),
        epilogue=_epilogue(launch, target, call, residual),
        gaps=RowStrides(result=y.pixel_stride, residual=(residual.spec if residual else y).pixel_stride),
    )


def _lengthened(windows: Windows, weights: View, taps: int) -> tuple[Windows, View]:
    """Windows with more taps along their last axis. The weights are packed, so only their shape counts."""
    *outer, along_x = windows.offsets
    longer = range(along_x[0], along_x[-1] + 1 + taps)
    shape = (*weights.spec.shape[:-1], len(longer))
    return windows._replace(offsets=(*outer, longer)), View(weights.address, Spec(shape, weights.spec.dtype))


def _given(call: Call, position: int | None) -> View | None:
    return None if position is None else optional_view(call, position)


def _row(view: View) -> View:
    """A scale or a zero point, with one axis or none."""
    spec = view.spec
    if spec.size > 1:
        return View(view.address, Spec(spec.shape[-1:], spec.dtype, spec.strided and spec.strides[-1:]))
    value = None if spec.value is None else spec.value.reshape(())
    return View(view.address, Spec((), spec.dtype, value=value))


def _zero_point(call: Call, position: int | None, dtype: DType) -> View:
    view = _given(call, position)
    if view is None:
        zero = np.zeros((), dtype)
        return View(zero, Spec((), dtype, value=zero))
    return _row(view)


def _in_float32(launch: NativeLaunch, target: Target, view: View) -> View:
    if view.spec.dtype == _FLOAT32:
        return contiguous(launch, target, view)
    copy = temporary(launch, Spec(view.spec.shape, _FLOAT32))
    add_function(launch, target, "Cast", view, copy)
    return copy


def quantization_of(launch: NativeLaunch, target: Target, call: Call) -> Quantization:
    positions = _INPUTS[call.name]

    def scale(position: int | None) -> View | None:
        view = _given(call, position)
        return _in_float32(launch, target, _row(view)) if view else None

    ending: Ending = "sums"
    if positions.sum_scale is not None:
        ending = "added"
    elif positions.y_scale is not None:
        ending = "requantized"
    elif positions.scale is not None:
        ending = "scaled"
    zero = zero_point_of(call)
    row_scales = _given(call, positions.row_scales)
    if row_scales:
        row_scales = contiguous(launch, target, row_scales)
        zero = contiguous(launch, target, input_view(call, positions.zero))
    integer_bias = _given(call, positions.integer_bias)
    return Quantization(
        ending=ending,
        result_dtype=call.outputs[0].dtype,
        zero=zero,
        weight_zero=_zero_point(call, positions.weight_zero, call.input(positions.weights).dtype),
        integer_bias=contiguous(launch, target, integer_bias).run_time_address if integer_bias else None,
        scale=scale(positions.scale),
        x_scale=scale(positions.x_scale),
        row_scales=row_scales,
        y_scale=scale(positions.y_scale),
        y_multiplier=scale(positions.y_multiplier),
        y_zero=_given(call, positions.y_zero),
        residual_scale=scale(positions.residual_scale),
        residual_zero=_given(call, positions.residual_zero),
        sum_scale=scale(positions.sum_scale),
        sum_zero=_given(call, positions.sum_zero),
    )


def _residual(call: Call) -> View | None:
    views = [_given(call, position) for position in _INPUTS[call.name].residuals]
    return next(filter(None, views), None)


def _epilogue(launch: NativeLaunch, target: Target, call: Call, residual: View | None) -> Epilogue:
    bias_position = _INPUTS[call.name].bias
    return Epilogue(
        bias=None if bias_position is None else optional_input(launch, target, call, bias_position),
        residual=residual.run_time_address if residual else None,
        activation=call.attributes.get("activation"),
        parameters=call.attributes.get("parameters") or (),
    )


def has_constant_weights(call: Call) -> bool:
    positions = _INPUTS[call.name]
    weight_zero = _given(call, positions.weight_zero)
    return has_constants(call, positions.weights) and (not weight_zero or weight_zero.spec.value is not None)


def weights_of(call: Call) -> View:
    return input_view(call, _INPUTS[call.name].weights)


def zero_point_of(call: Call) -> View:
    """The image's. If it is absent, it is a constant 0."""
    return _zero_point(call, _INPUTS[call.name].zero, call.input(0).dtype)


def constant_weight_zero(call: Call) -> Array | None:
    weight_zero = _given(call, _INPUTS[call.name].weight_zero)
    return weight_zero.spec.value if weight_zero else None


def _pack(target: Target, call: Call, weights: Array, *, joins_taps: bool) -> PackedIntegers:
    positions = _INPUTS[call.name]
    zero = call.inputs[positions.zero]
    is_rectified = zero is not None and zero.value is not None and zero.tolist() == [np.iinfo(zero.dtype).min]
    return pack_integers(
        target,
        weights,
        constant_weight_zero(call),
        is_rectified=is_rectified,
        joins_taps=joins_taps,
    )


def _add_depthwise(
    launch: NativeLaunch, target: Target, convolution: Convolution, quantization: Quantization
) -> None:
    """Convolve in float32, which is exact for so few taps."""
    windows = convolution.windows
    channels = convolution.groups
    image = temporary(launch, Spec(windows.image.spec.shape, _FLOAT32).in_layout(CHANNELS_LAST))
    add_centring(launch, target, windows.image, quantization.zero, image)
    weights = centred_weights(launch, target, convolution, quantization.weight_zero, _FLOAT32)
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
    if quantization.y_zero:
        factor = formula.operand(_factor(launch, target, quantization))
        formula.apply("Requantize", total, factor, formula.operand(_row(quantization.y_zero)))
    formula.add_step(launch, target, View(convolution.y, Spec(sums.spec.shape, quantization.result_dtype)))


def _factor(launch: NativeLaunch, target: Target, quantization: Quantization) -> View:
    """x_scale · scale / y_scale, in a step of its own so that each filter's is worked out only once."""
    assert quantization.x_scale and quantization.scale and quantization.y_scale
    factor = temporary(launch, Spec(quantization.scale.spec.shape, _FLOAT32))
    formula = Formula(_FLOAT32)
    product = formula.apply("Mul", formula.operand(quantization.x_scale), formula.operand(quantization.scale))
    formula.apply("Div", product, formula.operand(quantization.y_scale))
    formula.add_step(launch, target, factor)
    return factor
