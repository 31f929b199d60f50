"""The fused operators of quantised models."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelbay.errors import ShapeError
from kernelbay.ops.definition import Attribute, Case, Emit, Input, OpDefinition, Random, operator
from kernelbay.ops.fused import ACTIVATIONS, DOMAIN, activated, check_parameters, fused_conv, with_terms
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import broadcast
from kernelbay.ops.standard.convolution import conv_shape
from kernelbay.ops.standard.quantization import conv_integer, matmul_integer, qlinear_conv, qlinear_matmul
from kernelbay.tensors import Spec, Tensor

_SINGLE = ("float32",)
_BYTE = ("uint8",)
_TO_FLOAT32 = Op("Cast", to="float32")
_ONE = np.array(1, np.float32)
_NO_OFFSET = np.array(0, np.uint8)
_SMALLEST_SCALE = 2.0**-126
"""The least scale of a row. It is the smallest normal float32, whose reciprocal is still finite."""


def _row_cases() -> Iterator[Case]:
    yield from (
        Case(shape, shape[-1:], shape[-1:]) for shape in [(1,), (3, 37), (2, 5, 64), (0, 4), (2, 150)]
    )
    yield Case([[0.0, 0.0], [3.0, 1.0], [-3.0, -1.0], [1e-42, 0.0], [1e30, -1e30]], [0.0, 0.0], [1.0, 1.0])


def _decompose_rows(emit: Emit, x: Tensor, offset: Tensor, factor: Tensor) -> tuple[Tensor, ...]:
    row = emit("Mul", emit("Sub", x, offset), factor)
    low = emit("Min", emit("ReduceMin", row, [-1]), 0)
    high = emit("Max", emit("ReduceMax", row, [-1]), 0)
    scale = emit("Max", emit("Div", emit("Sub", high, low), 255), _SMALLEST_SCALE)
    inverse = emit("Div", _ONE, scale)
    zero = emit("QuantizeLinear", emit("Mul", emit("Neg", low), inverse), _ONE, _NO_OFFSET)
    steps = emit("Add", emit("Round", emit("Mul", row, inverse)), emit(_TO_FLOAT32, zero))
    return emit("QuantizeLinear", steps, _ONE, _NO_OFFSET), scale, zero


@operator(
    "QuantizeRows",
    [Input("x", _SINGLE), Input("offset", _SINGLE), Input("factor", _SINGLE)],
    domain=DOMAIN,
    outputs=3,
    cases=_row_cases,
    decompose=_decompose_rows,
)
def quantize_rows(x: Spec, offset: Spec, factor: Spec) -> list[Spec]:
    """(x - offset) · factor as uint8, with a scale and a zero point for each row that span its range and 0.

    A row that holds a NaN or an infinity has a scale that is not finite.
    """
    if x.ndim < 1 or x.shape[-1] == 0 or offset.shape != x.shape[-1:] or factor.shape != x.shape[-1:]:
        raise ShapeError("x needs rows that are not empty, and offset and factor must each be one row")
    byte = np.dtype(np.uint8)
    column = (*x.shape[:-1], 1)
    return [Spec(x.shape, byte), Spec(column, x.dtype), Spec(column, byte)]


def _scaled_cases() -> Iterator[Case]:
    yield from (Case((m, k), (k, n), 96, 112, 1e-4) for m, k, n in [(1, 1, 1), (1, 70, 33), (6, 16, 64)])
    for name in (None, "Relu", "Gelu"):
        factors = np.linspace(1e-5, 1e-4, 21, dtype=np.float32)
        weights = np.arange(-199, 200).astype(np.int8)
        yield Case((2, 7, 19), weights.reshape(19, 21), 96, None, factors, (21,), (2, 7, 21), activation=name)
    for rows, k, n in [((2, 7), 20, 70), ((5,), 19, 3), ((), 8, 9)]:
        zero = Random((*rows, 1))
        row_scale = Random((*rows, 1), 0.5, 2)
        yield Case((*rows, k), (k, n), zero, None, 1e-4, (n,), (*rows, n), row_scale, activation="Gelu")


def _decompose_scaled(emit: Emit, *inputs: Tensor, activation: str | None) -> Tensor:
    a, b, a_zero, b_zero, scale, bias, residual, row_scale = inputs
    product = emit("Mul", emit(_TO_FLOAT32, emit("MatMulInteger", a, b, a_zero, b_zero)), scale)
    if row_scale is not None:
        product = emit("Mul", product, row_scale)
    return activated(emit, with_terms(emit, product, bias, residual), activation)


@operator(
    "ScaledMatMul",
    [
        *matmul_integer.inputs,
        Input("scale", _SINGLE, group=None, role="index"),
        Input("bias", _SINGLE, group="terms", optional=True),
        Input("residual", _SINGLE, group="terms", optional=True),
        Input("row_scale", _SINGLE, group="terms", optional=True),
    ],
    domain=DOMAIN,
    attributes={"activation": Attribute("str", None, tuple(ACTIVATIONS))},
    family="product",
    cases=_scaled_cases,
    work=matmul_integer.work,
    decompose=_decompose_scaled,
)
def scaled_matmul(
    a: Spec,
    b: Spec,
    a_zero: Spec | None,
    b_zero: Spec | None,
    scale: Spec,
    bias: Spec | None,
    residual: Spec | None,
    row_scale: Spec | None,
    *,
    activation: str | None,
) -> Spec:
    """activation(MatMulInteger(A, B) · scale · row_scale + bias + residual), in float32, for a matrix B."""
    sums = matmul_integer.infer(a, b, a_zero, b_zero)
    assert isinstance(sums, Spec)
    if b.ndim != 2 or scale.shape not in ((), (1,), sums.shape[-1:]):
        raise ShapeError("B must be a matrix, and scale a scalar or one for each of its columns")
    if (bias and bias.shape != sums.shape[-1:]) or (residual and residual.shape != sums.shape):
        raise ShapeError("bias must be one row of the result, and residual have its shape")
    if row_scale and row_scale.shape != (*a.shape[:-1], 1):
        raise ShapeError("row_scale must be one column of A")
    return Spec(sums.shape, scale.dtype)


def _scaled_conv_cases() -> Iterator[Case]:
    windows: list[tuple[Any, Any, Any, dict[str, Any]]] = [
        ((2, 8, 5, 7), (70, 8, 3, 3), (2, 70, 5, 7), {"pads": [1, 1, 1, 1]}),
        ((1, 3, 9, 6), (19, 3, 3, 2), (1, 19, 4, 5), {"strides": [2, 1]}),
        ((1, 8, 11), (6, 4, 1), (1, 6, 11), {"group": 2}),
        ((1, 35, 5, 6), (19, 35, 3, 3), (1, 19, 5, 6), {"pads": [1, 1, 1, 1]}),
        ((1, 33, 5, 4), (6, 33, 3, 3), (1, 6, 5, 4), {"pads": [1, 1, 1, 1]}),
    ]
    for x, w, y, window in windows:
        bias = w[:1]
        scales = Random(bias, 1e-5, 1e-4)
        steps = Random(bias, 0.01, 0.02)
        multipliers = Random(bias, 20, 50)
        yield Case(x, w, 96, scales, bias, y, **window)
        yield Case(x, w, 0, scales, bias, None, y, steps, 7, multipliers, 0, activation="Relu", **window)
    x, w, y, window = windows[0]
    yield Case(x, w, 96, 1e-4, None, y, None, None, None, 30.0, 12, activation="Silu", **window)
    yield Case(x, w, 96, 1e-4, None, None, y, 0.01, 9, activation="Clip", parameters=[-0.5, 1.0], **window)
    yield Case((0, 4, 3), (2, 4, 1), 96, 1e-4)


def _decompose_scaled_conv(
    emit: Emit,
    *inputs: Tensor,
    activation: str | None,
    parameters: Sequence[float] | None,
    **window: Any,
) -> Tensor:
    sums = emit(_TO_FLOAT32, emit(Op("ConvInteger", **window), *inputs[:3]))
    return with_scaled_epilogue(emit, sums, inputs[3:], activation, parameters)


def with_scaled_epilogue(
    emit: Emit,
    sums: Tensor,
    terms: Sequence[Tensor],
    activation: str | None,
    parameters: Sequence[float] | None,
) -> Tensor:
    """In a decomposition, ScaledConv's result from its sums in float32, and its inputs from `scale` on."""
    scale, bias, residual, r_levels, r_scale, r_zero, y_multiplier, y_zero = terms

    def by_channel(values: Tensor) -> Tensor:
        return emit("Reshape", values, [-1] + [1] * (len(sums.shape) - 2))

    y = emit("Mul", sums, by_channel(scale))
    if bias is not None:
        y = emit("Add", y, by_channel(bias))
    if r_levels is not None:
        residual = emit("Mul", emit("DequantizeLinear", r_levels, _ONE, r_zero), by_channel(r_scale))
    y = activated(emit, with_terms(emit, y, residual), activation, parameters)
    if y_multiplier is None:
        return y
    return emit("QuantizeLinear", emit("Mul", y, by_channel(y_multiplier)), _ONE, y_zero)


