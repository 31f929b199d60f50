"""These rules round a float32 model's large weights, when `Runtime(weights=...)` asks for that.

A product's weights are rounded to half precision but stay typed float32: a backend packs them narrow when it
sees that nothing is lost. In int8 they become MatMulNBits, with a scale for each block of a column.
"""

from functools import partial
from math import ceil

import numpy as np

from kernelbay.ops.fused import activated
from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.products import PRODUCTS
from kernelbay.rewrite.patterns import constant, node
from kernelbay.rewrite.rules import EmitValue, Rule
from kernelbay.tracing.dataflow import Apply, Value

_LEAST_ELEMENTS = 2**15
_BLOCK_SIZES = (128, 64, 32)
_ZERO_POINT = np.array(128, np.uint8)
_LEAST_SCALE = 1e-37  # A block of zeros must not divide by zero.
_LARGEST = {"float16": 65504.0, "bfloat16": 3.38e38, "int8": 3.38e38}


def narrowing_rules(dtype: str) -> list[Rule]:
    if dtype == "float32":
        return []
    users = PRODUCTS if dtype == "int8" else (*PRODUCTS, "Gemm", "Conv", "kernelbay.FusedConv")
    return [
        Rule(
            "narrow_weights",
            node(users, "x", constant("w"), ..., name="user"),
            partial(_narrow_weights, dtype),
        ),
        Rule(
            "narrow_table",
            node("Gather", constant("w"), "indices", name="gather"),
            partial(_narrow_table, dtype),
        ),
    ]


def _fits(w: Value, dtype: str) -> bool:
    """Tell whether a constant is large enough to be worth rounding, and can be without overflow."""
    values = w.constant
    if values is None or w.dtype != np.float32 or values.size < _LEAST_ELEMENTS:
        return False
    return bool(-_LARGEST[dtype] <= values.min() and values.max() <= _LARGEST[dtype])


def _in_bytes(emit: EmitValue, w: Value) -> tuple[Value, Value]:
    """Return levels whose zero point is 128, and a scale for each run along the last axis."""
    peaks = emit("ReduceMax", emit("Abs", w), [-1])
    scales = emit("Max", emit("Div", peaks, 127), _LEAST_SCALE)
    return emit("QuantizeLinear", emit("Div", w, scales), 1.0, _ZERO_POINT), scales


def _narrow_weights(dtype: str, emit: EmitValue, x: Value, w: Value, user: Apply) -> Value | None:
    if not _fits(w, dtype):
        return None
    if dtype == "int8":
        return _product_with_bytes(emit, x, w, user)
    rounded = emit(Op("Cast", to="float32"), emit(Op("Cast", to=dtype), w))
    return emit(user.changed(), x, rounded, *user.inputs[2:])


def _product_with_bytes(emit: EmitValue, x: Value, w: Value, product: Apply) -> Value | None:
    if w.ndim != 2 or product.attributes.get("alpha", 1) != 1:
        return None
    k, n = w.shape
    # A block that divides K needs no padding. Among those, the largest needs the fewest scales.
    block = next((size for size in _BLOCK_SIZES if k % size == 0), _BLOCK_SIZES[0])
    padding = ceil(k / block) * block - k
    columns = emit("Pad", emit("Transpose", w), [0, 0, 0, padding])
    levels, scales = _in_bytes(emit, emit("Reshape", columns, [n, -1, block]))
    terms = [term for term in product.inputs[2:] if term]
    bias = terms.pop(0) if terms and terms[0].shape == (n,) else None
    op = Op("MatMulNBits", domain="com.microsoft", K=k, N=n, bits=8, block_size=block)
    y = emit(op, x, levels, emit("Reshape", scales, [n, -1]), None, None, bias)
    for term in terms:
        y = emit("Add", y, term)
    result: Value = activated(emit, y, product.attributes.get("activation"))
    return result


def _narrow_table(dtype: str, emit: EmitValue, w: Value, indices: Value, gather: Apply) -> Value | None:
    if not _fits(w, dtype) or w.ndim != 2 or gather.attributes["axis"] not in (0, -2):
        return None
    if dtype != "int8":
        return emit(Op("Cast", to="float32"), emit("Gather", emit(Op("Cast", to=dtype), w), indices))
    all_levels, all_scales = _in_bytes(emit, w)
    levels = emit("Gather", all_levels, indices)
    scales = emit("Gather", all_scales, indices)
    return emit("Mul", emit("DequantizeLinear", levels, 1.0, _ZERO_POINT), scales)
