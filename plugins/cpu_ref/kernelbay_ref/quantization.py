"""Quantisation, and products of quantised tensors."""

from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay.ops import FLOATS, DType, dtype_name
from kernelbay_ref.common import along_axis, per_channel, reference
from kernelbay_ref.convolution import convolve


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """Shape a scale or a zero point to broadcast over `x`."""
    if parameter.ndim <= 1 and parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    return along_axis(parameter, axis % x.ndim, x.ndim)


def _quantized(steps: Array, zero: Array | int, dtype: DType, *, saturate: int = 1) -> Array:
    """Return the values of `dtype` that lie so many steps away from the zero point."""
    import ml_dtypes  # It knows the limits of the narrow types, and of NumPy's own.

    name = dtype_name(dtype)
    if "int" in name:
        limits = ml_dtypes.iinfo(dtype)
        whole = np.rint(np.where(np.isnan(steps), 0, steps))
        steps = np.clip(whole + zero, limits.min, limits.max)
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
    wide_steps = steps.astype(np.promote_types(precision, np.float32))
    return _quantized(wide_steps, offset, zero.dtype, saturate=saturate)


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
    byte = np.dtype(np.uint8)
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / 255
    if scale == 0:
        scale = x.dtype.type(1)
    zero = _quantized(-low / scale, 0, byte)
    return [_quantized(x / scale, zero, byte), scale, zero]


def _centred(x: Array, zero: Array | None) -> Array:
    """Take off the zero point, in float64. NumPy's fast products are exact there: sums stay far below 2⁵³."""
    return x.astype(np.float64) if zero is None else x.astype(np.float64) - zero.astype(np.float64)


def _int32(sums: Array) -> Array:
    return sums.astype(np.int64).astype(np.int32)  # By way of int64, an overflow wraps.


def _per_row(parameter: Array) -> Array:
    """Shape a parameter of A to broadcast over it. A vector has one entry for each row."""
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter[:, None] if parameter.ndim == 1 else parameter


def _multiplier(first: Array, second: Array, y_scale: Array) -> Array:
    return first.astype(np.float32) * second.astype(np.float32) / y_scale.astype(np.float32).reshape(())


@reference("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    left = _centred(a, None if a_zero is None else _per_row(a_zero))
    return _int32(left @ _centred(b, b_zero))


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
    left, right = _centred(a, _per_row(a_zero)), _centred(b, b_zero)
    # Vectors become matrices for a while, so that the scales meet the right axes.
    sums = np.atleast_2d(left) @ (right if b.ndim > 1 else right[:, None])
    steps = sums.astype(np.float32) * _multiplier(_per_row(a_scale), b_scale, y_scale)
    if a.ndim == 1:
        steps = steps.squeeze(-2)
    if b.ndim == 1:
        steps = steps.squeeze(-1)
    return _quantized(steps, y_zero.astype(np.float32).reshape(()), y_zero.dtype)


def _convolved(x: Array, w: Array, x_zero: Array | None, w_zero: Array | None, **attributes: Any) -> Array:
    per_filter = None if w_zero is None else along_axis(w_zero, 0, w.ndim)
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
