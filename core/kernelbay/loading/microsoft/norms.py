"""Layer normalisations, with the sums and the embeddings that ONNX Runtime fuses into them."""

from collections.abc import Sequence

import numpy as np

from kernelbay.loading.lowering import Emitter, WorkingPrecision


def simplified_layer_normalization(
    emit: Emitter, x: str, scale: str, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Sequence[str | None]:
    return emit("RMSNormalization", x, scale, axis=axis, epsilon=epsilon), None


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
    precision = WorkingPrecision(emit, gamma, x)
    total = precision.sum(x, bias, skip)
    inputs = (total, precision.widen(gamma), precision.widen(beta) if beta else None)
    y = emit("LayerNormalization", *inputs, axis=-1, epsilon=epsilon)
    # The statistics come from a node of their own, which is dropped unless something reads them.
    _, mean, inverse_deviation = emit.several(3, "LayerNormalization", *inputs, axis=-1, epsilon=epsilon)
    return precision.narrow(y), mean, inverse_deviation, precision.narrow(total)


def skip_simplified_layer_normalization(
    emit: Emitter, x: str, skip: str, gamma: str, bias: str | None = None, *, epsilon: float = 1e-12
) -> Sequence[str | None]:
    precision = WorkingPrecision(emit, gamma, x)
    total = precision.sum(x, bias, skip)
    y = emit("RMSNormalization", total, precision.widen(gamma), axis=-1, epsilon=epsilon)
    return precision.narrow(y), None, None, precision.narrow(total)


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
    precision = WorkingPrecision(emit, gamma, words)
    total = precision.sum(
        emit("Gather", words, ids),
        emit("Gather", positions, position_ids or emit.positions(ids, 1)),
        emit("Gather", segments, segment_ids) if segments and segment_ids else None,
    )
    y = emit("LayerNormalization", total, precision.widen(gamma), precision.widen(beta), epsilon=epsilon)
    return precision.narrow(y), _lengths(emit, ids, mask), precision.narrow(total)


def quantized_embed_layer_normalization(
    emit: Emitter,
    ids: str,
    segment_ids: str | None,
    words: str,
    positions: str,
    segments: str | None,
    gamma: str,
    beta: str,
    mask: str | None,
    word_scale: str,
    position_scale: str,
    segment_scale: str | None,
    gamma_scale: str,
    beta_scale: str,
    word_zero: str,
    position_zero: str,
    segment_zero: str | None,
    gamma_zero: str,
    beta_zero: str,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Sequence[str]:
    """The tables stay in bytes, and only the rows that are read are dequantised."""

    def rows(table: str, indices: str, scale: str | None, zero: str | None) -> str:
        return emit("DequantizeLinear", emit("Gather", table, indices), scale, zero)

    word_rows = rows(words, ids, word_scale, word_zero)
    total = emit("Add", word_rows, rows(positions, emit.positions(ids, 1), position_scale, position_zero))
    if segments and segment_ids:
        total = emit("Add", total, rows(segments, segment_ids, segment_scale, segment_zero))
    scale = emit("DequantizeLinear", gamma, gamma_scale, gamma_zero)
    bias = emit("DequantizeLinear", beta, beta_scale, beta_zero)
    return emit("LayerNormalization", total, scale, bias, epsilon=epsilon), _lengths(emit, ids, mask)


def _lengths(emit: Emitter, ids: str, mask: str | None) -> str:
    """Count the ones in each row of the mask. Without a mask, ONNX Runtime gives zeros."""
    if mask is None:
        return emit("ConstantOfShape", emit("Shape", ids, end=1), value=np.zeros(1, np.int32))
    # Sums of floats have a fast kernel, and are exact up to 2²⁴ tokens.
    ones = emit("Cast", emit("Equal", mask, np.array(1, np.int32)), to="float32")
    return emit("Cast", emit("ReduceSum", ones, [1], keepdims=0), to="int32")
