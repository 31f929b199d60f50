"""Attention(Q, repeat(K), repeat(V)) = Attention(Q's groups as rows, K, V), for one query.

Where several heads share their keys and values, PyTorch copies those for each head, and so copies a decoder's
whole cache several times for each token. With one query, a group's heads can be the rows of one matrix.
"""

from kernelbay.rewrite.builtin.attention import ATTENTIONS
from kernelbay.rewrite.builtin.identities import permutation, reshaped
from kernelbay.rewrite.patterns import node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value


def _repeated(name: str) -> node:
    """Match a value `name` that is expanded by `<name>_expand`, and then reshaped by `<name>_join`."""
    return node("Reshape", node("Expand", name, ..., name=f"{name}_expand"), ..., name=f"{name}_join")


@rule(
    node(ATTENTIONS, "q", node("Transpose", _repeated("k"), name="swap"), _repeated("v"), ..., name="fused")
)
def attention_grouped_heads(
    emit: EmitValue,
    q: Value,
    k: Value,
    v: Value,
    k_expand: Apply,
    k_join: Apply,
    v_expand: Apply,
    v_join: Apply,
    swap: Apply,
    fused: Apply,
) -> Value | None:
    if q.ndim != 4 or q.shape[2] != 1 or k.ndim != 5 or permutation(swap) != (0, 1, 3, 2):
        return None
    batch, heads, _, size = q.shape
    key_heads = k.shape[1]
    if key_heads == 0 or heads % key_heads != 0:
        return None
    group = heads // key_heads
    shared = []
    for x, expand, join in ((k, k_expand, k_join), (v, v_expand, v_join)):
        matrix = x.shape[3:]
        if (
            x.shape[:3] != (batch, key_heads, 1)
            or expand.outputs[0].shape != (batch, key_heads, group, *matrix)
            or join.outputs[0].shape != (batch, heads, *matrix)
        ):
            return None
        shared.append(reshaped(emit, x, (batch, key_heads, *matrix)))

    masks = []
    for mask in fused.inputs[3:]:
        if mask is not None and mask.ndim >= 3 and mask.shape[-3] != 1:  # Each head has a mask of its own.
            mask = reshaped(emit, mask, (*mask.shape[:-3], key_heads, group, mask.shape[-1]))
        masks.append(mask)
    keys, values = shared
    queries = reshaped(emit, q, (batch, key_heads, group, size))
    result = emit(fused.changed(heads_last=0), queries, emit(swap.changed(), keys), values, *masks)
    # With one query, the heads lie in the same order whether they come last or not.
    return reshaped(emit, result, fused.outputs[0].shape)
