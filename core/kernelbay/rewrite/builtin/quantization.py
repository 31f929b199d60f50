"""Quantised models. With DQ(x) = (x - zero) · scale and Q its inverse, rounded and saturated:

Q(Conv(DQ x, DQ w, DQ b))     = QLinearConv, where b's scale is x's times w's
DQ a · DQ b                   = ScaledMatMul(a, b; a's scale · b's), as dynamic quantisation also becomes
Q(DQ a + DQ b)                = QuantizedArithmetic
Q(move(DQ x)), at one scale   = move(x)
"""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from kernelbay.ops.definition import Emit
from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.identities import RESHAPES
from kernelbay.rewrite.builtin.products import ACTIVATION_OPS, activation_name
from kernelbay.rewrite.patterns import either, node, number
from kernelbay.rewrite.rules import rule
from kernelbay.tracing.dataflow import Apply, Value

_SCALED = "kernelbay.ScaledMatMul"


class Quantized(NamedTuple):
    values: Value
    scale: Value
    zero: Any


def _parameters(apply: Apply, stored: Value, axis: int | None = None) -> tuple[Value, Any] | None:
    """The scale and zero point of a Q or a DQ, if they are single or lie along `axis`."""
    _, scale, zero = apply.inputs
    assert scale
    is_along = not apply.attributes["block_size"] and apply.attributes["axis"] % max(stored.ndim, 1) == axis
    if (
        scale.dtype != np.float32
        or apply.attributes.get("precision")
        or not (scale.spec.size == 1 or is_along)
    ):
        return None
    return scale, zero or np.zeros((), stored.dtype)


def _quantized(value: Value, axis: int | None = None) -> Quantized | None:
    """What `value` was dequantised from. A DQ is often shared or folded, so it is no part of a pattern."""
    source = value.producer or value.folded_from
    if not source or source.op != "DequantizeLinear" or value.dtype != np.float32 or not source.inputs[0]:
        return None
    parameters = _parameters(source, source.inputs[0], axis)
    return parameters and Quantized(source.inputs[0], *parameters)


def _quantizing(inner: Any) -> node:
    return node("QuantizeLinear", inner, ..., name="q")


def _bounded(inner: Any) -> either:
    clip = node("Clip", inner, either(None, number("low")), either(None, number("high")))
    return either(inner, node("Relu", inner, name="relu"), clip)


def _clipped(
    emit: Emit, y: Value, q: Apply, relu: Apply | None = None, low: float = -inf, high: float = inf
) -> Any:
    """Q keeps order, so bounds can follow it. Most lie where it saturates anyway."""
    if not relu and (low, high) == (-inf, inf):
        return y
    bounds = [
        emit(q.changed(), np.array(bound, np.float32), *q.inputs[1:]) for bound in (0 if relu else low, high)
    ]
    limits = np.iinfo(y.dtype)
    return y if [bound.number for bound in bounds] == [limits.min, limits.max] else emit("Clip", y, *bounds)


@rule(_quantizing(_bounded(node("Conv", "x", "w", "bias", name="conv"))))
def quantized_conv(
    emit: Emit, x: Value, w: Value, bias: Value | None, conv: Apply, q: Apply, **bounds: Any
) -> Any:
    image, weights, result = _quantized(x), _quantized(w, 0), _parameters(q, q.outputs[0])
    whole = bias and _quantized(bias, 0)
    if (
        not image
        or not weights
        or not result
        or (bias and not (whole and _is_in_units(whole, image, weights)))
    ):
        return None
    y = emit(Op("QLinearConv", **conv.attributes), *image, *weights, *result, whole and whole.values)
    return _clipped(emit, y, q, **bounds)


def _is_in_units(bias: Quantized, *factors: Quantized) -> bool:
    """Whether the bias counts in the units of the sums."""
    own, first, second = (found.scale.constant for found in (bias, *factors))
    zero = bias.zero.constant if isinstance(bias.zero, Value) else bias.zero
    if own is None or first is None or second is None or zero is None:
        return False
    return not zero.any() and np.allclose(own, first * second, rtol=1e-6, atol=0)


@rule(_quantizing(_bounded(node(("Add", "Sub", "Mul"), "a", "b", name="function"))))
def quantized_arithmetic(emit: Emit, a: Value, b: Value, function: Apply, q: Apply, **bounds: Any) -> Any:
    first, second, result = _quantized(a), _quantized(b), _parameters(q, q.outputs[0])
    if not first or not second or not result:
        return None
    y = emit(Op("QuantizedArithmetic", domain=DOMAIN, function=function.op), *first, *second, *result)
    return _clipped(emit, y, q, **bounds)


@rule(
    _quantizing(
        either(node(("MaxPool", "Transpose", "Slice", *RESHAPES), "x", ..., name="move"), _bounded("x"))
    )
)
def quantized_move(emit: Emit, x: Value, q: Apply, move: Apply | None = None, **bounds: Any) -> Any:
    source, result = _quantized(x), _parameters(q, q.outputs[0])
    if (
        not source
        or not result
        or source.values.dtype.itemsize > 1
        or source.values.dtype != q.outputs[0].dtype
    ):
        return None
    given, wanted = ([v.number if isinstance(v, Value) else 0 for v in pair] for pair in (source[1:], result))
    if None in given or given != wanted or not 1e-30 < given[0] < 1e30:
        return None
    return (
        emit(move.changed(), source.values, *move.inputs[1:])
        if move
        else _clipped(emit, source.values, q, **bounds)
    )


@rule(node(("MatMul", "Gemm"), "a", "b", "c", name="product"))
def dequantized_matmul(emit: Emit, a: Value, b: Value, c: Value | None, product: Apply) -> Any:
    get = product.attributes.get
    left, right = _quantized(a), _quantized(b, 0 if get("transB") else 1)
    if (
        not left
        or not right
        or b.constant is None
        or get("transA")
        or (get("alpha", 1), get("beta", 1)) != (1, 1)
    ):
        return None
    if b.shape[get("transB", 0)] * 255**2 >= 2**31:  # the sums might overflow
        return None
    weights = emit("Transpose", right.values) if get("transB") else right.values
    scale = emit("Mul", left.scale, right.scale)
    y = emit(Op("ScaledMatMul", domain=DOMAIN), left.values, weights, left.zero, right.zero, scale)
    return emit("Add", y, c) if c else y


@rule(node("Mul", node("Cast", node("MatMulInteger", ..., name="product")), "scale"))
def scaled_matmul(emit: Emit, product: Apply, scale: Value) -> Any:
    return emit(Op("ScaledMatMul", domain=DOMAIN), *product.inputs, scale)


@rule(node("Add", node(_SCALED, ..., name="product"), "term"))
def scaled_matmul_term(emit: Emit, product: Apply, term: Value) -> Any:
    """The bias, and then the residual."""
    *operands, bias, residual = product.inputs
    if residual or product.attributes["activation"]:
        return None
    return emit(product.changed(), *operands, *((bias, term) if bias or term.ndim > 1 else (term,)))


@rule(node(ACTIVATION_OPS, node(_SCALED, ..., name="product"), name="activation"))
def scaled_matmul_activation(emit: Emit, product: Apply, activation: Apply) -> Any:
    name = activation_name(activation)
    return (
        emit(product.changed(activation=name), *product.inputs)
        if name and not product.attributes["activation"]
        else None
    )