def _parameter(name: str, dtypes: tuple[str, ...], *, optional: bool = True) -> Input:
    return Input(name, dtypes, group=None, optional=optional, role="index")


@operator(
    "ScaledConv",
    [
        Input("x", _BYTE),
        Input("w", ("int8",), group="w"),
        Input("x_zero_point", _BYTE, role="index"),
        _parameter("scale", _SINGLE, optional=False),
        Input("bias", _SINGLE, group="terms", optional=True),
        Input("residual", _SINGLE, group="terms", optional=True),
        Input("residual_levels", _BYTE, optional=True),
        _parameter("residual_scale", _SINGLE),
        Input("residual_zero_point", _BYTE, optional=True, role="index"),
        _parameter("y_multiplier", _SINGLE),
        Input("y_zero_point", _BYTE, optional=True, role="index"),
    ],
    domain=DOMAIN,
    attributes=fused_conv.attributes,
    family="product",
    cases=_scaled_conv_cases,
    work=conv_integer.work,
    decompose=_decompose_scaled_conv,
)
def scaled_conv(*inputs: Any, **attributes: Any) -> Spec:
    """activation(ConvInteger(x, w) · scale + bias + residual), in float32 or quantised again.

    The residual may come as levels, with their scale and zero point. With `y_multiplier`, the result is
    multiplied by it, rounded, and added to `y_zero_point`. A scale or multiplier may differ between filters.
    """
    x, w, x_zero, scale, bias, residual, r_levels, r_scale, r_zero, y_multiplier, y_zero = inputs
    check_parameters(attributes["activation"], attributes["parameters"] or ())
    shape = conv_shape(x, w, bias, attributes)
    if any(spec and spec.shape not in ((), (1,)) for spec in (x_zero, r_zero, y_zero)):
        raise ShapeError("each zero point must be a scalar")
    if any(spec and spec.shape not in ((), (1,), w.shape[:1]) for spec in (scale, r_scale, y_multiplier)):
        raise ShapeError("each scale and multiplier must be a scalar, or one for each filter")
    for together in ((r_levels, r_scale, r_zero), (y_multiplier, y_zero)):
        if any(together) and not all(together):
            raise ShapeError("levels and their zero point come with a scale or a multiplier, or not at all")
    if (residual and r_levels) or any(spec and spec.shape != shape for spec in (residual, r_levels)):
        raise ShapeError("there may be one residual, which must have the shape of the result")
    return Spec(shape, y_zero.dtype if y_zero else scale.dtype)


