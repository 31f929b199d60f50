"""These rules respell the forms of quantised operators that have no fast kernel as forms that have."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelbay.ops.op import Op
from kernelbay.rewrite.patterns import either, node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tensors import dtype_name
from kernelbay.tracing.dataflow import Apply, Value


class NarrowInteger(NamedTuple):
    byte: str
    """This is the type of one byte that has the same signedness."""
    lowest: int
    highest: int


BYTES = ("uint8", "int8")
NARROW_INTEGERS = {
    "int4": NarrowInteger("int8", -8, 7),
    "uint4": NarrowInteger("uint8", 0, 15),
    "int2": NarrowInteger("int8", -2, 1),
    "uint2": NarrowInteger("uint8", 0, 3),
}
LARGEST_PRODUCT = 255**2
"""No product of two bytes is larger, once their zero points are taken off."""

_HALVES = ("float16", "bfloat16")
_ONE = np.array(1, np.float32)
_TO_FLOAT32 = Op("Cast", to="float32")


@rule(node("DequantizeLinear", "levels", "scale", "zero", name="dq"))
def narrow_levels(
    emit: EmitValue, levels: Value, scale: Value, zero: Value | None, dq: Apply
) -> Value | None:
    """An activation of four or two bits is held in bytes, and clipped to the narrow type's range."""
    narrow = NARROW_INTEGERS.get(dtype_name(levels.dtype))
    q = levels.producer  # Several DQs may share it, so it is no part of the pattern.
    if narrow is None or q is None or q.op != "QuantizeLinear":
        return None

    def as_byte(zero_point: Value | None) -> Value | None:
        return emit(Op("Cast", to=narrow.byte), zero_point) if zero_point else None

    x, q_scale, q_zero = q.inputs
    in_bytes = emit(q.changed(output_dtype=narrow.byte), x, q_scale, as_byte(q_zero))
    clipped = emit("Clip", in_bytes, narrow.lowest, narrow.highest)
    return emit(dq.changed(), clipped, scale, as_byte(zero))


@rule(
    either(
        node("MatMulInteger", "a", "b", "a_zero", "b_zero"),
        node("QLinearMatMul", "a", "a_scale", "a_zero", "b", "b_scale", "b_zero", "y_scale", "y_zero"),
    )
)
def batched_integer_matmul(
    emit: EmitValue,
    a: Value,
    b: Value,
    a_zero: Value | None,
    b_zero: Value | None,
    a_scale: Value | None = None,
    b_scale: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
) -> Value | None:
    """A product with a batch of matrices B, as in attention, runs in a float type that keeps it exact."""
    parameters = (a_zero, b_zero, a_scale, b_scale)
    if prod(b.shape[:-2]) <= 1 or any(value and value.spec.size != 1 for value in parameters):
        return None
    largest_sum = a.shape[-1] * LARGEST_PRODUCT
    if dtype_name(a.dtype) not in BYTES or dtype_name(b.dtype) not in BYTES or largest_sum >= 2**31:
        return None

    def centred(levels: Value, zero: Value | None) -> Value:
        steps = emit("DequantizeLinear", levels, _ONE, emit("Reshape", zero, [1]) if zero else None)
        return steps if largest_sum <= 2**24 else emit(Op("Cast", to="float64"), steps)

    sums = emit("MatMul", centred(a, a_zero), centred(b, b_zero))
    if y_scale is None:
        return emit(Op("Cast", to="int32"), sums)
    if sums.dtype != np.float32:
        sums = emit(_TO_FLOAT32, sums)
    multiplier = emit("Div", emit("Mul", a_scale, b_scale), y_scale)
    return emit("QuantizeLinear", emit("Mul", sums, multiplier), _ONE, y_zero)


@rule(node("Resize", "x", ..., name="resize"))
def resized_bytes(emit: EmitValue, x: Value, resize: Apply) -> Value | None:
    """Bytes are resized as floats, and then rounded."""
    if dtype_name(x.dtype) not in BYTES or resize.attributes["extrapolation_value"] != 0:
        return None
    resized = emit(resize.changed(), emit(_TO_FLOAT32, x), *resize.inputs[1:])
    return emit("QuantizeLinear", resized, _ONE, np.zeros((), x.dtype))


@rule(node("QuantizeLinear", "x", "scale", "zero", name="q"))
def half_quantize(emit: EmitValue, x: Value, scale: Value, zero: Value | None, q: Apply) -> Value | None:
    """The division is rounded to half precision, as the operator demands. The rest is done in float32."""
    if dtype_name(scale.dtype) not in _HALVES or scale.spec.size != 1 or q.attributes["precision"]:
        return None
    return emit(q.changed(), emit(_TO_FLOAT32, emit("Div", x, scale)), _ONE, zero)


@rule(node("DequantizeLinear", "levels", "scale", "zero", name="dq"))
def half_dequantize(
    emit: EmitValue, levels: Value, scale: Value, zero: Value | None, dq: Apply
) -> Value | None:
    """The operator computes in float32 and rounds once, so a Cast can do the rounding."""
    dtype = dq.outputs[0].dtype
    if dtype_name(dtype) not in _HALVES:
        return None
    wide = emit(dq.changed(output_dtype=None), levels, emit(_TO_FLOAT32, scale), zero)
    return emit(Op("Cast", to=dtype), wide)
