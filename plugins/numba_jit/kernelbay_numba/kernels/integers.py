"""Convolutions and matrix products of bytes. Every sum is exact, on every processor."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from kernelbay import Call, Context, PerfRecord, Spec
from kernelbay.native import Address, Epilogue, NativeLaunch
from kernelbay.ops import CHANNELS_LAST, dtype_name, sliding_window
from kernelbay_numba.expression import BYTES
from kernelbay_numba.kernels.convolution import image_refusal
from kernelbay_numba.kernels.views import has_constants, input_view, optional_input
from kernelbay_numba.steps.copy import contiguous, temporary
from kernelbay_numba.steps.elementwise import Formula
from kernelbay_numba.steps.integers import (
    EXACT_TAPS,
    Quantization,
    add_integer_depthwise,
    add_integer_product,
    pack_integers,
)
from kernelbay_numba.steps.walk import View, single
from kernelbay_numba.steps.windows import FEW_CHANNELS, Convolution, Windows, by_group, with_long_taps
from kernelbay_numba.target import NumbaKernel, Target


class Positions(NamedTuple):
    """Where an operator has its inputs. The factor is the product of the scales, over the result's."""

    weights: int
    zero: int
    weight_zero: int
    scales: tuple[int, ...] = ()
    y_scale: int | None = None


_PLAIN, _LINEAR = Positions(1, 2, 3), Positions(3, 2, 5, (1, 4), 6)
POSITIONS = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), _PLAIN),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv"), _LINEAR),
    "ScaledMatMul": Positions(1, 2, 3, (4,)),
}


def _vector(call: Call, position: int, like: int = 0) -> View:
    """A parameter with one axis or none. An absent one is a zero of the dtype of the input `like`."""
    spec = call.inputs[position]
    if spec is None:
        return single(0, call.input(like).dtype)
    return View(
        Address.input(position),
        Spec(spec.shape[-1:], spec.dtype, spec.strides[-1:]) if spec.size > 1 else Spec((), spec.dtype),
    )


def _quantization(launch: NativeLaunch, target: Target, call: Call) -> Quantization:
    at, result = POSITIONS[call.name], call.outputs[0].dtype
    found = Quantization(result, _vector(call, at.zero), _vector(call, at.weight_zero, at.weights))
    if at.y_scale is None:
        return (
            found._replace(factor=contiguous(launch, target, _vector(call, at.scales[0])))
            if at.scales
            else found
        )
    scales = [_vector(call, position) for position in (*at.scales, at.y_scale)]
    factor = temporary(launch, Spec(scales[1].spec.shape, np.dtype(np.float32)))
    formula = Formula(factor.spec.dtype)
    x_scale, weight_scale, y_scale = map(formula.operand, scales)
    formula.apply("Div", formula.apply("Mul", x_scale, weight_scale), y_scale)
    formula.add_step(launch, target, factor)
    bias: Any = contiguous(launch, target, input_view(call, 8)).address if any(call.inputs[8:]) else None
    return found._replace(whole_bias=bias, factor=factor, y_zero=_vector(call, at.y_scale + 1))


def _is_rectified(call: Call) -> bool:
    """Whether the input stands for values that are never negative, most of which are then small."""
    zero = call.inputs[POSITIONS[call.name].zero]
    return zero is not None and zero.value is not None and zero.tolist() == [np.iinfo(zero.dtype).min]


