"""Quantisation, and products of quantised tensors. Integer sums are exact: nothing saturates on the way."""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from kernelbay.errors import ArgumentError, DTypeError, ShapeError
from kernelbay.ops.definition import Attribute, Case, Input, Random, flag, operator
from kernelbay.ops.op import Op
from kernelbay.ops.shapes import broadcasts_to, ceil_div, normal_axis, with_size
from kernelbay.ops.standard import products
from kernelbay.ops.standard.convolution import CONV_ATTRIBUTES, conv_shape
from kernelbay.tensors import NARROW, DType, Shape, Spec, dtype_name

_BYTES = ("uint8", "int8")
_SCALES = ("float32", "float16", "bfloat16")
_FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
_QUANTIZED = (*_BYTES, "uint16", "int16", *(name for name in NARROW if name != "float8_e8m0fnu"))
_GRANULARITY = {
    "axis": Attribute("int", 1),
    "block_size": Attribute("int", 0),
    "output_dtype": Attribute("dtype", None),
}
_INT32 = np.dtype(np.int32)


def _parameter(name: str, dtypes: tuple[str, ...], group: str | None, *, optional: bool = False) -> Input:
    """A scale or zero point. Checks keep its value: random ones would saturate every result."""
    return Input(name, dtypes, group, optional, role="index")


def _is_single(parameter: Spec) -> bool:
    return parameter.ndim <= 1 and parameter.size == 1


def _check_dtype(name: str, dtype: DType | None, allowed: tuple[str, ...]) -> None:
    if dtype is not None and dtype_name(dtype) not in allowed:
        raise DTypeError(f"{name} is {dtype_name(dtype)}, but takes {', '.join(allowed)}")


def _check_granularity(prefix: str, x: Spec, scale: Spec, zero: Spec | None, axis: int, block: int) -> None:
    """Require a scale and zero point for all of `x`, for each place along an axis, or for each block."""
    if block < 0:
        raise ArgumentError(f"block_size must not be negative, got {block}")
    if zero and zero.shape != scale.shape and not (_is_single(zero) and _is_single(scale)):
        raise ShapeError(f"{prefix}_zero_point must have {prefix}_scale's shape")
    if _is_single(scale):
        return
    axis = normal_axis(axis, x.ndim)
    length = x.shape[axis]
    wanted = with_size(x.shape, axis, ceil_div(length, block)) if block else (length,)
    if scale.shape != wanted:
        raise ShapeError(
            f"{prefix}_scale must be a scalar, or {list(wanted)} for axis {axis} and block_size {block}"
        )


def _without_undefined_dtypes(op: Op, opset: int) -> Op:
    """Files write type number 0 for a dtype that is not given."""
    dtypes = ("output_dtype", "precision")
    given = {name: value for name, value in op.attributes.items() if name not in dtypes or value != 0}
    return Op(op.name, outputs=op.outputs, **given)


def _granularity_cases(x: Callable[[Shape], Random]) -> Iterator[Case]:
    yield Case(x((3, 37)), 0.02, 1)
    yield Case(x(()), [0.5])
    yield Case(x((0, 3)), 0.1, 0)
    yield Case(x((2, 3, 17)), [0.01, 0.5, 0.002], [1, 0, 1])
    yield Case(x((2, 5, 2)), [0.25, 0.01], axis=-1)
    yield Case(x((2, 5)), [[0.1, 0.02, 0.3], [0.04, 0.5, 0.06]], [[0, 1, 0], [1, 1, 0]], block_size=2)


def _quantize_cases() -> Iterator[Case]:
    yield from _granularity_cases(lambda shape: Random(shape, -4, 4))
    yield from (Case(Random((70,), -4, 4), 0.02, zero) for zero in (np.int8(-3), np.uint8(128), np.int16(9)))
    yield Case(Random((5, 4), -4, 4), 0.02, output_dtype=3)
    yield Case([-3, -1, 1, 3, 5, 1000, -1000], 2.0, np.int8(1))  # ties, and saturation


