"""Growing a stream's caches in place.

A stream feeds each cache as a buffer with room to spare, of which the past keys or values are the beginning.
A result that extends them is then a longer beginning of the same buffer, and only its new rows are written.
"""

from collections.abc import Collection
from typing import NamedTuple

from kernelbay.ops.op import Op
from kernelbay.planning.fusion_policy import FusionPolicy
from kernelbay.planning.schedule import Region
from kernelbay.rewrite.rules import replace
from kernelbay.tensors import Spec, unless_dense
from kernelbay.tracing.dataflow import Apply, Value
from kernelbay.tracing.tracer import Tracer

_SWAP_HEADS_AND_TOKENS = Op("Transpose", perm=(0, 2, 1, 3))


class CacheBuffer(NamedTuple):
    """The input into which one of a graph's outputs may be written."""

    name: str
    axis: int
    """The axis along which it has room to spare."""


def extension(past: Region, present: Spec, axis: int) -> Region | None:
    """`present` as a longer beginning of the buffer that begins with `past`, or None if it cannot be one."""
    buffer = past.storage.spec
    if past.offset != 0 or not past.spec.ndim == present.ndim == buffer.ndim or present.dtype != buffer.dtype:
        return None
    for own_axis, size in enumerate(buffer.shape):
        if own_axis != axis and not past.spec.shape[own_axis] == present.shape[own_axis] == size:
            return None
    if not past.spec.shape[axis] < present.shape[axis] < buffer.shape[axis]:
        return None
    if past.spec.size != 0 and not _lies_as(past.spec, buffer):
        return None
    return Region(
        past.storage, Spec(present.shape, present.dtype, unless_dense(present.shape, buffer.strides))
    )


def _lies_as(view: Spec, buffer: Spec) -> bool:
    """Whether the view has the buffer's strides, along the axes on which they matter."""
    return all(
        size == 1 or own == wanted for size, own, wanted in zip(view.shape, view.strides, buffer.strides)
    )


def take_caches_out_of_attention(tracer: Tracer, policy: FusionPolicy, caches: Collection[str]) -> None:
    """Attention(Q, K, V, past K, past V) = Attention(Q, Concat(past K, K), Concat(past V, V)).

    `caches` names the results that may grow in place, which a Concat can do and an Attention cannot.
    """
    flow = tracer.flow
    producers = [flow.outputs[name].producer for name in caches if name in flow.outputs]
    for apply in dict.fromkeys(producers):
        if apply is None or apply.op != "Attention" or len(apply.outputs) != 3 or apply.inputs[4] is None:
            continue
        tracer.position = apply.position
        tracer.precision = apply.bound.precision
        tracer.added = []
        if outputs := _with_concats(tracer, apply):
            replace(tracer, dict(zip(apply.outputs, outputs)), [apply], policy.approves)


def _with_concats(tracer: Tracer, attention: Apply) -> list[Value] | None:
    query, key, value, mask, past_key, past_value, _ = attention.inputs
    assert query and key and value and past_key and past_value
    attributes = attention.attributes
    has_windows = attributes["left_window_size"] >= 0 or attributes["right_window_size"] >= 0
    needs_positions = attributes["is_causal"] or has_windows
    # Without a past, the queries can be placed only at the very end of the keys.
    if needs_positions and query.shape[-2] != key.shape[-2]:
        return None

    emit = tracer.emit
    join = Op("Concat", axis=2)
    keys = emit(join, past_key, _by_head(tracer, key, attributes["kv_num_heads"]))
    values = emit(join, past_value, _by_head(tracer, value, attributes["kv_num_heads"]))
    batch = keys.shape[0]
    lengths = emit("Expand", emit(Op("Shape", start=2, end=3), keys), [batch]) if needs_positions else None
    queries = _by_head(tracer, query, attributes["q_num_heads"])
    without_past = attention.changed(q_num_heads=None, kv_num_heads=None)
    y = emit(without_past, queries, keys, values, mask, None, None, lengths)
    if query.ndim == 3:
        y = emit(
            Op("Reshape", allowzero=1), emit(_SWAP_HEADS_AND_TOKENS, y), list(attention.outputs[0].shape)
        )
    return [y, keys, values]


def _by_head(tracer: Tracer, x: Value, heads: int) -> Value:
    """[batch, heads, tokens, head size], from that or from [batch, tokens, heads × head size]."""
    if x.ndim == 4:
        return x
    batch, tokens, width = x.shape
    split = tracer.emit(Op("Reshape", allowzero=1), x, [batch, tokens, heads, width // heads])
    by_head: Value = tracer.emit(_SWAP_HEADS_AND_TOKENS, split)
    return by_head
