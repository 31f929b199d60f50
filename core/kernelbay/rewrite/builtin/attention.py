"""Attention: Softmax(a·Q · b·Kᵀ · c + mask) · V = FusedAttention(Q, Kᵀ, V, mask; scale = a·b·c)."""

from math import isfinite, prod
from typing import Any

from kernelbay.ops.definition import Emit
from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.identities import permutation
from kernelbay.rewrite.patterns import either, node, number
from kernelbay.rewrite.rules import rule
from kernelbay.tracing.dataflow import Apply, Value


def _scaled(x: Any, name: str) -> either:
    return either(node("Mul", x, number(f"times_{name}")), node("Div", x, number(f"over_{name}")), x)


_SCORES = _scaled(node("MatMul", _scaled("q", "q"), _scaled("k", "k")), "scores")
_WEIGHTS = node("Softmax", either(node("Add", _SCORES, "mask"), _SCORES), name="softmax")
# PyTorch makes the weights of a fully masked row 0 in place of NaN.
_GUARDED = node("Where", node("IsNaN", _WEIGHTS), 0, _WEIGHTS, name="guard")


@rule(node("MatMul", either(_GUARDED, _WEIGHTS), "v"))
def attention(
    emit: Emit,
    q: Value,
    k: Value,
    v: Value,
    softmax: Apply,
    mask: Value | None = None,
    guard: Apply | None = None,
    **factors: float,
) -> Any:
    if softmax.attributes["axis"] not in (-1, softmax.outputs[0].ndim - 1) or 0 in factors.values():
        return None
    scale = prod(factor if name.startswith("times") else 1 / factor for name, factor in factors.items())
    op = Op("FusedAttention", domain=DOMAIN, scale=float(scale), zero_nan=int(bool(guard)))
    return emit(op, q, k, v, mask) if isfinite(scale) else None


@rule(node("Transpose", node("kernelbay.FusedAttention", ..., name="fused"), name="transpose"))
def attention_heads_last(emit: Emit, fused: Apply, transpose: Apply) -> Any:
    """The heads are written side by side, so that joining them moves nothing."""
    if permutation(transpose) != (0, 2, 1, 3) or fused.attributes["heads_last"]:
        return None
    return emit(fused.changed(heads_last=1), *fused.inputs)
