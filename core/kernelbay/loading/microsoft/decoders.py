"""GroupQueryAttention and RotaryEmbedding."""

from collections.abc import Sequence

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
    if emit.rank(positions) != 2:  # A lone number is the position of the first token.
        is_lone = emit("Less", emit("Size", emit("Shape", positions)), 2)
        offsets = emit("Where", is_lone, emit.positions(x, -2), 0)
        positions = emit("Add", positions, emit("Unsqueeze", offsets, [0]))
    if rotary_embedding_dim > 1:
        cos = _with_width(emit, cos, rotary_embedding_dim // 2)
        sin = _with_width(emit, sin, rotary_embedding_dim // 2)
    return emit(
        "RotaryEmbedding",
        x,
        cos,
        sin,
        positions,
        interleaved=interleaved,
        num_heads=num_heads or FROM_CACHE,
        rotary_embedding_dim=rotary_embedding_dim,
    )


def _with_width(emit: Emitter, cache: str, pairs: int) -> str:
    """Read a cache of angles as ONNX Runtime does, where only a part of each head rotates.

    The cache may be declared as wide as a whole head needs. Its rows still lie `pairs` elements apart.
    """
    known = emit.value(cache)
    if known is not None and known.shape[-1:] == (pairs,):
        return cache
    rows = emit("Shape", cache, end=1)
    used = emit("Slice", emit("Reshape", cache, [-1]), [0], emit("Mul", rows, pairs))
    return emit("Reshape", used, emit("Concat", rows, [pairs], axis=0))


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
    q_norm_epsilon: float = 1e-6,
    k_norm_epsilon: float = 1e-6,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> Sequence[str | None]:
    """Rotate the queries and keys, append to the caches, and attend to their filled part."""
    refuse(head_sink=head_sink, smooth_softmax=smooth_softmax == 1, sliding_window_cache=sliding_window_cache)
    refuse(quantised_caches=k_scale or v_scale, q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    # Every layer has the same tokens, so counting them once lets the layers share lengths and positions.
    tokens = emit.shared.setdefault(("tokens", last_keys, capacity), emit.size(q, 1))
    lengths = emit("Add", emit("Cast", emit("Reshape", last_keys, [-1]), to="int64"), 1)
    # `ends` is where the new tokens end in the cache, with any padding that follows them.
    if valid_queries:
        padding = emit("Sub", tokens, emit("Cast", valid_queries, to="int64"))
        ends = emit("Add", lengths, padding)
    else:
        ends = emit("Max", lengths, tokens)  # A prompt that is padded on the right still starts at 0.
    if not (k and v):
        q, k, v = _unpacked(emit, q, num_heads, kv_num_heads)
    if do_rotary:
        if not position_ids:
            position_ids = emit("Add", emit("Unsqueeze", ends, [1]), emit("Range", emit("Neg", tokens), 0, 1))
        elif not valid_queries:
            position_ids = _counted_in_first_prompt(emit, position_ids, tokens, capacity)
        rotation = {"interleaved": rotary_interleaved, "rotary_embedding_dim": FROM_CACHE}
        q = emit("RotaryEmbedding", q, cos, sin, position_ids, num_heads=num_heads, **rotation)
        k = emit("RotaryEmbedding", k, cos, sin, position_ids, num_heads=kv_num_heads, **rotation)
    keys = emit("CacheAppend", k, ends, capacity, past_key, domain="kernelbay", num_heads=kv_num_heads)
    values = emit("CacheAppend", v, ends, capacity, past_value, domain="kernelbay", num_heads=kv_num_heads)
    # ONNX Runtime's window counts the token itself, so in a window of 0 there is nothing to attend to.
    if local_window_size == 0:
        return emit("Expand", emit.like(0, q), emit("Shape", q)), keys, values, None
    y = emit(
        "Attention",
        split_heads(emit, q, num_heads),
        keys,
        values,
        attention_bias,
        None,
        None,
        ends if causal else lengths,
        is_causal=causal,
        scale=scale or None,
        softcap=max(softcap, 0.0),  # ONNX Runtime ignores a negative cap.
        left_window_size=local_window_size - 1 if local_window_size > 0 else -1,
    )
    return join_heads(emit, y), keys, values, None


def _unpacked(emit: Emitter, packed: str, heads: int, kv_heads: int) -> list[str]:
    """Split a tensor that holds Q, K and V side by side."""
    by_head = emit("Reshape", packed, [0, 0, heads + 2 * kv_heads, -1])
    parts = emit.several(3, "Split", by_head, [heads, kv_heads, kv_heads], axis=2)
    return [emit("Reshape", part, [0, 0, -1]) for part in parts]


def _counted_in_first_prompt(emit: Emitter, position_ids: str, tokens: str, capacity: str) -> str:
    """In a first prompt, ONNX Runtime reads only the first position, and counts on from there."""
    first = emit("Slice", position_ids, [0, 0], [1, 1])
    counted = emit("Add", first, emit("Range", 0, tokens, 1))
    is_first_prompt = emit("Equal", tokens, emit("Cast", capacity, to="int64"))
    return emit("Where", is_first_prompt, counted, position_ids)
