"""Attention, its cache of keys and values, and rotary position embedding."""

from collections.abc import Iterator
from typing import Any

from kernelbay.errors import ArgumentError, ShapeError
from kernelbay.ops.call import Call
from kernelbay.ops.definition import Attribute, Case, Input, coefficient, flag, index, operator, static
from kernelbay.ops.shapes import broadcasts_to, scalar
from kernelbay.tensors import BOOL, FLOATS, NUMBERS, DType, Shape, Spec, dtype_name

FROM_CACHE = -1
"""For RotaryEmbedding's `num_heads` or `rotary_embedding_dim`: whatever fits the width of cos_cache."""


def _by_head(name: str, x: Spec, attribute: str, heads: int | None) -> Shape:
    """[batch, heads, tokens, head size], from that or from [batch, tokens, heads · head size]."""
    if x.ndim == 4:
        if heads and heads != x.shape[1]:
            raise ShapeError(f"{attribute} {heads} differs from {name}'s axis 1")
        return x.shape
    if x.ndim != 3:
        raise ShapeError(f"{name} needs three or four axes")
    if heads is None or heads < 1:
        raise ArgumentError(f"{name} has three axes, so {attribute} must be given, and positive")
    if x.shape[2] % heads != 0:
        raise ShapeError(f"{name}'s last axis does not divide by {attribute} {heads}")
    return x.shape[0], heads, x.shape[1], x.shape[2] // heads


def _attention_cases() -> Iterator[Case]:
    for queries, keys, size in [(1, 1, 1), (1, 37, 16), (7, 7, 8), (19, 33, 20)]:
        q = (2, 3, queries, size)
        k = (2, 3, keys, size)
        yield Case(q, k, k)
        yield Case(q, k, k, is_causal=1)
    q = (2, 4, 3, 8)
    k = (2, 2, 5, 8)
    v = (2, 2, 5, 6)
    yield from (Case(q, k, v, mask, scale=0.5) for mask in [(3, 5), (2, 1, 3, 5), (2, 4, 3, 5), (2, 1, 1, 5)])
    yield Case(q, k, v, [[True, False, True, True, False], [False] * 5, [True] * 5])
    yield Case((2, 3, 32), (2, 5, 16), (2, 5, 12), q_num_heads=4, kv_num_heads=2, softcap=0.5)
    yield Case(q, (2, 2, 3, 8), (2, 2, 3, 6), None, k, v, is_causal=1, outputs=3)
    for mode in range(4):
        yield Case(q, k, v, (3, 10), k, v, softcap=2.0, qk_matmul_output_mode=mode, outputs=4)
    yield from (Case(q, k, v, None, None, None, [4, 2], is_causal=causal) for causal in (0, 1))
    yield Case(q, k, v, (3, 4), None, None, [4, 3])
    yield Case(q, k, v, left_window_size=1, right_window_size=2)
    yield Case((0, 2, 3, 4), (0, 2, 3, 4), (0, 2, 3, 4))


def _attention_work(call: Call) -> int:
    past = call.inputs[4]
    keys = call.input(1).shape[-2] + (past.shape[2] if past else 0)
    return 2 * keys * (call.input(0).size + call.outputs[0].size)


def _past_length(key: Spec | None, value: Spec | None, k: Shape, v: Shape) -> int:
    """Check the past keys and values against the new ones' shapes by head, and count their tokens."""
    if not key and not value:
        return 0
    if not key or not value:
        raise ArgumentError("past_key and past_value must be given together")
    length = key.shape[2] if key.ndim == 4 else 0
    for name, past, new in (("past_key", key, k), ("past_value", value, v)):
        if past.shape != (*new[:2], length, new[3]):
            raise ShapeError(f"{name} must be [{new[0]}, {new[1]}, past tokens, {new[3]}]")
    return length


def _check_options(softmax_precision: DType | None, **attributes: Any) -> None:
    if softmax_precision is not None and dtype_name(softmax_precision) not in FLOATS:
        raise ArgumentError(f"softmax_precision takes {', '.join(FLOATS)}")
    for name in ("left_window_size", "right_window_size"):
        if attributes[name] < -1:
            raise ArgumentError(f"{name} takes a count, or -1 for no limit, got {attributes[name]}")


