"""GroupQueryAttention and RotaryEmbedding."""

from collections.abc import Sequence
from functools import partial

from onnx import TensorProto

from kernelbay.loading.lowering import Emitter, refuse
from kernelbay.loading.microsoft.attention import join_heads, split_heads
from kernelbay.ops.standard.attention import FROM_CACHE


def rotary_embedding(
    emit: Emitter,
    x: str,
    positions: str,
    cos: str,
    sin: str,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> str:
    """ONNX Runtime's CPU kernel computes the same whatever `is_packed_batching` and `scale` are."""
    if emit.rank(positions) != 2:  # a lone number is the first token's position
        is_lone = emit("Less", emit("Size", emit("Shape", positions)), 2)
        steps = emit("Mul", emit.steps(x, -2), emit("Cast", is_lone, to=TensorProto.INT64))
        positions = emit("Add", positions, emit("Unsqueeze", steps, [0]))
    options = {"num_heads": num_heads or FROM_CACHE, "rotary_embedding_dim": rotary_embedding_dim}
    return emit("RotaryEmbedding", x, cos, sin, positions, interleaved=interleaved, **options)


def group_query_attention(
    emit: Emitter,
    q: str,
    k: str | None,
    v: str | None,
    past_key: str | None,
    past_value: str | None,
    last_keys: str,
    capacity: str,
    cos: str | None = None,
    sin: str | None = None,
    position_ids: str | None = None,
    attention_bias: str | None = None,
    head_sink: str | None = None,
    k_scale: str | None = None,
    v_scale: str | None = None,
    q_norm_weight: str | None = None,
    k_norm_weight: str | None = None,
    valid_queries: str | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    sliding_window_cache: int = 0,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> Sequence[str | None]:
    """Rotate the queries and keys, append to the caches, and attend to their filled part."""
    refuse(head_sink=head_sink, smooth_softmax=smooth_softmax == 1, sliding_window_cache=sliding_window_cache)
    refuse(quantised_caches=k_scale or v_scale, q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    # Every layer has the same tokens, so counting them once lets the layers share lengths and positions.
    tokens = emit.notes.setdefault(("tokens", last_keys, capacity), emit.size(q, 1))
    lengths = emit("Add", emit("Cast", emit("Reshape", last_keys, [-1]), to=TensorProto.INT64), 1)
    if valid_queries:
        ends = emit("Add", lengths, emit("Sub", tokens, emit("Cast", valid_queries, to=TensorProto.INT64)))
    else:
        ends = emit("Max", lengths, tokens)  # a prompt that is padded on the right still starts at 0
    if not (k and v):
        packed = emit("Reshape", q, [0, 0, num_heads + 2 * kv_num_heads, -1])
        parts = emit.several(3, "Split", packed, [num_heads, kv_num_heads, kv_num_heads], axis=2)
        q, k, v = (emit("Reshape", part, [0, 0, -1]) for part in parts)
    if position_ids and not valid_queries:  # in a first prompt, only the first position counts
        counted = emit("Add", emit("GatherND", position_ids, [0, 0]), emit("Range", 0, tokens, 1))
        is_first = emit("Equal", tokens, emit("Cast", capacity, to=TensorProto.INT64))
        position_ids = emit("Where", is_first, counted, position_ids)
    if do_rotary:
        positions = position_ids or emit(
            "Add", emit("Unsqueeze", ends, [1]), emit("Range", emit("Neg", tokens), 0, 1)
        )
        rotate = partial(
            emit, "RotaryEmbedding", interleaved=rotary_interleaved, rotary_embedding_dim=FROM_CACHE
        )
        q = rotate(q, cos, sin, positions, num_heads=num_heads)
        k = rotate(k, cos, sin, positions, num_heads=kv_num_heads)
    keys, values = (
        emit("CacheAppend", new, ends, capacity, past, domain="kernelbay", num_heads=kv_num_heads)
        for new, past in ((k, past_key), (v, past_value))
    )
    y = emit(
        "Attention",
        *(split_heads(emit, q, num_heads), keys, values, attention_bias, None, None),
        ends if causal else lengths,
        is_causal=causal,
        scale=scale or None,
        softcap=softcap,
        left_window_size=max(local_window_size - 1, -1),  # ONNX Runtime's window counts the token itself
    )
    return join_heads(emit, y), keys, values, None
