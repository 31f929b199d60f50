"""Activations, products, norms and embeddings."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from kernelbay.loading.lowering import Emitter


def gelu(emit: Emitter, x: str) -> str:
    return emit("Gelu", x)


def bias_gelu(emit: Emitter, x: str, bias: str) -> str:
    return emit("Gelu", emit("Add", x, bias))


def fast_gelu(emit: Emitter, x: str, bias: str | None = None) -> str:
    return emit("Gelu", emit.plus(x, bias), approximate="tanh")


def quick_gelu(emit: Emitter, x: str, *, alpha: float = 1.702) -> str:
    return emit("Swish", x, alpha=alpha)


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
    total = emit("Add", emit.plus(x, bias), skip)
    inputs = (total, gamma, beta) if beta else (total, gamma)
    # The statistics come from a node of their own, which is dropped unless something reads them.
    _, mean, inverse_deviation = emit.several(3, "LayerNormalization", *inputs, axis=-1, epsilon=epsilon)
    return emit("LayerNormalization", *inputs, axis=-1, epsilon=epsilon), mean, inverse_deviation, total


def simplified_layer_normalization(
    emit: Emitter, x: str, scale: str, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Sequence[str | None]:
    return emit("RMSNormalization", x, scale, axis=axis, epsilon=epsilon), None


def skip_simplified_layer_normalization(
    emit: Emitter, x: str, skip: str, gamma: str, bias: str | None = None, *, epsilon: float = 1e-12
) -> Sequence[str | None]:
    total = emit("Add", emit.plus(x, bias), skip)
    return emit("RMSNormalization", total, gamma, axis=-1, epsilon=epsilon), None, None, total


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
        "Add", emit("Gather", words, ids), emit("Gather", positions, position_ids or emit.steps(ids, 1))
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