@operator(
    "QuantizeLinear",
    [
        Input("x", (*_SCALES, "int32")),
        _parameter("y_scale", (*_SCALES, "int32", "float8_e8m0fnu"), None),
        _parameter("y_zero_point", _QUANTIZED, None, optional=True),
    ],
    attributes={**_GRANULARITY, "precision": Attribute("dtype", None), "saturate": flag(1)},
    cases=_quantize_cases,
    upgrade=_without_undefined_dtypes,
)
def quantize_linear(
    x: Spec,
    scale: Spec,
    zero: Spec | None,
    *,
    axis: int,
    block_size: int,
    output_dtype: DType | None,
    **attributes: Any,
) -> Spec:
    """x / scale, rounded to even, plus the zero point, saturated. NaN counts as 0."""
    _check_granularity("y", x, scale, zero, axis, block_size)
    _check_dtype("output_dtype", output_dtype, _QUANTIZED)
    _check_dtype("precision", attributes["precision"], (*_SCALES, "float64"))
    if zero and output_dtype is not None and output_dtype != zero.dtype:
        raise DTypeError(f"output_dtype {dtype_name(output_dtype)} differs from y_zero_point's dtype")
    if zero:
        return Spec(x.shape, zero.dtype)
    return Spec(x.shape, np.dtype(np.uint8) if output_dtype is None else output_dtype)


@operator(
    "DequantizeLinear",
    [
        Input("x", (*_QUANTIZED, "int32")),
        _parameter("x_scale", (*_SCALES, "float8_e8m0fnu"), None),
        _parameter("x_zero_point", (*_QUANTIZED, "int32"), "T", optional=True),
    ],
    attributes=_GRANULARITY,
    family="elementwise",
    cases=lambda: _granularity_cases(Random),
    upgrade=_without_undefined_dtypes,
)
def dequantize_linear(
    x: Spec, scale: Spec, zero: Spec | None, *, axis: int, block_size: int, output_dtype: DType | None
) -> Spec:
    """(x - zero point) · scale: per tensor, axis or block."""
    _check_granularity("x", x, scale, zero, axis, block_size)
    dtype = scale.dtype if output_dtype is None else output_dtype
    _check_dtype("output_dtype (by default x_scale's dtype)", dtype, _SCALES)
    return Spec(x.shape, dtype)


def _dynamic_cases() -> Iterator[Case]:
    yield Case((3, 37))
    yield Case(Random((70,), 1, 5))
    yield Case(Random((2, 9), -5, -1))
    yield Case((1,))
    yield Case([0.0, 0.0, 0.0])
    yield Case((0, 4))


@operator("DynamicQuantizeLinear", [Input("x", ("float32",))], outputs=3, cases=_dynamic_cases)
def dynamic_quantize_linear(x: Spec) -> list[Spec]:
    """x as uint8, with the scale and zero point that span its range and 0. All zeros have the scale 1."""
    byte = np.dtype(np.uint8)
    return [Spec(x.shape, byte), Spec((), x.dtype), Spec((), byte)]


def _check_single(**parameters: Spec | None) -> None:
    for name, parameter in parameters.items():
        if parameter and not _is_single(parameter):
            raise ShapeError(f"{name} must be a scalar")


def _check_per_line(matrix: Spec, kept: int, **parameters: Spec | None) -> None:
    """Check parameters that may differ between a matrix's rows (`kept` is -2) or columns (-1)."""
    if matrix.ndim < 2:
        _check_single(**parameters)
        return
    lines = matrix.shape[kept]
    one_matrix = (lines, 1) if kept == -2 else (1, lines)
    stacked = matrix.shape[:-2] + one_matrix
    for name, parameter in parameters.items():
        if not parameter or _is_single(parameter) or parameter.shape == (lines,):
            continue
        if parameter.ndim < 2 or not broadcasts_to(parameter.shape, stacked):
            line = "row" if kept == -2 else "column"
            raise ShapeError(f"{name} must be a scalar, or one for each {line}: [{lines}] or {list(stacked)}")