def _arithmetic_cases() -> Iterator[Case]:
    for function, scale in (("Add", 0.03), ("Mul", 0.05)):
        yield Case((2, 3, 37), 0.02, 96, (2, 3, 37), 0.01, 112, scale, 120, function=function)
    yield from (
        Case(shape, 0.02, 96, (5, 1), 0.01, 112, 0.01, 3, function="Sub") for shape in [(5, 9), (0, 5, 2)]
    )


def _decompose_arithmetic(emit: Emit, *inputs: Tensor, function: str) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    real_a = emit("DequantizeLinear", a, a_scale, a_zero)
    real_b = emit("DequantizeLinear", b, b_scale, b_zero)
    return emit("QuantizeLinear", emit(function, real_a, real_b), y_scale, y_zero)


@operator(
    "QuantizedArithmetic",
    [
        formal._replace(dtypes=_SINGLE if "scale" in formal.name else ("uint8", "int8"))
        for formal in qlinear_matmul.inputs
    ],
    domain=DOMAIN,
    attributes={"function": Attribute("str", choices=("Add", "Sub", "Mul"))},
    cases=_arithmetic_cases,
    decompose=_decompose_arithmetic,
)
def quantized_arithmetic(*inputs: Spec, function: str) -> Spec:
    """A function of two dequantised tensors, quantised again."""
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    if any(spec.shape not in ((), (1,)) for spec in (a_scale, a_zero, b_scale, b_zero, y_scale, y_zero)):
        raise ShapeError("each scale and zero point must be a scalar")
    return Spec(broadcast(a.shape, b.shape), y_zero.dtype)


