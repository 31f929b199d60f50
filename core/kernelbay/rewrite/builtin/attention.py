"""Attention: Softmax(a·Q · b·Kᵀ · c + mask) · V = FusedAttention(Q, Kᵀ, V, mask; scale = a·b·c)."""

from math import isfinite

from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.identities import permutation
from kernelbay.rewrite.patterns import Pattern, either, node, number
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value


def _scaled(x: Pattern, name: str) -> either:
    """Match x, which may be multiplied by a number `times_<name>` or divided by one, `over_<name>`."""
    return either(node("Mul", x, number(f"times_{name}")), node("Div", x, number(f"over_{name}")), x)


_SCORES = _scaled(node("MatMul", _scaled("q", "q"), _scaled("k", "k")), "scores")
_WEIGHTS = node("Softmax", either(node("Add", _SCORES, "mask"), _SCORES), name="softmax")
# PyTorch makes the weights of a fully masked row 0 in place of NaN.
_GUARDED = node("Where", node("IsNaN", _WEIGHTS), 0, _WEIGHTS, name="guard")


@rule(node("MatMul", either(_GUARDED, _WEIGHTS), "v"))
def attention(
    emit: EmitValue,
    q: Value,
    k: Value,
    v: Value,
    softmax: Apply,
    mask: Value | None = None,
    guard: Apply | None = None,
    **factors: float,
) -> Value | None:
    is_over_keys = softmax.attributes["axis"] in (-1, softmax.outputs[0].ndim - 1)
    if not is_over_keys or 0 in factors.values():
        return None
    scale = 1.0
    for name, factor in factors.items():
        scale *= factor if name.startswith("times_") else 1 / factor
    if not isfinite(scale):
        return None
    fused = Op("FusedAttention", domain=DOMAIN, scale=scale, zero_nan=1 if guard else 0)
    return emit(fused, q, k, v, mask)


@rule(node("Transpose", node("kernelbay.FusedAttention", ..., name="fused"), name="transpose"))
def attention_heads_last(emit: EmitValue, fused: Apply, transpose: Apply) -> Value | None:
    """The heads are written side by side, so that joining them moves nothing."""
    if permutation(transpose) != (0, 2, 1, 3) or fused.attributes["heads_last"]:
        return None
    return emit(fused.changed(heads_last=1), *fused.inputs)
