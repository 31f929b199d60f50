"""Attention, its cache of keys and values, and rotary position embedding."""

from typing import Any

import numpy as np

from kernelbay import Array, OutOfRangeError
from kernelbay.ops import FROM_CACHE
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference, widened


def _split_heads(x: Array, heads: Any) -> Array:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _join_heads(x: Array, ndim: int) -> Array:
    batch, heads, tokens, size = x.shape
    return x if ndim == 4 else x.swapaxes(1, 2).reshape(batch, tokens, heads * size)


def _grouped_product(left: Array, right: Array) -> Array:
    """A matrix product in which each of `right`'s heads serves a run of `left`'s."""
    batch, heads, rows, depth = left.shape
    shared = right.shape[1]
    product: Array = left.reshape(batch, shared, heads // shared * rows, depth) @ right
    return product.reshape(batch, heads, rows, right.shape[3])


def _masked(scores: Array, mask: Array | None, past: int, lengths: Array | None, **attributes: Any) -> Array:
    queries, keys = scores.shape[2:]
    key, position = np.arange(keys), np.arange(queries)[:, None] + past
    visible: Array = np.ones(keys, bool)
    if lengths is not None:
        check_indices("nonpad_kv_seqlen", lengths, keys + 1)
        lengths = lengths[:, None, None, None]
        position, visible = position + lengths - queries, key < lengths
    if attributes["is_causal"]:
        visible = visible & (key <= position)
    if attributes["left_window_size"] >= 0:
        visible = visible & (position - key <= attributes["left_window_size"])
    if attributes["right_window_size"] >= 0:
        visible = visible & (key - position <= attributes["right_window_size"])
    if mask is not None:
        visible = visible & (key < mask.shape[-1])
        mask = np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, keys - mask.shape[-1])])
        if mask.dtype == bool:
            visible = visible & mask
        else:
            scores = scores + mask.astype(scores.dtype)
    return np.where(visible, scores, -np.inf)


def _softmax(scores: Array) -> Array:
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
    **attributes: Any,
) -> list[Array]:
    q = widened(_split_heads(query, attributes["q_num_heads"]))
    k, v = (_split_heads(x, attributes["kv_num_heads"]) for x in (key, value))
    past = 0
    if past_key is not None and past_value is not None:
        k, v, past = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2), past_key.shape[2]
    scale, cap = attributes["scale"], attributes["softcap"]
    scores = _grouped_product(q * (max(q.shape[3], 1) ** -0.5 if scale is None else scale), widened(k).mT)
    capped = cap * np.tanh(scores / cap) if cap else scores
    masked = _masked(capped, mask, past, lengths, **attributes)
    # Sums never run in less than float32, so only a request for float64 changes anything.
    weights = _softmax(masked.astype(np.float64) if attributes["softmax_precision"] == np.float64 else masked)
    y = _join_heads(_grouped_product(weights, widened(v)), query.ndim)
    shown = [scores, capped, masked, weights][attributes["qk_matmul_output_mode"]]
    return [y.astype(query.dtype, copy=False), k, v, shown.astype(query.dtype, copy=False)]


@reference("CacheAppend", domain="kernelbay", widen=False)
def cache_append(new: Array, ends: Array, capacity: Array, past: Array | None, *, num_heads: int) -> Array:
    new = _split_heads(new, num_heads)
    past, tokens = new[:, :, :0] if past is None else past, new.shape[2]
    cache = np.zeros((*new.shape[:2], max(capacity.item(), past.shape[2]), new.shape[3]), new.dtype)
    last = min(cache.shape[2], past.shape[2] + tokens)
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
    cos, sin, pairs = cos[:, None], sin[:, None], cos.shape[-1]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    heads = _split_heads(x, x.shape[-1] // (2 * pairs) if num_heads == FROM_CACHE else num_heads)
    y = heads.copy()
    y[..., first] = cos * heads[..., first] - sin * heads[..., second]
    y[..., second] = sin * heads[..., first] + cos * heads[..., second]
    return _join_heads(y, x.ndim)
