"""Softmax(a·Q · b·Kᵀ · c + bias + mask) · V = FusedAttention(Q, Kᵀ, V, bias + mask; scale = a·b·c).

Exporters regroup the scores' leading axes on the way, to add a mask for each window or to part the heads from
the batch. Each matrix of scores stays what it was, so everything is brought into the Softmax's own shape.
Where keys are hidden by a Where and not by a term, the result is a MaskedAttention.
"""

from collections.abc import Sequence
from math import isfinite, prod

from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.identities import permutation, reshaped
from kernelbay.rewrite.patterns import Pattern, either, node, number
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tensors import Shape
from kernelbay.tracing.dataflow import Apply, Value

ATTENTIONS = ("kernelbay.FusedAttention", "kernelbay.MaskedAttention")


def _scaled(x: Pattern, name: str) -> either:
    """Match x, which may be multiplied by a number `times_<name>` or divided by one, `over_<name>`."""
    return either(node("Mul", x, number(f"times_{name}")), node("Div", x, number(f"over_{name}")), x)


def _plus(x: Pattern, term: str) -> either:
    """Match x, to which a term may be added. The Add is captured as `<term>_sum`."""
    return either(node("Add", x, term, name=f"{term}_sum"), x)


def _regrouped(x: Pattern) -> either:
    return either(node("Reshape", x, ...), x)


_PRODUCT = node("MatMul", _scaled("q", "q"), _scaled("k", "k"), name="product")
_SCORES = _regrouped(_plus(_regrouped(_plus(_scaled(_PRODUCT, "scores"), "bias")), "mask"))
_FILLED = either(
    node("Where", "hidden", number("fill"), _SCORES, name="where"),
    node("Where", "shown", _SCORES, number("fill"), name="where"),
)
_WEIGHTS = node("Softmax", either(_regrouped(_FILLED), _SCORES), name="softmax")
# PyTorch makes the weights of a fully masked row 0 in place of NaN.
_GUARDED = node("Where", node("IsNaN", _WEIGHTS), 0, _WEIGHTS, name="guard")


@rule(node("MatMul", _regrouped(either(_GUARDED, _WEIGHTS)), "v", name="weighing"))
def attention(
    emit: EmitValue,
    q: Value,
    k: Value,
    v: Value,
    product: Apply,
    softmax: Apply,
    weighing: Apply,
    bias: Value | None = None,
    bias_sum: Apply | None = None,
    mask: Value | None = None,
    mask_sum: Apply | None = None,
    where: Apply | None = None,
    hidden: Value | None = None,
    shown: Value | None = None,
    fill: float | None = None,
    guard: Apply | None = None,
    **factors: float,
) -> Value | None:
    shape = softmax.outputs[0].shape
    scale = _scale(factors)
    if softmax.attributes["axis"] not in (-1, len(shape) - 1) or scale is None:
        return None
    weights = weighing.inputs[0]
    assert weights is not None
    stages = [apply.outputs[0].shape for apply in (product, bias_sum, mask_sum, where) if apply]
    if not all(_has_same_matrices(other, shape) for other in (*stages, weights.shape)):
        return None
    if product.outputs[0].shape != shape:
        if not _has_batch_of(q, product.outputs[0]) or not _has_batch_of(k, product.outputs[0]):
            return None
        q = reshaped(emit, q, (*shape[:-2], *q.shape[-2:]))
        k = reshaped(emit, k, (*shape[:-2], *k.shape[-2:]))
    if weights.shape != shape:
        if not _has_batch_of(v, weights):
            return None
        v = reshaped(emit, v, (*shape[:-2], *v.shape[-2:]))

    terms = [
        _in_shape(emit, term, add.outputs[0].shape, shape)
        for term, add in ((bias, bias_sum), (mask, mask_sum))
        if term is not None and add is not None
    ]
    total = emit("Add", *terms) if len(terms) == 2 else next(iter(terms), None)
    zero_nan = 1 if guard else 0
    if where is None:
        result = emit(Op("FusedAttention", domain=DOMAIN, scale=scale, zero_nan=zero_nan), q, k, v, total)
    else:
        flags = _in_shape(emit, hidden or emit("Not", shown), where.outputs[0].shape, shape)
        fused = Op("MaskedAttention", domain=DOMAIN, scale=scale, zero_nan=zero_nan, fill=fill)
        result = emit(fused, q, k, v, flags, total)
    return result if weights.shape == shape else reshaped(emit, result, weighing.outputs[0].shape)


def _scale(factors: dict[str, float]) -> float | None:
    """The factors as one, or None if that would be 0 or not finite, and so treat infinities otherwise."""
    if 0 in factors.values():
        return None
    scale = 1.0
    for name, factor in factors.items():
        scale *= factor if name.startswith("times_") else 1 / factor
    return scale if isfinite(scale) else None


def _has_same_matrices(first: Shape, second: Shape) -> bool:
    return len(first) >= 2 and first[-2:] == second[-2:] and prod(first[:-2]) == prod(second[:-2])


def _has_batch_of(operand: Value, scores: Value) -> bool:
    """Whether the operand has a matrix for each of the scores', so that both can be regrouped alike."""
    return operand.ndim >= 2 and operand.shape[:-2] == scores.shape[:-2]


def _in_shape(emit: EmitValue, term: Value, own: Shape, wanted: Shape) -> Value:
    """A term that broadcasts to the shape `own`, as one that broadcasts to the same scores in `wanted`."""
    if own == wanted:
        return term
    kept = _common_tail(own, wanted)
    sizes = (1,) * (len(own) - term.ndim) + term.shape
    tail = sizes[len(own) - kept :]
    if all(size == 1 for size in sizes[: len(own) - kept]):
        return reshaped(emit, term, tail)
    expanded = emit("Expand", term, [*own[: len(own) - kept], *tail])
    return reshaped(emit, expanded, (*wanted[: len(wanted) - kept], *tail))


def _common_tail(first: Sequence[int], second: Sequence[int]) -> int:
    """How many of their last axes two shapes share."""
    count = 0
    while count < min(len(first), len(second)) and first[-1 - count] == second[-1 - count]:
        count += 1
    return count


_FUSED = node(ATTENTIONS, ..., name="fused")


@rule(node("Transpose", either(_FUSED, node("Reshape", node("Reshape", _FUSED, ...), ...)), name="transpose"))
def attention_heads_last(emit: EmitValue, fused: Apply, transpose: Apply) -> Value | None:
    """The heads are written side by side, so that joining them moves nothing."""
    (source,) = transpose.inputs
    if source is None or source.shape != fused.outputs[0].shape:
        return None
    if permutation(transpose) != (0, 2, 1, 3) or fused.attributes["heads_last"]:
        return None
    return emit(fused.changed(heads_last=1), *fused.inputs)