# M, K and N: empty, single, and on either side of the usual tile sizes, with K odd and even.
_SIZES = [(1, 1, 1), (1, 70, 33), (6, 16, 64), (7, 19, 65), (0, 3, 2), (3, 0, 5)]


def _matmul_integer_cases() -> Iterator[Case]:
    yield from (Case((m, k), (k, n), 3, 5) for m, k, n in _SIZES)
    yield Case((2, 3, 9), (9, 4), 7, [1, 2, 3, 4])
    yield Case((3, 9), (9, 4), [1, 2, 3])
    yield Case((9,), (9, 4))
    yield Case((2, 2, 5), (2, 5, 3), [[[1], [2]], [[3], [4]]], [[[1, 2, 3]], [[4, 5, 6]]])
    # Pairs of these products overflow the 16 bits in which x86's 8-bit multiply-add sums them.
    yield Case(Random((4, 32), 127, 127), np.full((32, 2), -128, np.int8), 0)
    yield Case((4, 32), np.full((32, 2), 127, np.int8))


def _product_shape(a: Spec, b: Spec) -> Shape:
    product = products.matmul.infer(a, b)
    assert isinstance(product, Spec)
    return product.shape


@operator(
    "MatMulInteger",
    [
        Input("A", _BYTES),
        Input("B", _BYTES, "B"),
        _parameter("a_zero_point", _BYTES, "T", optional=True),
        _parameter("b_zero_point", _BYTES, "B", optional=True),
    ],
    cases=_matmul_integer_cases,
    work=products.matmul.work,
)
def matmul_integer(a: Spec, b: Spec, a_zero: Spec | None, b_zero: Spec | None) -> Spec:
    """(A - its zero point) · (B - its zero point), in int32."""
    shape = _product_shape(a, b)
    _check_per_line(a, -2, a_zero_point=a_zero)
    _check_per_line(b, -1, b_zero_point=b_zero)
    return Spec(shape, _INT32)


def _quantized(name: str, dtypes: tuple[str, ...], scales: tuple[str, ...], group: str) -> list[Input]:
    """A quantised tensor, its scale and its zero point."""
    return [
        Input(name, dtypes, group),
        _parameter(f"{name}_scale", scales, "scale"),
        _parameter(f"{name}_zero_point", dtypes, group),
    ]


def _qlinear_inputs(first: str, second: str, dtypes: tuple[str, ...], scales: tuple[str, ...]) -> list[Input]:
    operands = _quantized(first, dtypes, scales, "T") + _quantized(second, dtypes, scales, second)
    _, y_scale, y_zero_point = _quantized("y", dtypes, scales, "y")
    return [*operands, y_scale, y_zero_point]


def _qlinear_matmul_cases() -> Iterator[Case]:
    yield from (Case((m, k), 0.02, 96, (k, n), 0.01, 112, 0.3, 120) for m, k, n in _SIZES)
    yield Case((2, 3, 9), 0.02, 96, (9, 3), [0.01, 0.02, 0.005], [96, 112, 104], 0.1, 120)
    yield Case((2, 9), [0.02, 0.01], [96, 112], (2, 9, 4), 0.01, 104, 0.1, 120)


@operator(
    "QLinearMatMul",
    _qlinear_inputs("a", "b", _BYTES + _FLOAT8, _SCALES),
    cases=_qlinear_matmul_cases,
    work=products.matmul.work,
)
def qlinear_matmul(
    a: Spec, a_scale: Spec, a_zero: Spec, b: Spec, b_scale: Spec, b_zero: Spec, y_scale: Spec, y_zero: Spec
) -> Spec:
    """MatMulInteger's sums, times a_scale · b_scale / y_scale in float32, quantised again."""
    shape = _product_shape(a, b)
    _check_per_line(a, -2, a_scale=a_scale, a_zero_point=a_zero)
    _check_per_line(b, -1, b_scale=b_scale, b_zero_point=b_zero)
    _check_single(y_scale=y_scale, y_zero_point=y_zero)
    return Spec(shape, y_zero.dtype)


