"""What follows a ScaledConv joins it, up to the Q that turns its result into bytes for the next one.

Q(MaxPool(activation(ScaledConv(x) · s + t + DQ r))) = MaxPool(ScaledConv(x; all of these))
"""

from math import inf

import numpy as np

from kernelbay.rewrite.builtin.convolutions import activation_after, by_channel, ending
from kernelbay.rewrite.patterns import constant, either, node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tensors import Array
from kernelbay.tracing.dataflow import Apply, Value

_OPS = ("kernelbay.ScaledConv", "kernelbay.ScaledWinogradConv")
_WITHOUT_RESIDUAL = node(_OPS, "x", "w", "zero", "scale", "bias", name="conv")
_IN_FLOATS = node(_OPS, "x", "w", "zero", "scale", "bias", "residual", "r", "r_scale", "r_zero", name="conv")


def _channel_parameters(apply: Apply) -> tuple[Value, Array] | None:
    """The scale and the one zero point of a Q or a DQ of uint8, if it has positive scales by channel."""
    _, scale, zero = apply.inputs
    assert scale
    if scale.constant is None or scale.dtype != np.float32 or scale.ndim > 1:
        return None
    if zero is None or zero.constant is None or zero.dtype != np.uint8 or not zero.constant.size:
        return None
    if apply.attributes["axis"] != 1 or apply.attributes["block_size"] or apply.attributes.get("precision"):
        return None
    # Beyond these bounds, the reciprocal of a scale may underflow or overflow.
    if not np.all((scale.constant > 1e-30) & (scale.constant < 1e30)) or np.ptp(zero.constant) != 0:
        return None
    return scale, np.array(zero.constant.flat[0])


@rule(node(("Mul", "Add"), _WITHOUT_RESIDUAL, constant("term"), name="last"))
def scaled_conv_affine(
    emit: EmitValue,
    x: Value,
    w: Value,
    zero: Value,
    scale: Value,
    bias: Value | None,
    conv: Apply,
    last: Apply,
    term: Value,
) -> Value | None:
    entries = by_channel(emit, term, conv.outputs[0])
    if entries is None or conv.attributes["activation"]:
        return None
    if last.op == "Add":
        return emit(conv.changed(), x, w, zero, scale, emit("Add", bias, entries) if bias else entries)
    scaled_bias = emit("Mul", bias, entries) if bias else None
    return emit(conv.changed(), x, w, zero, emit("Mul", scale, entries), scaled_bias)


@rule(node(("Add", "Sum"), _WITHOUT_RESIDUAL, "residual"))
def scaled_conv_residual(emit: EmitValue, conv: Apply, residual: Value, **_: Value) -> Value | None:
    """A residual that was dequantised is read as bytes. Its DQ may be shared, so it is not in the pattern."""
    if conv.attributes["activation"]:
        return None
    operands = conv.inputs[:5]
    dq = residual.producer
    if dq and dq.op == "DequantizeLinear" and (parameters := _channel_parameters(dq)):
        return emit(conv.changed(), *operands, None, dq.inputs[0], *parameters)
    return emit(conv.changed(), *operands, residual)


@rule(activation_after(_IN_FLOATS))
def scaled_conv_activation(
    emit: EmitValue, conv: Apply, last: Apply, low: float = -inf, high: float = inf, **_: Value
) -> Value | None:
    attributes = ending(last, low, high)
    if attributes is None or conv.attributes["activation"]:
        return None
    return emit(conv.changed(**attributes), *conv.inputs)


@rule(node("QuantizeLinear", either(_IN_FLOATS, node("MaxPool", _IN_FLOATS, name="pool")), ..., name="q"))
def scaled_conv_in_bytes(
    emit: EmitValue, conv: Apply, q: Apply, pool: Apply | None = None, **_: Value
) -> Value | None:
    """A Q with positive scales keeps the order within a channel, so it may come before a MaxPool."""
    parameters = _channel_parameters(q)
    if parameters is None:
        return None
    scale, zero = parameters
    levels = emit(conv.changed(), *conv.inputs[:9], emit("Reciprocal", scale), zero)
    return emit(pool.changed(), levels) if pool else levels
