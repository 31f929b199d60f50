"""These rules keep a quantised model in integers.

With DQ(x) = (x - zero) · scale, and Q its inverse, rounded and saturated:

Q(Conv(DQ x, DQ w, DQ b))     = QLinearConv, where b's scale is x's times w's
DQ a · DQ b                   = ScaledMatMul(a, b; a's scale · b's), as dynamic quantisation also becomes
Q(DQ a + DQ b)                = QuantizedArithmetic
QLinearConv's result as a     = QLinearConvAdd, which still rounds twice
Q(move(DQ x)), at one scale   = move(x)
"""

from math import inf, isnan
from typing import NamedTuple

import numpy as np

from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.identities import RESHAPES
from kernelbay.rewrite.builtin.integers import BYTES, LARGEST_PRODUCT, NARROW_INTEGERS
from kernelbay.rewrite.builtin.products import ACTIVATION_OPS, activation_name
from kernelbay.rewrite.patterns import Pattern, either, node, number
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tensors import Array, dtype_name
from kernelbay.tracing.dataflow import Apply, Value

_SCALED_MATMUL = "kernelbay.ScaledMatMul"
_ARITHMETIC = "kernelbay.QuantizedArithmetic"
_MOVES = ("MaxPool", "Transpose", "Slice", *RESHAPES)


class _Quantized(NamedTuple):
    """Integers and the parameters that give them meaning, in the order in which operators take them."""

    levels: Value
    scale: Value
    zero: Value | Array


def _with_parameters(levels: Value, apply: Apply, axis: int | None = None) -> _Quantized | None:
    """Pair the integers of a Q or a DQ with its parameters, if those are single or lie along `axis`."""
    _, scale, zero = apply.inputs
    assert scale
    if scale.dtype != np.float32 or apply.attributes.get("precision"):
        return None
    is_single = scale.spec.size == 1
    if not is_single and (apply.attributes["block_size"] or apply.attributes["axis"] % levels.ndim != axis):
        return None
    return _Quantized(levels, scale, zero or np.zeros((), levels.dtype))


def _result_of(q: Apply) -> _Quantized | None:
    return _with_parameters(q.outputs[0], q)


def _source_of(value: Value, axis: int | None = None) -> _Quantized | None:
    """Find what `value` was dequantised from. A DQ is often shared or folded, so no pattern includes it."""
    dq = value.producer or value.folded_from
    if dq is None or dq.op != "DequantizeLinear" or value.dtype != np.float32:
        return None
    levels = dq.inputs[0]
    return _with_parameters(levels, dq, axis) if levels else None


def _in_bytes(emit: EmitValue, weights: _Quantized) -> _Quantized:
    """Integer kernels take bytes, so weights of four or two bits are widened, once."""
    narrow = NARROW_INTEGERS.get(dtype_name(weights.levels.dtype))
    if narrow is None or weights.levels.constant is None:
        return weights
    widen = Op("Cast", to=narrow.byte)
    return _Quantized(emit(widen, weights.levels), weights.scale, emit(widen, weights.zero))


def _known(parameter: Value | Array) -> Array | None:
    return parameter.constant if isinstance(parameter, Value) else parameter


def _quantizing(inner: Pattern) -> node:
    return node("QuantizeLinear", inner, ..., name="q")


def _bounded(inner: Pattern) -> either:
    """Match `inner`, which a Relu or a Clip may follow."""
    clip = node("Clip", inner, either(None, number("low")), either(None, number("high")))
    return either(inner, node("Relu", inner, name="relu"), clip)


def _clipped(
    emit: EmitValue, y: Value, q: Apply, relu: Apply | None, low: float, high: float
) -> Value | None:
    """Apply to the bytes `y` the bounds that stood before their Q.

    A Q with a positive scale keeps order, so the bounds can follow it. Most lie where it saturates anyway.
    """
    if relu:
        low = 0.0
    if low == -inf and high == inf:
        return y
    _, scale, zero = q.inputs
    assert scale
    keeps_order = scale.number is not None and 0 < scale.number < inf
    if dtype_name(y.dtype) not in BYTES or not keeps_order or isnan(low) or isnan(high):
        return None
    lowest = emit(q.changed(), np.array(low, np.float32), scale, zero)
    highest = emit(q.changed(), np.array(high, np.float32), scale, zero)
    limits = np.iinfo(y.dtype)
    if lowest.number == limits.min and highest.number == limits.max:
        return y
    return emit("Clip", y, lowest, highest)


@rule(_quantizing(_bounded(node("Conv", "x", "w", "bias", name="conv"))))
def quantized_conv(
    emit: EmitValue,
    x: Value,
    w: Value,
    bias: Value | None,
    conv: Apply,
    q: Apply,
    relu: Apply | None = None,
    low: float = -inf,
    high: float = inf,
) -> Value | None:
    image = _source_of(x)
    weights = _source_of(w, axis=0)
    result = _result_of(q)
    if not image or not weights or not result:
        return None
    integer_bias = None
    if bias:
        stored_bias = _source_of(bias, axis=0)
        if not stored_bias or not _is_in_units_of_sums(stored_bias, image, weights):
            return None
        integer_bias = stored_bias.levels
    op = Op("QLinearConv", **conv.attributes)
    y = emit(op, *image, *_in_bytes(emit, weights), result.scale, result.zero, integer_bias)
    return _clipped(emit, y, q, relu, low, high)


def _is_in_units_of_sums(bias: _Quantized, image: _Quantized, weights: _Quantized) -> bool:
    """Tell whether the bias can be added to the integer sums as it is."""
    scale, zero = _known(bias.scale), _known(bias.zero)
    image_scale, weight_scale = _known(image.scale), _known(weights.scale)
    if scale is None or zero is None or image_scale is None or weight_scale is None:
        return False
    return not zero.any() and np.allclose(scale, image_scale * weight_scale, rtol=1e-6, atol=0)