def _check_per_filter(w: Spec, **parameters: Spec | None) -> None:
    for name, parameter in parameters.items():
        if parameter and not _is_single(parameter) and parameter.shape != w.shape[:1]:
            raise ShapeError(f"{name} must be a scalar, or have shape [{w.shape[0]}]: one for each filter")


_CONVOLUTIONS: list[tuple[Shape, Shape, Mapping[str, Any]]] = [
    ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    ((1, 17, 5, 7), (19, 17, 1, 1), {}),
    ((2, 3, 7, 6), (4, 3, 3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 1]}),
    ((1, 9, 6, 6), (9, 1, 3, 3), {"group": 9, "auto_pad": "SAME_UPPER"}),
    ((1, 4, 11), (6, 2, 3), {"group": 2, "dilations": [2], "pads": [2, 1]}),
    ((0, 2, 4, 4), (3, 2, 2, 2), {}),
    ((2, 35, 5, 6), (19, 35, 3, 3), {"pads": [1, 0, 1, 2]}),
    # A slow backend is given only small cases, and its kernel for 3×3 filters needs one too.
    ((1, 33, 5, 4), (6, 33, 3, 3), {"pads": [1, 1, 1, 1]}),
]


def _conv_integer_cases() -> Iterator[Case]:
    yield from (Case(x, w, 9, 3, **options) for x, w, options in _CONVOLUTIONS)
    yield Case((1, 2, 4, 4), (3, 2, 2, 2), 7, [1, 2, 3], pads=[1, 0, 0, 1])
    yield from (Case((1, 8, 3, 3), np.full((2, 8, 2, 2), 127, np.int8), zero) for zero in (None, 0))


@operator(
    "ConvInteger",
    [
        Input("x", _BYTES),
        Input("w", _BYTES, "w"),
        _parameter("x_zero_point", _BYTES, "T", optional=True),
        _parameter("w_zero_point", _BYTES, "w", optional=True),
    ],
    attributes=CONV_ATTRIBUTES,
    cases=_conv_integer_cases,
    work=lambda call: 2 * call.outputs[0].size * prod(call.input(1).shape[1:]),
)
def conv_integer(x: Spec, w: Spec, x_zero: Spec | None, w_zero: Spec | None, **attributes: Any) -> Spec:
    """Conv of x and w less their zero points, in int32. Padding stands for x's zero point."""
    shape = conv_shape(x, w, None, attributes)
    _check_single(x_zero_point=x_zero)
    _check_per_filter(w, w_zero_point=w_zero)
    return Spec(shape, _INT32)


def _qlinear_conv_cases() -> Iterator[Case]:
    for x, w, options in _CONVOLUTIONS:
        yield Case(x, 0.02, 96, w, 0.01, 112, 0.2, 120, Random(w[:1], -9000, 9000), **options)
    yield Case((1, 2, 4, 4), 0.02, 96, (3, 2, 2, 2), [0.01, 0.02, 0.005], [112] * 3, 0.1, 120)


@operator(
    "QLinearConv",
    [*_qlinear_inputs("x", "w", _BYTES, ("float32",)), _parameter("B", ("int32",), None, optional=True)],
    attributes=CONV_ATTRIBUTES,
    cases=_qlinear_conv_cases,
    work=lambda call: 2 * call.outputs[0].size * prod(call.input(3).shape[1:]),
)
def qlinear_conv(*inputs: Any, **attributes: Any) -> Spec:
    """ConvInteger's sums plus B, times x_scale · w_scale / y_scale in float32, quantised again."""
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = inputs
    shape = conv_shape(x, w, bias, attributes)
    _check_single(x_scale=x_scale, x_zero_point=x_zero, y_scale=y_scale, y_zero_point=y_zero)
    _check_per_filter(w, w_scale=w_scale, w_zero_point=w_zero)
    return Spec(shape, y_zero.dtype)
