"""`Runtime(weights=...)`: a float32 model's large weights, rounded on request.

A product's weights are rounded to half precision but stay typed float32: a backend packs them narrow when it
sees that nothing is lost. In int8 they become MatMulNBits, with a scale for each block of a column.
"""

from functools import partial
from typing import Any

import numpy as np

from kernelbay.ops.definition import Emit
from kernelbay.ops.fused import activated
from kernelbay.ops.op import Op
from kernelbay.rewrite.patterns import constant, node
from kernelbay.rewrite.rules import Rule
from kernelbay.tracing.dataflow import Apply, Value

_LARGE = 2**15
_BLOCK = 128
_LIMITS = {"float16": 65504.0, "bfloat16": 3.38e38, "int8": 3.38e38}
_PRODUCTS = ("MatMul", "kernelbay.FusedMatMul")


def narrowing_rules(dtype: str) -> list[Rule]:
    if dtype == "float32":
        return []
    users = _PRODUCTS if dtype == "int8" else (*_PRODUCTS, "Gemm", "Conv", "kernelbay.FusedConv")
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
    values: Any = w.constant
    return bool(
        w.dtype == np.float32
        and values.size >= _LARGE
        and -_LIMITS[dtype] <= values.min() <= values.max() <= _LIMITS[dtype]
    )


def _in_bytes(emit: Emit, w: Value) -> tuple[Value, Value]:
    """Levels about 128, and a scale for each run along the last axis."""
    scales = emit("Max", emit("Div", emit("ReduceMax", emit("Abs", w), [-1]), 127), 1e-37)
    return emit("QuantizeLinear", emit("Div", w, scales), 1.0, np.array(128, np.uint8)), scales


def _narrow_weights(dtype: str, emit: Emit, x: Value, w: Value, user: Apply) -> Any:
    if not _fits(w, dtype):
        return None
    if dtype != "int8":
        rounded = emit(Op("Cast", to="float32"), emit(Op("Cast", to=dtype), w))
        return emit(user.changed(), x, rounded, *user.inputs[2:])
    if w.ndim != 2 or user.attributes.get("alpha", 1) != 1:
        return None
    (k, n), terms = w.shape, list(filter(None, user.inputs[2:]))
    block = next((size for size in (_BLOCK, 64, 32) if k % size == 0), _BLOCK)
    levels, scales = _in_bytes(
        emit, emit("Reshape", emit("Pad", emit("Transpose", w), [0, 0, 0, -k % block]), [n, -1, block])
    )
    bias = terms.pop(0) if terms and terms[0].shape == (n,) else None
    op = Op("MatMulNBits", domain="com.microsoft", K=k, N=n, bits=8, block_size=block)
    y = emit(op, x, levels, emit("Reshape", scales, [n, -1]), None, None, bias)
    for term in terms:
        y = emit("Add", y, term)
    return activated(emit, y, user.attributes.get("activation"))


def _narrow_table(dtype: str, emit: Emit, w: Value, indices: Value, gather: Apply) -> Any:
    if not _fits(w, dtype) or w.ndim != 2 or gather.attributes["axis"] not in (0, -2):
        return None
    if dtype != "int8":
        return emit(Op("Cast", to="float32"), emit("Gather", emit(Op("Cast", to=dtype), w), indices))
    levels, scales = (emit("Gather", table, indices) for table in _in_bytes(emit, w))
    return emit("Mul", emit("DequantizeLinear", levels, 1.0, np.array(128, np.uint8)), scales)
