"""Operators on weights of a few bits each."""

from typing import Any

import numpy as np

from kernelbay import Array
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference, widened


def _unpacked(x: Array, bits: int) -> Any:
    """An element for each field of the bytes along the last axis. Other dtypes are not packed."""
    if x.dtype != np.uint8:
        return x
    fields = x[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
    return fields.reshape(*x.shape[:-1], x.shape[-1] * 8 // bits)


def _dequantized(x: Array, scales: Array, zero_points: Array | None, bits: int, blocks: Array) -> Any:
    """`blocks` gives the block of each element along the last axis."""
    levels = _unpacked(x, bits)[..., : len(blocks)].astype(scales.dtype)
    if zero_points is not None:
        levels -= _unpacked(zero_points, bits).astype(scales.dtype).take(blocks, -1)
    elif x.dtype == np.uint8:
        levels -= 2 ** (bits - 1)
    return levels * scales.take(blocks, -1)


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
    blocks = np.arange(K) // block_size if groups is None else groups[:K]
    check_indices("g_idx", blocks, scales.size // N)
    zero_points = None if zero_points is None else zero_points.reshape(N, -1)
    y = a @ _dequantized(b.reshape(N, -1), scales.reshape(N, -1), zero_points, bits, blocks).T
    return y if bias is None else y + bias


@reference("GatherBlockQuantized", domain="com.microsoft", widen=False)
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None,
    *,
    bits: int,
    block_size: int,
    **_: int,
) -> Any:
    inside = (-len(data) <= indices) & (indices < len(data))
    rows, width = indices[inside], _unpacked(data[:0], bits).shape[-1]
    zero_points = None if zero_points is None else zero_points[rows]
    y = np.zeros((*indices.shape, *data.shape[1:-1], width), scales.dtype)
    y[inside] = _dequantized(
        data[rows], widened(scales[rows]), zero_points, bits, np.arange(width) // block_size
    )
    return y
