"""Attention, QAttention and MultiHeadAttention. `kernelbay.MaskOffsets` reads their many forms of mask."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from kernelbay.errors import ModelError
from kernelbay.loading.lowering import Emitter, WorkingPrecision, refuse
from kernelbay.loading.microsoft.integer_products import matmul_integer_to_float

_MASK_FILTER_VALUE = -10000.0
"""By default, ONNX Runtime adds this to the score of a key that the mask hides."""


class _Options(NamedTuple):
    """These are the attributes of Attention and QAttention."""

    num_heads: int
    qkv_hidden_sizes: Sequence[int] = ()
    scale: float = 0.0
    unidirectional: int = 0
    mask_filter_value: float = _MASK_FILTER_VALUE
    do_rotary: int = 0
    rotary_embedding_dim: int = 0
    past_present_share_buffer: int = 0


def attention(
    emit: Emitter,
    x: str,
    weights: str,
    bias: str | None = None,
    mask: str | None = None,
    past: str | None = None,
    attention_bias: str | None = None,
    past_sequence_length: str | None = None,
    **attributes: object,
) -> Sequence[str]:
    options = _checked_options(emit, weights, attributes)
    projected = emit.plus(emit("MatMul", x, weights), bias)
    precision = WorkingPrecision(emit, weights, x)
    return _self_attention(emit, projected, mask, past, attention_bias, options, precision)


def quantized_attention(
    emit: Emitter,
    x: str,
    weights: str,
    bias: str,
    x_scale: str,
    weight_scale: str,
    mask: str | None = None,
    x_zero: str | None = None,
    weight_zero: str | None = None,
    past: str | None = None,
    **attributes: object,
) -> Sequence[str]:
    """Only the projection is in integers."""
    options = _checked_options(emit, weights, attributes)
    projected = matmul_integer_to_float(emit, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(emit, projected, mask, past, None, options, WorkingPrecision(emit, bias))


def _checked_options(emit: Emitter, weights: str, attributes: dict[str, object]) -> _Options:
    """Check the attributes, and fill in the widths of Q, K and V where the weights tell them."""
    if unknown := sorted(attributes.keys() - _Options._fields):
        raise ModelError(f"no attribute {unknown[0]!r}: it takes {', '.join(_Options._fields)}")
    if "num_heads" not in attributes:
        raise ModelError("the attribute 'num_heads' is required")
    options = _Options(**attributes)  # type: ignore[arg-type]
    refuse(do_rotary=options.do_rotary, past_present_share_buffer=options.past_present_share_buffer)
    known = emit.value(weights)
    if known is not None and not options.qkv_hidden_sizes:
        options = options._replace(qkv_hidden_sizes=[known.shape[-1] // 3] * 3)
    heads, widths = options.num_heads, options.qkv_hidden_sizes
    if heads < 1 or len(widths) not in (0, 3) or any(width < 1 or width % heads for width in widths):
        raise ModelError(f"{heads} heads do not divide the hidden sizes {list(widths)}")
    return options


def _self_attention(
    emit: Emitter,
    projected: str,
    mask: str | None,
    past: str | None,
    attention_bias: str | None,
    options: _Options,
    precision: WorkingPrecision,
) -> Sequence[str]:
    """Attend, given Q, K and V side by side. Return the result and the new cache."""
    refuse(masks_of_four_axes=emit.rank(mask) == 4)
    widths = options.qkv_hidden_sizes
    q, k, v = _split_projections(emit, precision.widen(projected), options)
    if past:
        cache = precision.widen(past)
        k = emit("Concat", emit("Gather", cache, 0), k, axis=2)
        v = emit("Concat", emit("Gather", cache, 1), v, axis=2)

    if options.scale:
        scale = precision.number(options.scale)
    elif widths:
        scale = precision.number((widths[0] // options.num_heads) ** -0.5)
    else:
        scale = emit("Reciprocal", emit("Sqrt", emit("CastLike", emit.size(q, 3), q)))
    scores = emit("Mul", emit("MatMul", q, emit("Transpose", k, perm=[0, 1, 3, 2])), scale)

    # All that is added to the scores becomes one tensor, as the fused attention kernel wants it.
    offsets = None
    if mask:
        offsets = emit("MaskOffsets", q, k, mask, domain="kernelbay", hidden=options.mask_filter_value)
    if options.unidirectional:
        past_length = emit("Sub", emit.size(k, 2), emit.size(q, 2))
        own_positions = emit("Unsqueeze", emit("Add", emit.positions(q, 2), past_length), [1])
        is_earlier = emit("LessOrEqual", emit.positions(k, 2), own_positions)
        offsets = emit("Where", is_earlier, offsets or precision.number(0), precision.number(-inf))
    if attention_bias:
        offsets = emit.plus(precision.widen(attention_bias), offsets)

    mixed = emit("MatMul", emit("Softmax", emit.plus(scores, offsets), axis=-1), v)
    output = join_heads(emit, mixed, widths[2] if widths else -1)
    present = emit("Concat", emit("Unsqueeze", k, [0]), emit("Unsqueeze", v, [0]), axis=0)
    return precision.narrow(output), precision.narrow(present)


def _split_projections(emit: Emitter, projected: str, options: _Options) -> list[str]:
    heads, widths = options.num_heads, options.qkv_hidden_sizes
    if not widths:
        thirds = emit.several(3, "Split", projected, axis=2, num_outputs=3)
        return [split_heads(emit, third, heads) for third in thirds]
    parts = emit.several(3, "Split", projected, widths, axis=2)
    return [split_heads(emit, part, heads, width // heads) for part, width in zip(parts, widths)]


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
    mask_filter_value: float = _MASK_FILTER_VALUE,
) -> Sequence[str]:
    refuse(packed_inputs=not (k and v), past_sequence_length=past_sequence_length)
    refuse(cache_indirection=cache_indirection)
    assert k and v
    # Keys and values with four axes are an encoder's, which have been biased and split into heads already.
    is_cached = emit.rank(k) == 4
    if bias:
        k_start = emit("Shape", q, start=-1)
        v_start = emit("Add", k_start, k_start)
        q = emit("Add", q, emit("Slice", bias, [0], k_start))
        if not is_cached:
            k = emit("Add", k, emit("Slice", bias, k_start, v_start))
            v = emit("Add", v, emit("Slice", bias, v_start, emit("Shape", bias)))
    if mask:
        offsets = emit("MaskOffsets", q, k, mask, past_key, domain="kernelbay", hidden=mask_filter_value)
        attention_bias = emit.plus(offsets, attention_bias)
    if is_cached:
        q = split_heads(emit, q, num_heads)
    inputs = (q, k, v, attention_bias, past_key, past_value)

    def attend(outputs: int) -> list[str]:
        if unidirectional:
            return emit.several(
                outputs,
                "UnidirectionalAttention",
                *inputs,
                domain="kernelbay",
                num_heads=num_heads,
                scale=scale or None,
            )
        return emit.several(
            outputs,
            "Attention",
            *inputs,
            q_num_heads=num_heads,
            kv_num_heads=num_heads,
            scale=scale or None,
            qk_matmul_output_mode=2,
        )

    if past_key:
        y, present_key, present_value = attend(3)
    else:
        (y,) = attend(1)
        present_key = k if is_cached else split_heads(emit, k, num_heads)
        present_value = v if is_cached else split_heads(emit, v, num_heads)
    # The scores come from a node of their own, which is dropped unless something reads them.
    scores = attend(4)[3]
    return join_heads(emit, y) if is_cached else y, present_key, present_value, scores


def split_heads(emit: Emitter, x: str, heads: int, size: int = -1) -> str:
    """Turn [batch, tokens, heads · size] into [batch, heads, tokens, size]."""
    return emit("Transpose", emit("Reshape", x, [0, 0, heads, size]), perm=[0, 2, 1, 3])


def join_heads(emit: Emitter, x: str, width: int = -1) -> str:
    """Turn [batch, heads, tokens, size] into [batch, tokens, heads · size]."""
    return emit("Reshape", emit("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, width])
