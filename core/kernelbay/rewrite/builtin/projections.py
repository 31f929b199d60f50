"""Attention's Q, K and V become one product: [x · Wq, x · Wk, x · Wv] = Split(x · [Wq, Wk, Wv])."""

from itertools import islice
from typing import cast

from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.attention import ATTENTIONS
from kernelbay.rewrite.builtin.identities import RESHAPES
from kernelbay.rewrite.builtin.products import PRODUCTS, fused_matmul
from kernelbay.rewrite.patterns import constant, either, node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value

# A projection looks for partners among this many readers of its input. Looking at all of them would take
# quadratic time. The number allows for a deep decoder, whose every layer projects the encoder's output.
_MOST_READERS = 128


@rule(node(PRODUCTS, "a", constant("b"), either(None, constant("bias")), name="first"))
def merged_projections(
    emit: EmitValue, a: Value, b: Value, first: Apply, bias: Value | None = None
) -> dict[Value, Value] | None:
    if not _is_projection(first):
        return None
    readers = islice(a.users, _MOST_READERS)
    partners = [reader for reader in readers if _can_follow(reader, first) and _is_projection(reader)]
    if not partners:
        return None
    group = [first, *sorted(partners, key=lambda apply: apply.position)]
    weights = emit(Op("Concat", axis=-1), *(apply.inputs[1] for apply in group))
    biases = emit(Op("Concat", axis=-1), *(apply.inputs[2] for apply in group)) if bias else None
    merged = emit(fused_matmul(first), a, weights, biases)
    widths = [apply.outputs[0].shape[-1] for apply in group]
    parts = cast(tuple[Value, ...], emit(Op("Split", axis=-1), merged, widths))
    return {apply.outputs[0]: part for apply, part in zip(group, parts)}


def _input(product: Apply, position: int) -> Value | None:
    """A plain MatMul has no place for a bias or a residual."""
    return product.inputs[position] if position < len(product.inputs) else None


def _can_follow(other: Apply, first: Apply) -> bool:
    """Tell whether `other` is a later product of the same kind as `first`, and of the same input."""
    return (
        other.op == first.op
        and other.position > first.position
        and other.attributes == first.attributes
        and other.inputs[0] is first.inputs[0]
        and (_input(other, 2) is None) == (_input(first, 2) is None)
    )


def _is_projection(product: Apply) -> bool:
    """Tell whether a product has constant weights and bias, and only attention reads its result."""
    weights, bias, residual = _input(product, 1), _input(product, 2), _input(product, 3)
    if residual or weights is None or weights.constant is None or weights.ndim != 2:
        return False
    if bias and (bias.constant is None or bias.shape != weights.shape[1:]):
        return False
    # A part of the merged result is strided, which costs attention nothing and other operators a copy.
    result = _past_views(product.outputs[0])
    return not result.exported and all(user.op in ATTENTIONS for user in result.users)


def _past_views(value: Value) -> Value:
    """Follow a value for as long as its only reader merely transposes or reshapes it."""
    while len(value.users) == 1:
        (user,) = value.users
        if user.op != "Transpose" and user.op not in RESHAPES:
            break
        value = user.outputs[0]
    return value
