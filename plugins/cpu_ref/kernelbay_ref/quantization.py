"""Quantisation, and products of quantised tensors."""

from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay.ops import FLOATS, DType, dtype_name
from kernelbay_ref.common import reference
from kernelbay_ref.convolution import convolve, per_channel


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or zero point, shaped to broadcast over `x`."""
    if parameter.ndim <= 1 and parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape(parameter.size, *[1] * (x.ndim - 1 - axis % x.ndim))


def _quantized(steps: Array, zero: Any, dtype: DType, *, saturate: int = 1) -> Array:
    """A number of steps away from the zero point, as `dtype`."""
    import ml_dtypes  # knows the limits of the narrow types, and of NumPy's own

    name = dtype_name(dtype)
    if "int" in name:
        limits = ml_dtypes.iinfo(dtype)
        steps = np.clip(np.rint(np.where(np.isnan(steps), 0, steps)) + zero, limits.min, limits.max)
    elif saturate or not name.startswith("float8"):
        largest = float(ml_dtypes.finfo(dtype).max)
        steps = np.clip(steps + zero, -largest, largest)
    else:
        steps = steps + zero
    return np.asarray(steps, dtype)


@reference("QuantizeLinear", widen=False)
def quantize_linear(
    x: Array,
    scale: Array,
    zero: Array | None,
    *,
    axis: int,
    block_size: int,
    output_dtype: DType | None,
    precision: DType | None,
    saturate: int,
) -> Array:
    if precision is None:
        precision = scale.dtype if dtype_name(scale.dtype) in FLOATS else np.dtype(np.float32)
    steps = x.astype(precision) / _spread(scale.astype(precision), x, axis, block_size)
    if zero is None:
        zero = np.zeros((), np.uint8 if output_dtype is None else output_dtype)
    offset = _spread(zero.astype(np.float32), x, axis, block_size)
    return _quantized(
        steps.astype(np.promote_types(precision, np.float32)), offset, zero.dtype, saturate=saturate
    )


@reference("DequantizeLinear", widen=False)
def dequantize_linear(
    x: Array, scale: Array, zero: Array | None, *, axis: int, block_size: int, output_dtype: DType | None
) -> Array:
    steps = x.astype(np.float64 if x.dtype == np.int32 else np.float32)
    if zero is not None:
        steps = steps - _spread(zero.astype(steps.dtype), x, axis, block_size)
    y: Array = steps.astype(np.float32, copy=False) * _spread(scale.astype(np.float32), x, axis, block_size)
    return y.astype(scale.dtype if output_dtype is None else output_dtype, copy=False)


@reference("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Array) -> list[Array]:
    low, high, byte = x.min(initial=0), x.max(initial=0), np.dtype(np.uint8)
    scale = (high - low) / 255 or x.dtype.type(1)
    zero = _quantized(-low / scale, 0, byte)
    return [_quantized(x / scale, zero, byte), scale, zero]


def _centred(x: Array, zero: Array | None) -> Array:
    """As float64, in which NumPy's fast products are exact: their sums stay far below 2⁵³."""
    return x.astype(np.float64) if zero is None else x.astype(np.float64) - zero.astype(np.float64)


def _int32(sums: Array) -> Array:
    return sums.astype(np.int64).astype(np.int32)  # by way of int64, so that an overflow wraps


def _per_row(parameter: Array, *others: int) -> Array:
    """A single value, or a vector shaped to broadcast along the axis that has the axes `others` after it."""
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape(parameter.size, *others) if parameter.ndim == 1 else parameter


def _multiplier(first: Array, second: Array, y_scale: Array) -> Array:
    return first.astype(np.float32) * second.astype(np.float32) / y_scale.astype(np.float32).reshape(())


@reference("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    return _int32(_centred(a, None if a_zero is None else _per_row(a_zero, 1)) @ _centred(b, b_zero))


@reference("QLinearMatMul")
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    left, right = _centred(a, _per_row(a_zero, 1)), _centred(b, b_zero)
    # Vectors become matrices for a while, so that the scales meet the right axes.
    sums = np.atleast_2d(left) @ (right if b.ndim > 1 else right[:, None])
    steps = sums.astype(np.float32) * _multiplier(_per_row(a_scale, 1), b_scale, y_scale)
    steps = steps.squeeze(tuple(axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1))
    return _quantized(steps, y_zero.astype(np.float32).reshape(()), y_zero.dtype)


def _convolved(x: Array, w: Array, x_zero: Array | None, w_zero: Array | None, **attributes: Any) -> Array:
    per_filter = None if w_zero is None else _per_row(w_zero, *[1] * (w.ndim - 1))
    return _int32(convolve(_centred(x, x_zero), _centred(w, per_filter), attributes))


@reference("ConvInteger")
def conv_integer(x: Array, w: Array, x_zero: Array | None, w_zero: Array | None, **attributes: Any) -> Array:
    return _convolved(x, w, x_zero, w_zero, **attributes)


@reference("QLinearConv")
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None,
    **attributes: Any,
) -> Array:
    sums = _convolved(x, w, x_zero, w_zero, **attributes)
    if bias is not None:
        sums += per_channel(bias, x.ndim)
    steps = sums.astype(np.float32) * _multiplier(x_scale, per_channel(w_scale, x.ndim), y_scale)
    return _quantized(steps, y_zero.astype(np.float32), y_zero.dtype)
