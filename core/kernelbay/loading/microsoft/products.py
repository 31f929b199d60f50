"""Matrix products and convolutions of floats. Rules fuse their parts again, to suit our kernels."""

from collections.abc import Sequence

import numpy as np

from kernelbay.errors import ModelError
from kernelbay.loading.lowering import Emitter, WorkingPrecision, refuse
from kernelbay.loading.microsoft.activations import activated

# These are the values of the 16 codes of bitsandbytes' two types, by MatMulBnb4's `quant_type`.
_FP4_MAGNITUDES = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_FP4 = (*_FP4_MAGNITUDES, *(-magnitude for magnitude in _FP4_MAGNITUDES))
_NF4_BELOW_ZERO = (-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036)
_NF4_ABOVE_ZERO = (0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1)
_CODE_BOOKS = {0: _FP4, 1: (*_NF4_BELOW_ZERO, 0, *_NF4_ABOVE_ZERO)}


def fused_conv(
    emit: Emitter,
    x: str,
    w: str,
    bias: str | None = None,
    residual: str | None = None,
    *,
    activation: str | None = None,
    activation_params: Sequence[float] = (),
    **window: object,
) -> str:
    y = emit.plus(emit("Conv", x, w, bias, **window), residual)
    return activated(emit, y, activation, activation_params)


def fused_gemm(
    emit: Emitter,
    a: str,
    b: str,
    c: str | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str | None = None,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> str:
    y = emit("Gemm", a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = [
        given for given in (activation_alpha, activation_beta, activation_gamma) if given is not None
    ]
    return activated(emit, y, activation, parameters)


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
    left = _as_matrices(emit, a, is_transposed=bool(transA), has_rows_first=bool(transBatchA))
    right = _as_matrices(emit, b, is_transposed=bool(transB), has_rows_first=bool(transBatchB))
    if alpha == 1:
        return emit("MatMul", left, right)
    precision = WorkingPrecision(emit, b, a)
    product = emit("MatMul", precision.widen(left), precision.widen(right))
    return precision.narrow(emit("Mul", product, precision.number(alpha)))


def _as_matrices(emit: Emitter, x: str, *, is_transposed: bool, has_rows_first: bool) -> str:
    """Put an operand's axes in MatMul's order. With `has_rows_first`, its rows stand ahead of the batch."""
    rank = emit.rank(x)
    if not (is_transposed or has_rows_first) or rank == 1:
        return x
    if rank is None:  # A rule turns this into a Transpose, once the rank is known.
        given = "i...j" if has_rows_first else "...ij"
        wanted = "...ji" if is_transposed else "...ij"
        return emit("Einsum", x, equation=f"{given}->{wanted}")
    rows = 0 if has_rows_first else rank - 2
    columns = rank - 1
    batch = [axis for axis in range(rank) if axis not in (rows, columns)]
    return emit("Transpose", x, perm=batch + ([columns, rows] if is_transposed else [rows, columns]))


def matmul_bnb4(
    emit: Emitter,
    a: str,
    packed: str,
    absmax: str,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> str:
    """The weights are [N, K] codes of four bits, the higher first in a byte. Each block has its own scale.

    The blocks run on from one row to the next. Constant weights are decoded once, by constant folding.
    """
    refuse(untransposed_weights=not transB)
    if quant_type not in _CODE_BOOKS:
        raise ModelError(f"quant_type takes 0 for FP4 or 1 for NF4, got {quant_type}")
    if K < 1 or N < 1 or block_size < 2 or block_size % 2:
        raise ModelError(
            f"K, N and block_size must be positive, the last even: got {K}, {N} and {block_size}"
        )
    code_book = np.array(_CODE_BOOKS[quant_type], np.float32)
    higher, lower = np.divmod(np.arange(256), 16)
    pair_of_each_byte = np.stack([code_book[higher], code_book[lower]], axis=1)
    stored_bytes = (N * K + 1) // 2
    spare_bytes = -stored_bytes % (block_size // 2)
    whole_blocks = emit("Pad", emit("Reshape", packed, [stored_bytes]), [0, spare_bytes])
    pairs = emit("Gather", pair_of_each_byte, emit("Cast", whole_blocks, to="int32"))
    blocks = emit("Reshape", emit("CastLike", pairs, absmax), [-1, block_size])
    scaled = emit("Mul", blocks, emit("Reshape", absmax, [-1, 1]))
    weights = emit("Slice", emit("Reshape", scaled, [-1]), [0], [N * K])
    return emit("MatMul", a, emit("Transpose", emit("Reshape", weights, [N, K])))