@operator(
    "Attention",
    [
        Input("Q", FLOATS),
        Input("K", FLOATS),
        Input("V", FLOATS, group="V"),
        Input("attn_mask", NUMBERS + BOOL, group=None, optional=True),
        Input("past_key", FLOATS, optional=True),
        Input("past_value", FLOATS, group="V", optional=True),
        index("nonpad_kv_seqlen", optional=True),
    ],
    attributes={
        "is_causal": flag(0),
        "kv_num_heads": Attribute("int", None),
        "left_window_size": Attribute("int", -1),
        "q_num_heads": Attribute("int", None),
        "qk_matmul_output_mode": Attribute("int", 0, (0, 1, 2, 3)),
        "right_window_size": Attribute("int", -1),
        "scale": coefficient(None),
        "softcap": Attribute("float", 0.0),
        "softmax_precision": Attribute("dtype", None),
    },
    family="product",
    cases=_attention_cases,
    work=_attention_work,
)
def attention(
    query: Spec,
    key: Spec,
    value: Spec,
    mask: Spec | None,
    past_key: Spec | None,
    past_value: Spec | None,
    lengths: Spec | None,
    **attributes: Any,
) -> list[Spec]:
    """softmax(scale · Q · Kᵀ + mask) · V, then the grown caches and the scores. Fully masked rows give 0."""
    _check_options(**attributes)
    if not query.ndim == key.ndim == value.ndim:
        raise ShapeError("Q, K and V need the same number of axes")
    batch, heads, queries, size = _by_head("Q", query, "q_num_heads", attributes["q_num_heads"])
    k = _by_head("K", key, "kv_num_heads", attributes["kv_num_heads"])
    v = _by_head("V", value, "kv_num_heads", attributes["kv_num_heads"])
    key_batch, key_heads, new_keys, key_size = k
    value_size = v[3]
    if key_batch != batch or key_size != size:
        raise ShapeError("Q and K differ in batch size or head size")
    if k[:3] != v[:3]:
        raise ShapeError("K and V differ in batch size, heads or tokens")
    if key_heads == 0 or heads % key_heads != 0:
        raise ShapeError(f"Q's {heads} heads do not divide among K's {key_heads}")
    keys = new_keys + _past_length(past_key, past_value, k, v)
    scores = (batch, heads, queries, keys)
    # A mask that is short of keys hides the rest.
    if mask and not (mask.ndim and mask.shape[-1] <= keys and broadcasts_to(mask.shape[:-1], scores[:-1])):
        raise ShapeError(f"attn_mask must broadcast to {list(scores)}")
    if lengths and past_key:
        raise ArgumentError("nonpad_kv_seqlen describes a cache kept outside, so it cannot go with past_key")
    if lengths and lengths.shape != (batch,):
        raise ShapeError(f"nonpad_kv_seqlen must have shape [{batch}]")
    y = (batch, heads, queries, value_size) if query.ndim == 4 else (batch, queries, heads * value_size)
    return [
        Spec(y, query.dtype),
        Spec((*k[:2], keys, size), key.dtype),
        Spec((*v[:2], keys, value_size), value.dtype),
        Spec(scores, query.dtype),
    ]


def _append_cases() -> Iterator[Case]:
    yield from (Case((2, 3, 16), [3, 3], 3, past, num_heads=2) for past in (None, (2, 2, 0, 8)))
    yield Case((1, 1, 57), [6], 6, (1, 3, 5, 19), num_heads=3)
    yield Case((0, 1, 4), [], 1, num_heads=1)
    yield Case((2, 2, 16), [7, 2], 7, (2, 2, 9, 8), num_heads=2)


