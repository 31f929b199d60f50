"""Attention and MultiHeadAttention, with their many forms of mask."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from onnx import TensorProto

from kernelbay.errors import ModelError
from kernelbay.loading.lowering import Emitter, refuse


def attention(
    emit: Emitter,
    x: str,
    weights: str,
    bias: str | None = None,
    mask: str | None = None,
    past: str | None = None,
    attention_bias: str | None = None,
    past_sequence_length: str | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> Sequence[str]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    refuse(masks_of_four_axes=emit.rank(mask) == 4)
    known = emit.value(weights)
    widths = qkv_hidden_sizes or (() if known is None else [known.shape[-1] // 3] * 3)
    if num_heads < 1 or len(widths) not in (0, 3) or any(width < 1 or width % num_heads for width in widths):
        raise ModelError(f"{num_heads} heads do not divide the hidden sizes {list(widths)}")
    merged = emit.plus(emit("MatMul", x, weights), bias)
    if widths:
        parts = emit.several(3, "Split", merged, widths, axis=2)
    else:
        parts = emit.several(3, "Split", merged, axis=2, num_outputs=3)
    q, k, v = (
        split_heads(emit, part, num_heads, size)
        for part, size in zip(parts, [width // num_heads for width in widths] or [-1] * 3)
    )
    if past:
        k, v = (emit("Concat", emit("Gather", past, half), new, axis=2) for half, new in enumerate((k, v)))
    if scale or widths:
        factor = emit.like(scale or (widths[0] // num_heads) ** -0.5, weights)
    else:
        factor = emit("Reciprocal", emit("Sqrt", emit("CastLike", emit.size(q, 3), weights)))
    scores = emit("Mul", emit("MatMul", q, emit("Transpose", k, perm=[0, 1, 3, 2])), factor)

    # Counting keys on the tokens where possible lets all the layers share one mask.
    tokens = None if past else emit.notes.get(("tokens", mask))
    keys = emit.steps(tokens, 1) if tokens else emit.steps(k, 2)
    offsets = None
    if mask:
        if tokens:
            ends = emit("Reshape", emit("Cast", mask, to=TensorProto.INT64), [0, 1, 1, 1])
            visible = emit("Less", keys, ends)
        else:
            visible = _visible(emit, mask, emit.rank(mask), keys, emit("Shape", x, end=1))
        offsets = emit("Where", visible, emit.like(0, weights), emit.like(mask_filter_value, weights))
    if unidirectional:
        queries = emit("Add", emit.steps(q, 2), emit("Sub", emit.size(k, 2), emit.size(q, 2)))
        earlier = emit("LessOrEqual", keys, emit("Unsqueeze", queries, [1]))
        offsets = emit("Where", earlier, offsets or emit.like(0, weights), emit.like(-np.inf, weights))
    if attention_bias:
        offsets = emit.plus(attention_bias, offsets)
    mixed = emit("MatMul", emit("Softmax", emit.plus(scores, offsets), axis=-1), v)
    output = join_heads(emit, mixed, widths[2] if widths else -1)
    return output, emit("Concat", emit("Unsqueeze", k, [0]), emit("Unsqueeze", v, [0]), axis=0)


def multi_head_attention(
    emit: Emitter,
    q: str,
    k: str | None = None,
    v: str | None = None,
    bias: str | None = None,
    mask: str | None = None,
    attention_bias: str | None = None,
    past_key: str | None = None,
    past_value: str | None = None,
    past_sequence_length: str | None = None,
    cache_indirection: str | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> Sequence[str]:
    refuse(packed_inputs=not (k and v), past_sequence_length=past_sequence_length)
    refuse(cache_indirection=cache_indirection)
    assert k and v
    cached = emit.rank(k) == 4  # an encoder's keys and values, already split into heads and biased
    if bias:
        width = emit("Shape", q, start=-1)
        bounds = [[0], width, emit("Add", width, width), emit("Shape", bias)]
        parts = [emit("Add", x, emit("Slice", bias, *ends)) for x, ends in zip((q, k, v), pairwise(bounds))]
        q, k, v = (parts[0], k, v) if cached else parts
    if mask:
        count = emit.plus(emit.size(k, -2), past_key and emit.size(past_key, 2))
        batch, rank = emit("Shape", q, end=1), emit.rank(mask)
        if rank in (None, 1):  # what follows the lengths serves only ONNX Runtime's GPU kernels
            mask = emit("Slice", mask, [0], batch)
        visible = _visible(emit, mask, rank, emit("Range", 0, count, 1), batch)
        hidden = emit("Where", visible, emit.like(0, q), emit.like(mask_filter_value, q))
        attention_bias = emit.plus(hidden, attention_bias)

    def attend(outputs: int) -> list[str]:
        inputs = split_heads(emit, q, num_heads) if cached else q, k, v, attention_bias, past_key, past_value
        heads = {"q_num_heads": num_heads, "kv_num_heads": num_heads}
        options = {"scale": scale or None, "is_causal": unidirectional, "qk_matmul_output_mode": 2}
        return emit.several(outputs, "Attention", *inputs, **heads, **options)

    if past_key:
        y, *caches = attend(3)
    else:
        y, caches = attend(1)[0], [x if cached else split_heads(emit, x, num_heads) for x in (k, v)]
    # The scores come from a node of their own, which is dropped unless something reads them.
    return join_heads(emit, y) if cached else y, *caches, attend(4)[3]


def split_heads(emit: Emitter, x: str, heads: int, size: int = -1) -> str:
    """From [batch, tokens, heads · size] to [batch, heads, tokens, size]."""
    return emit("Transpose", emit("Reshape", x, [0, 0, heads, size]), perm=[0, 2, 1, 3])


def join_heads(emit: Emitter, x: str, width: int = -1) -> str:
    return emit("Reshape", emit("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, width])


def _visible(emit: Emitter, mask: str, rank: int | None, keys: str, batch: str) -> str:
    """Which keys each query may see, as booleans that broadcast to [batch, heads, queries, keys]."""
    if rank in (2, 3):
        return emit("Greater", emit("Unsqueeze", mask, [1, 2] if rank == 2 else [1]), np.array(0, np.int32))
    by_bounds = partial(_between_bounds, bounds=mask, keys=keys, batch=batch)
    if rank == 1:
        return by_bounds(emit)
    is_list = emit("Equal", emit("Size", emit("Shape", mask)), 1)
    return emit.choose(is_list, by_bounds, partial(_flagged, flags=mask))


def _between_bounds(emit: Emitter, bounds: str, keys: str, batch: str) -> str:
    """`bounds` lists where each sequence ends, and then perhaps where each starts."""
    zeros = emit("ConstantOfShape", batch, value=np.zeros(1, np.int64))
    padded = emit("Concat", emit("Cast", bounds, to=TensorProto.INT64), zeros, axis=0)
    rows = emit("Reshape", padded, emit("Concat", [-1], batch, [1, 1, 1], axis=0))
    return emit(
        "And", emit("Less", keys, emit("Gather", rows, 0)), emit("LessOrEqual", emit("Gather", rows, 1), keys)
    )


def _flagged(emit: Emitter, flags: str) -> str:
    shape = emit("Concat", [0, 1, -1], emit("Shape", flags, start=-1), axis=0)
    return emit("Greater", emit("Reshape", flags, shape), np.array(0, np.int32))