def _conv_add_cases() -> Iterator[Case]:
    for x, w, y, pads in [
        ((2, 8, 5, 7), (70, 8, 3, 3), (2, 70, 5, 7), [1, 1, 1, 1]),
        ((1, 5, 9), (19, 5, 1), (1, 19, 9), [0, 0]),
        ((1, 35, 5, 6), (19, 35, 3, 3), (1, 19, 5, 6), [1, 1, 1, 1]),
        ((1, 33, 5, 4), (6, 33, 3, 3), (1, 6, 5, 4), [1, 1, 1, 1]),
    ]:
        bias = Random(w[:1], -9000, 9000)
        yield Case(x, 0.02, 96, w, 0.01, 112, 0.2, 120, bias, y, 0.1, 7, 0.3, 20, pads=pads)


def _decompose_conv_add(emit: Emit, *inputs: Tensor, **window: Any) -> Tensor:
    y_scale, y_zero = inputs[6:8]
    y = emit(Op("QLinearConv", **window), *inputs[:9])
    return emit(Op("QuantizedArithmetic", domain=DOMAIN, function="Add"), y, y_scale, y_zero, *inputs[9:])


@operator(
    "QLinearConvAdd",
    [
        *qlinear_conv.inputs,
        Input("residual", ("uint8", "int8"), group="y"),
        _parameter("residual_scale", _SINGLE, optional=False),
        Input("residual_zero_point", ("uint8", "int8"), group="y", role="index"),
        _parameter("sum_scale", _SINGLE, optional=False),
        Input("sum_zero_point", ("uint8", "int8"), group="y", role="index"),
    ],
    domain=DOMAIN,
    attributes=qlinear_conv.attributes,
    family="product",
    cases=_conv_add_cases,
    work=qlinear_conv.work,
    decompose=_decompose_conv_add,
)
def qlinear_conv_add(*inputs: Any, **attributes: Any) -> Spec:
    """QLinearConv's result plus a residual, both dequantised, and quantised again."""
    y = qlinear_conv.infer(*inputs[:9], **attributes)
    assert isinstance(y, Spec)
    residual, *parameters = inputs[9:]
    if residual.shape != y.shape or any(spec.shape not in ((), (1,)) for spec in parameters):
        raise ShapeError("residual must have the result's shape, and scalars for scales and zero points")
    return y


def definitions() -> list[OpDefinition]:
    return [quantize_rows, scaled_matmul, scaled_conv, quantized_arithmetic, qlinear_conv_add]