class IntegerMatMul(NumbaKernel):
    """Sums of 8-bit or 16-bit products in 32 bits, in the form that suits the processor and the weights."""

    name = "exact"
    dtypes = BYTES

    def declines(self, call: Call) -> str | None:
        at = POSITIONS[self.op]
        b, of_a = call.input(at.weights), [call.inputs[n] for n in (at.zero, *at.scales[:-1])]
        if any(spec and dtype_name(spec.dtype).startswith("float8") for spec in call.inputs + call.outputs):
            return "has no float8"
        if prod(b.shape[:-2]) > 1 or any(spec and spec.size > 1 for spec in of_a):
            return "needs one matrix B, and one scale and zero point for A"
        return None if b.size and call.input(0).size else "needs inputs that are not empty"

    def prepare(self, call: Call, record: PerfRecord, context: Context) -> Any:
        at = POSITIONS[self.op]
        if not has_constants(call, at.weights, at.weight_zero) or self._is_depthwise(call):
            return None
        weights, zero = np.asarray(call.input(at.weights).value), call.inputs[at.weight_zero]
        zero_points = np.asarray(zero.value if zero else np.int8(0))
        return pack_integers(
            self.target(context), self._arranged(weights, call), zero_points, _is_rectified(call)
        )

    def reshape(self, call: Call, prepared: Any, record: PerfRecord, context: Context) -> NativeLaunch:
        launch, target = NativeLaunch(), self.target(context)
        quantization = _quantization(launch, target, call)
        problem = self._problem(launch, target, call, quantization)
        if self._is_depthwise(call):
            add_integer_depthwise(launch, target, problem, quantization)
        else:
            add_integer_product(launch, target, problem, quantization, prepared)
        return launch

    def _is_depthwise(self, call: Call) -> bool:
        return False

    def _arranged(self, weights: Any, call: Call) -> Any:
        return weights.reshape(call.input(0).shape[-1], -1).T[None]

    def _problem(self, launch: NativeLaunch, target: Target, call: Call, q: Quantization) -> Convolution:
        """A is an image one pixel high."""
        a, b = contiguous(launch, target, input_view(call, 0)), input_view(call, POSITIONS[self.op].weights)
        k = a.spec.shape[-1]
        image = View(a.address, Spec((1, k, a.spec.size // k), a.spec.dtype, (0, 1, k)))
        row_stride, column_stride = b.spec.strides[-2:] if b.spec.ndim > 1 else (*b.spec.strides, 1)
        weights = View(
            b.address, Spec((1, b.spec.size // k, k), b.spec.dtype, (0, column_stride, row_stride))
        )
        epilogue = Epilogue()
        if self.op == "ScaledMatMul":
            terms: Any = (optional_input(launch, target, call, n) for n in (5, 6))
            epilogue = Epilogue(1.0, next(terms), next(terms), call.attributes["activation"])
        return Convolution(
            Windows(image, ([0],), (1,), image.spec.shape[2:]), weights, Address.output(), epilogue
        )


class IntegerConv(IntegerMatMul):
    """The same product, on windows that each task gathers into its cache."""

    layout = CHANNELS_LAST

    def declines(self, call: Call) -> str | None:
        is_filled = call.input(0).size and call.input(POSITIONS[self.op].weights).size
        return image_refusal(call) if is_filled else "needs inputs that are not empty"

    def _is_depthwise(self, call: Call) -> bool:
        w = call.input(POSITIONS[self.op].weights)
        return bool(w.shape[:2] == (call.attributes["group"], 1) and prod(w.shape[2:]) <= EXACT_TAPS)

    def _arranged(self, weights: Any, call: Call) -> Any:
        return weights.reshape(call.attributes["group"], -1, *weights.shape[1:])

    def _problem(self, launch: NativeLaunch, target: Target, call: Call, q: Quantization) -> Convolution:
        x, w = (
            input_view(call, 0),
            by_group(input_view(call, POSITIONS[self.op].weights), call.attributes["group"]),
        )
        window = sliding_window(x.spec.shape[2:], w.spec.shape[3:], call.attributes)
        windows = Windows.of(x, window)
        if (
            1 < w.spec.shape[2] == x.spec.shape[1] < FEW_CHANNELS
            and window.dilations[-1] == 1 < window.kernel[-1]
        ):
            windows = with_long_taps(launch, target, windows, q.zero)
        return Convolution(windows, w, Address.output(), Epilogue())
