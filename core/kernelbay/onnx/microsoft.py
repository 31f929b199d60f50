"""The com.microsoft operators that ONNX Runtime's optimiser writes, in terms of standard ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from onnx import TensorProto

from kernelbay.errors import ModelError
from kernelbay.onnx.lowering import Emitter, Lowering


def gelu(emit: Emitter, x: str) -> str:
    return emit("Gelu", x)


def bias_gelu(emit: Emitter, x: str, bias: str) -> str:
    return emit("Gelu", emit("Add", x, bias))


def fast_gelu(emit: Emitter, x: str, bias: str | None = None) -> str:
    return emit("Gelu", _plus(emit, x, bias), approximate="tanh")


def fused_matmul(
    emit: Emitter,
    a: str,
    b: str,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> str:
    product = emit(
        "MatMul", _matmul_operand(emit, a, transA, transBatchA), _matmul_operand(emit, b, transB, transBatchB)
    )
    return product if alpha == 1 else emit("Mul", product, emit.like(alpha, b))


def _matmul_operand(emit: Emitter, x: str, swapped: int, rows_first: int = 0) -> str:
    """`rows_first`: the matrix's rows are the first axis, ahead of the batch."""
    rank = emit.rank(x)
    if not (swapped or rows_first) or rank == 1:
        return x
    if rank is None:
        equation = ("i...j" if rows_first else "...ij") + ("->...ji" if swapped else "->...ij")
        return emit("Einsum", x, equation=equation)
    *batch, rows, columns = [*range(1, rank - 1), 0, rank - 1] if rows_first else range(rank)
    return emit("Transpose", x, perm=[*batch, columns, rows] if swapped else [*batch, rows, columns])


def skip_layer_normalization(
    emit: Emitter,
    x: str,
    skip: str,
    gamma: str,
    beta: str | None = None,
    bias: str | None = None,
    *,
    epsilon: float = 1e-12,
) -> Sequence[str]:
    total = emit("Add", _plus(emit, x, bias), skip)
    inputs = (total, gamma, beta) if beta else (total, gamma)
    # The statistics come from a node of their own, which is dropped unless something reads them.
    _, mean, inverse_deviation = emit.several(3, "LayerNormalization", *inputs, axis=-1, epsilon=epsilon)
    return emit("LayerNormalization", *inputs, axis=-1, epsilon=epsilon), mean, inverse_deviation, total


def embed_layer_normalization(
    emit: Emitter,
    ids: str,
    segment_ids: str | None,
    words: str,
    positions: str,
    segments: str | None,
    gamma: str,
    beta: str,
    mask: str | None = None,
    position_ids: str | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Sequence[str]:
    total = emit(
        "Add", emit("Gather", words, ids), emit("Gather", positions, position_ids or _steps(emit, ids, 1))
    )
    if segments and segment_ids:
        total = emit("Add", total, emit("Gather", segments, segment_ids))
    if mask:
        kept = emit("Cast", emit("Equal", mask, np.array(1, np.int32)), to=TensorProto.INT32)
        lengths = emit("ReduceSum", kept, [1], keepdims=0)
    else:
        lengths = emit("ConstantOfShape", emit("Shape", ids, end=1), value=np.zeros(1, np.int32))
    emit.notes["tokens", emit.set_rank(lengths, 1)] = ids
    return emit("LayerNormalization", total, gamma, beta, axis=-1, epsilon=epsilon), lengths, total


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
    if do_rotary or past_present_share_buffer or emit.rank(mask) == 4:
        raise ModelError("rotary embeddings, a shared past buffer and masks of four axes are not supported")
    known = emit.value(weights)
    widths = qkv_hidden_sizes or (() if known is None else [known.shape[-1] // 3] * 3)
    if num_heads < 1 or len(widths) not in (0, 3) or any(width < 1 or width % num_heads for width in widths):
        raise ModelError(f"{num_heads} heads do not divide the hidden sizes {list(widths)}")
    merged = _plus(emit, emit("MatMul", x, weights), bias)
    if widths:
        parts = emit.several(3, "Split", merged, widths, axis=2)
    else:
        parts = emit.several(3, "Split", merged, axis=2, num_outputs=3)
    q, k, v = (
        emit("Transpose", emit("Reshape", part, [0, 0, num_heads, size]), perm=[0, 2, 1, 3])
        for part, size in zip(parts, [width // num_heads for width in widths] or [-1] * 3)
    )
    if past:
        k, v = (emit("Concat", emit("Gather", past, half), new, axis=2) for half, new in enumerate((k, v)))
    if scale or widths:
        factor = emit.like(scale or (widths[0] // num_heads) ** -0.5, weights)
    else:
        factor = emit("Reciprocal", emit("Sqrt", emit("CastLike", _size(emit, q, 3), weights)))
    scores = emit("Mul", emit("MatMul", q, emit("Transpose", k, perm=[0, 1, 3, 2])), factor)

    # Counting keys on the tokens where possible lets all the layers share one mask.
    tokens = None if past else emit.notes.get(("tokens", mask))
    keys = _steps(emit, tokens, 1) if tokens else _steps(emit, k, 2)
    offsets = None
    if mask:
        visible = _visible(emit, mask, keys, emit("Shape", tokens or x, end=1), bool(tokens))
        offsets = emit("Where", visible, emit.like(0, weights), emit.like(mask_filter_value, weights))
    if unidirectional:
        queries = emit("Add", _steps(emit, q, 2), emit("Sub", _size(emit, k, 2), _size(emit, q, 2)))
        earlier = emit("LessOrEqual", keys, emit("Unsqueeze", queries, [1]))
        offsets = emit("Where", earlier, offsets or emit.like(0, weights), emit.like(-np.inf, weights))
    if attention_bias:
        offsets = _plus(emit, attention_bias, offsets)
    mixed = emit("MatMul", emit("Softmax", _plus(emit, scores, offsets), axis=-1), v)
    output = emit("Reshape", emit("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, widths[2] if widths else -1])
    return output, emit("Concat", emit("Unsqueeze", k, [0]), emit("Unsqueeze", v, [0]), axis=0)


def _visible(emit: Emitter, mask: str, keys: str, batch: str, ends_only: bool) -> str:
    """Which keys each query may see, as booleans that broadcast to [batch, heads, queries, keys]."""
    rank = emit.rank(mask)
    if ends_only:
        return emit("Less", keys, emit("Reshape", emit("Cast", mask, to=TensorProto.INT64), [0, 1, 1, 1]))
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


def _size(emit: Emitter, x: str, axis: int) -> str:
    return emit("Gather", emit("Shape", x), axis)


def _steps(emit: Emitter, x: str, axis: int) -> str:
    return emit("Range", 0, _size(emit, x, axis), 1)


def _plus(emit: Emitter, x: str, addend: str | None) -> str:
    return emit("Add", x, addend) if addend else x


LOWERINGS: dict[str, Lowering] = {
    "com.microsoft.Attention": attention,
    "com.microsoft.BiasGelu": bias_gelu,
    "com.microsoft.EmbedLayerNormalization": embed_layer_normalization,
    "com.microsoft.FastGelu": fast_gelu,
    "com.microsoft.FusedMatMul": fused_matmul,
    "com.microsoft.Gelu": gelu,
    "com.microsoft.SkipLayerNormalization": skip_layer_normalization,
}
