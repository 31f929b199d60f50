"""Products with weights of a few bits each."""

from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference


def _unpacked(packed: Array, rows: int, bits: int) -> Any:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return (packed.reshape(rows, -1, 1) >> shifts & 2**bits - 1).reshape(rows, -1)


@reference("MatMulNBits", domain="com.microsoft")
def matmul_nbits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None,
    groups: Array | None,
    bias: Array | None,
    *,
    K: int,
    N: int,
    bits: int,
    block_size: int,
    **_: int,
) -> Any:
    scales = scales.reshape(N, -1)
    if zero_points is None:
        zero_points = np.full(scales.shape, 2 ** (bits - 1))
    elif zero_points.dtype == np.uint8:
        zero_points = _unpacked(zero_points, N, bits)
    blocks = np.arange(K) // block_size if groups is None else groups[:K]
    check_indices("g_idx", blocks, scales.shape[1])
    levels = _unpacked(b, N, bits)[:, :K] - zero_points.reshape(N, -1).astype(a.dtype).take(blocks, 1)
    y = a @ (levels * scales.take(blocks, 1)).T
    return y if bias is None else y + bias