@operator(
    "CacheAppend",
    [Input("new", FLOATS), index("ends"), static("capacity"), Input("past", FLOATS, optional=True)],
    domain="kernelbay",
    attributes={"num_heads": Attribute("int")},
    cases=_append_cases,
)
def cache_append(new: Spec, ends: Spec, capacity: Spec, past: Spec | None, *, num_heads: int) -> Spec:
    """A cache [batch, heads, rows, head size] whose filled part ends with the new tokens.

    `new` is [batch, tokens, heads · head size]. For each batch entry, the rows before end - tokens come from
    `past`, and those from its end on are zero. There are `capacity` rows, or as many as `past` has if more.
    """
    if new.ndim != 3:
        raise ShapeError("new needs three axes")
    batch, heads, tokens, size = _by_head("new", new, "num_heads", num_heads)
    if ends.shape != (batch,):
        raise ShapeError(f"ends must have shape [{batch}]")
    if past and (past.ndim != 4 or past.shape != (batch, heads, past.shape[2], size)):
        raise ShapeError(f"past must be [{batch}, {heads}, past tokens, {size}]")
    rows = max(scalar(capacity, "capacity"), past.shape[2] if past else 0)
    if rows < tokens:
        raise ShapeError(f"a cache of {rows} rows has no room for {tokens} tokens")
    return Spec((batch, heads, rows, size), new.dtype)


def _rotary_cases() -> Iterator[Case]:
    positions = [[0, 6, 2], [3, 4, 5]]
    for interleaved in (0, 1):
        yield Case((2, 4, 3, 18), (7, 9), (7, 9), positions, interleaved=interleaved)
        yield Case(
            (2, 3, 32),
            (7, 2),
            (7, 2),
            positions,
            num_heads=4,
            rotary_embedding_dim=4,
            interleaved=interleaved,
        )
    yield Case((2, 4, 3, 8), (2, 3, 4), (2, 3, 4))
    yield Case((1, 1, 1, 2), (1, 1), (1, 1), [[0]])
    yield Case((0, 2, 3, 4), (0, 3, 2), (0, 3, 2))
    yield Case((2, 3, 32), (7, 4), (7, 4), [[4, 5, 6]], num_heads=FROM_CACHE)
    yield Case((2, 3, 32), (7, 3), (7, 3), positions, num_heads=4, rotary_embedding_dim=FROM_CACHE)


@operator(
    "RotaryEmbedding",
    [
        Input("X", FLOATS),
        Input("cos_cache", FLOATS),
        Input("sin_cache", FLOATS),
        index("position_ids", optional=True),
    ],
    attributes={
        "interleaved": flag(0),
        "num_heads": Attribute("int", None),
        "rotary_embedding_dim": Attribute("int", 0),
    },
    family="product",
    cases=_rotary_cases,
    work=lambda call: 3 * call.outputs[0].size,
)
def rotary_embedding(
    x: Spec,
    cos: Spec,
    sin: Spec,
    positions: Spec | None,
    *,
    num_heads: int | None,
    rotary_embedding_dim: int,
    **_: int,
) -> Spec:
    """Rotate pairs of each head's elements by the angles of their token's position."""
    if num_heads == FROM_CACHE:
        num_heads = x.shape[-1] // (2 * cos.shape[-1])
    batch, _heads, tokens, size = _by_head("X", x, "num_heads", num_heads if x.ndim == 3 else None)
    # This many elements of each head are rotated. 0 stands for all of them.
    rotated = 2 * cos.shape[-1] if rotary_embedding_dim == FROM_CACHE else (rotary_embedding_dim or size)
    if rotated % 2 != 0 or not 0 <= rotated <= size:
        raise ShapeError(f"rotary_embedding_dim ({rotated}) must be even, and at most the head size, {size}")
    if sin.shape != cos.shape:
        raise ShapeError("cos_cache and sin_cache differ in shape")
    if cos.ndim != (2 if positions else 3) or cos.shape[-1] != rotated // 2:
        rows = "positions" if positions else f"{batch}, {tokens}"
        raise ShapeError(f"cos_cache and sin_cache must be [{rows}, {rotated // 2}]")
    name, leading = ("position_ids", positions.shape) if positions else ("cos_cache", cos.shape[:2])
    if leading not in ((batch, tokens), (1, tokens)):
        raise ShapeError(f"{name} needs an entry for each of X's [{batch}, {tokens}] tokens")
    return Spec(x.shape, x.dtype)