@rule(_quantizing(_bounded(node(("Add", "Sub", "Mul"), "a", "b", name="function"))))
def quantized_arithmetic(
    emit: EmitValue,
    a: Value,
    b: Value,
    function: Apply,
    q: Apply,
    relu: Apply | None = None,
    low: float = -inf,
    high: float = inf,
) -> Value | None:
    first = _source_of(a)
    second = _source_of(b)
    result = _result_of(q)
    if not first or not second or not result:
        return None
    op = Op("QuantizedArithmetic", domain=DOMAIN, function=function.op)
    return _clipped(emit, emit(op, *first, *second, result.scale, result.zero), q, relu, low, high)


_CONV = node("QLinearConv", ..., name="conv")
_TERM = ("term", "term_scale", "term_zero")
_SUM = ("sum_scale", "sum_zero")


@rule(
    either(
        node(_ARITHMETIC, _CONV, "scale", "zero", *_TERM, *_SUM, name="arithmetic"),
        node(_ARITHMETIC, *_TERM, _CONV, "scale", "zero", *_SUM, name="arithmetic"),
    )
)
def quantized_conv_add(
    emit: EmitValue,
    conv: Apply,
    arithmetic: Apply,
    scale: Value,
    zero: Value,
    term: Value,
    term_scale: Value,
    term_zero: Value,
    sum_scale: Value,
    sum_zero: Value,
) -> Value | None:
    y_scale, y_zero = conv.inputs[6:8]
    assert y_scale and y_zero
    if arithmetic.attributes["function"] != "Add" or scale.number is None or zero.number is None:
        return None
    if (scale.number, zero.number) != (y_scale.number, y_zero.number):
        return None
    op = Op("QLinearConvAdd", domain=DOMAIN, **conv.attributes)
    return emit(op, *conv.inputs, term, term_scale, term_zero, sum_scale, sum_zero)


@rule(_quantizing(either(node(_MOVES, "x", ..., name="move"), _bounded("x"))))
def quantized_move(
    emit: EmitValue,
    x: Value,
    q: Apply,
    move: Apply | None = None,
    relu: Apply | None = None,
    low: float = -inf,
    high: float = inf,
) -> Value | None:
    source = _source_of(x)
    result = _result_of(q)
    if not source or not result or not _is_round_trip(source, result):
        return None
    if move:
        return emit(move.changed(), source.levels, *move.inputs[1:])
    return _clipped(emit, source.levels, q, relu, low, high)


def _is_round_trip(source: _Quantized, result: _Quantized) -> bool:
    """Tell whether Q gives back the very integers that DQ took, and in their order."""
    # The float types do not qualify, since their infinities saturate on the way back.
    if source.levels.dtype != result.levels.dtype or dtype_name(source.levels.dtype) not in BYTES:
        return False
    scale = source.scale.number
    # Beyond these bounds, a level times the scale may underflow or overflow.
    if scale is None or scale != result.scale.number or not 1e-30 < scale < 1e30:
        return False
    zero, result_zero = _known(source.zero), _known(result.zero)
    return zero is not None and result_zero is not None and zero.item() == result_zero.item()


@rule(node(("MatMul", "Gemm"), "a", "b", "c", name="product"))
def dequantized_matmul(emit: EmitValue, a: Value, b: Value, c: Value | None, product: Apply) -> Value | None:
    attributes = {"transA": 0, "transB": 0, "alpha": 1, "beta": 1} | product.attributes
    if attributes["transA"] or attributes["alpha"] != 1 or attributes["beta"] != 1 or b.constant is None:
        return None
    depth_axis, column_axis = (1, 0) if attributes["transB"] else (0, 1)
    left = _source_of(a)
    right = _source_of(b, axis=column_axis)
    if not left or not right:
        return None
    if b.shape[depth_axis] * LARGEST_PRODUCT >= 2**31:  # The sums might overflow.
        return None
    right = _in_bytes(emit, right)
    weights = emit("Transpose", right.levels) if attributes["transB"] else right.levels
    scale = emit("Mul", left.scale, right.scale)
    y = emit(Op("ScaledMatMul", domain=DOMAIN), left.levels, weights, left.zero, right.zero, scale)
    return emit("Add", y, c) if c else y


@rule(node("Mul", node("Cast", node("MatMulInteger", ..., name="product")), "scale"))
def scaled_matmul(emit: EmitValue, product: Apply, scale: Value) -> Value:
    return emit(Op("ScaledMatMul", domain=DOMAIN), *product.inputs, scale)


@rule(node("Add", node(_SCALED_MATMUL, ..., name="product"), "term"))
def scaled_matmul_term(emit: EmitValue, product: Apply, term: Value) -> Value | None:
    """A vector joins the bias, if there is none or both are constant. Any other term becomes the residual."""
    *operands, bias, residual, row_scale = product.inputs
    if residual or product.attributes["activation"]:
        return None
    if bias is None and term.ndim <= 1:
        return emit(product.changed(), *operands, term, None, row_scale)
    if bias and bias.constant is not None and term.constant is not None and term.ndim <= 1:
        return emit(product.changed(), *operands, emit("Add", bias, term), None, row_scale)
    return emit(product.changed(), *operands, bias, term, row_scale)


@rule(node(ACTIVATION_OPS, node(_SCALED_MATMUL, ..., name="product"), name="activation"))
def scaled_matmul_activation(emit: EmitValue, product: Apply, activation: Apply) -> Value | None:
    name = activation_name(activation)
    if name is None or product.attributes["activation"]:
        return None
    return emit(product.changed(activation=name), *product.inputs)
