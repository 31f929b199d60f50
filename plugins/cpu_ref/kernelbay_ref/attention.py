"""Attention, its cache of keys and values, and rotary position embedding."""

import numpy as np

from kernelbay import Array, OutOfRangeError
from kernelbay.ops import FROM_CACHE, DType
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference, widened


def _split_heads(x: Array, heads: int | None) -> Array:
    """Return [batch, heads, tokens, head size], from that or from [batch, tokens, heads · head size]."""
    if x.ndim == 4:
        return x
    assert heads
    batch, tokens, width = x.shape
    return x.reshape(batch, tokens, heads, width // heads).swapaxes(1, 2)


def _join_heads(x: Array, ndim: int) -> Array:
    batch, heads, tokens, size = x.shape
    return x if ndim == 4 else x.swapaxes(1, 2).reshape(batch, tokens, heads * size)


def _grouped_product(left: Array, right: Array) -> Array:
    """Multiply matrices, where each of `right`'s heads serves a run of `left`'s."""
    batch, heads, rows, depth = left.shape
    shared = right.shape[1]
    product = left.reshape(batch, shared, heads // shared * rows, depth) @ right
    return product.reshape(batch, heads, rows, right.shape[3])


def _visible_by_position(
    queries: int, keys: int, past: int, lengths: Array | None, *, is_causal: int, left: int, right: int
) -> Array:
    """Tell which keys each query may see, before any mask. `left` and `right` are the window's sizes."""
    key = np.arange(keys)
    own_position = np.arange(queries)[:, None] + past
    visible: Array = np.ones(keys, bool)
    if lengths is not None:  # The queries are the last tokens of a cache that is filled to these lengths.
        check_indices("nonpad_kv_seqlen", lengths, keys + 1)
        lengths = lengths[:, None, None, None]
        own_position = own_position + lengths - queries
        visible = key < lengths
    if is_causal:
        visible = visible & (key <= own_position)
    if left >= 0:
        visible = visible & (own_position - key <= left)
    if right >= 0:
        visible = visible & (key - own_position <= right)
    return visible


def _masked(scores: Array, mask: Array | None, visible: Array) -> Array:
    if mask is not None:
        keys = scores.shape[-1]
        visible = visible & (np.arange(keys) < mask.shape[-1])  # A mask that is short hides the other keys.
        mask = np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, keys - mask.shape[-1])])
        if mask.dtype == bool:
            visible = visible & mask
        else:
            scores = scores + mask.astype(scores.dtype)
    return np.where(visible, scores, -np.inf)


def _softmax(scores: Array) -> Array:
    """A row in which every key is hidden gets weights of 0."""
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    shifted = np.exp(scores - peak)
    return np.where(peak == -np.inf, 0, shifted / shifted.sum(-1, keepdims=True))


@reference("Attention", widen=False)
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    lengths: Array | None,
    *,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    scale: float | None,
    softcap: float,
    is_causal: int,
    left_window_size: int,
    right_window_size: int,
    softmax_precision: DType | None,
    qk_matmul_output_mode: int,
) -> list[Array]:
    q = widened(_split_heads(query, q_num_heads))
    k = _split_heads(key, kv_num_heads)
    v = _split_heads(value, kv_num_heads)
    past = 0
    if past_key is not None and past_value is not None:
        past = past_key.shape[2]
        k = np.concatenate([past_key, k], axis=2)
        v = np.concatenate([past_value, v], axis=2)
    if scale is None:
        scale = max(q.shape[3], 1) ** -0.5
    scores = _grouped_product(q * scale, widened(k).mT)
    capped = softcap * np.tanh(scores / softcap) if softcap else scores
    visible = _visible_by_position(
        q.shape[2],
        k.shape[2],
        past,
        lengths,
        is_causal=is_causal,
        left=left_window_size,
        right=right_window_size,
    )
    masked = _masked(capped, mask, visible)
    # Sums never run in less than float32, so only a request for float64 changes anything.
    weights = _softmax(masked.astype(np.float64) if softmax_precision == np.float64 else masked)
    y = _join_heads(_grouped_product(weights, widened(v)), query.ndim)
    shown = [scores, capped, masked, weights][qk_matmul_output_mode]
    return [y.astype(query.dtype, copy=False), k, v, shown.astype(query.dtype, copy=False)]


@reference("CacheAppend", domain="kernelbay", widen=False)
def cache_append(new: Array, ends: Array, capacity: Array, past: Array | None, *, num_heads: int) -> Array:
    new = _split_heads(new, num_heads)
    batch, heads, tokens, size = new.shape
    if past is None:
        past = new[:, :, :0]
    rows = max(capacity.item(), past.shape[2])
    cache = np.zeros((batch, heads, rows, size), new.dtype)
    last = min(rows, past.shape[2] + tokens)
    for entry, end in enumerate(ends.tolist()):
        if not tokens <= end <= last:
            raise OutOfRangeError(f"ends holds {end}, which is outside [{tokens}, {last}]")
        cache[entry, :, : end - tokens] = past[entry, :, : end - tokens]
        cache[entry, :, end - tokens : end] = new[entry]
    return cache


@reference("RotaryEmbedding")
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None,
    *,
    interleaved: int,
    num_heads: int | None,
    **_: int,
) -> Array:
    if positions is not None:
        check_indices("position_ids", positions, len(cos))
        cos, sin = cos[positions], sin[positions]
    cos, sin = cos[:, None], sin[:, None]  # Every head has the same angles.
    pairs = cos.shape[-1]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    heads = _split_heads(x, x.shape[-1] // (2 * pairs) if num_heads == FROM_CACHE else num_heads)
    y = heads.copy()
    y[..., first] = cos * heads[..., first] - sin * heads[..., second]
    y[..., second] = sin * heads[..., first] + cos * heads[..., second]
    return _join_heads(y, x.ndim)
