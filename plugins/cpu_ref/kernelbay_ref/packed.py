"""Operators on weights of a few bits each."""

import numpy as np

from kernelbay import Array
from kernelbay.ops import LEAST_PEAK, rounds_activations
from kernelbay_ref.bounds import check_indices
from kernelbay_ref.common import reference, widened


def _unpacked(x: Array, bits: int) -> Array:
    """Give each field of the bytes along the last axis an element of its own. Only uint8 is packed."""
    if x.dtype != np.uint8:
        return x
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    fields = (x[..., None] >> shifts) & (2**bits - 1)
    return fields.reshape(*x.shape[:-1], x.shape[-1] * 8 // bits)


def _dequantized(
    x: Array, scales: Array, zero_points: Array | None, bits: int, blocks: Array, axis: int = -1
) -> Array:
    """Dequantise `x`, where `blocks` gives the block of each element along `axis`."""
    levels = _unpacked(x, bits).take(np.arange(len(blocks)), axis).astype(scales.dtype)
    if zero_points is not None:
        levels -= _unpacked(zero_points, bits).astype(scales.dtype).take(blocks, axis)
    elif x.dtype == np.uint8:
        levels -= 2 ** (bits - 1)
    return levels * scales.take(blocks, axis)


def _rounded_to_int8(a: Array, block_size: int) -> Array:
    """Levels are found in float32 whatever A's type is, so that every kernel can find the same ones."""
    blocks = np.arange(a.shape[-1]) // block_size
    narrow = a.astype(np.float32)
    peaks = np.maximum.reduceat(abs(narrow), np.arange(0, a.shape[-1], block_size), axis=-1)
    peaks = np.where(np.isfinite(peaks), np.maximum(peaks, LEAST_PEAK), np.nan).take(blocks, axis=-1)
    levels = np.rint(narrow * (127 / peaks))
    rounded: Array = levels * (peaks.astype(a.dtype) / 127)
    return rounded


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
    **attributes: int,
) -> Array:
    if rounds_activations(attributes) and groups is None:
        a = _rounded_to_int8(a, block_size)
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
    gather_axis: int,
    quantize_axis: int,
) -> Array:
    gather_axis, quantize_axis = gather_axis % data.ndim, quantize_axis % data.ndim
    shape = (*data.shape[:-1], _unpacked(data[:0], bits).shape[-1])
    is_inside = (-shape[gather_axis] <= indices) & (indices < shape[gather_axis])
    chosen = indices[is_inside]
    blocks = np.arange(shape[quantize_axis]) // block_size
    if gather_axis == quantize_axis:  # Each slice then lies in one block, whose parameters it takes along.
        parameter_places = blocks[chosen]
        blocks = np.arange(len(chosen))
    else:
        parameter_places = chosen
    slices = _dequantized(
        data.take(chosen, gather_axis),
        widened(scales.take(parameter_places, gather_axis)),
        None if zero_points is None else zero_points.take(parameter_places, gather_axis),
        bits,
        blocks,
        quantize_axis,
    )
    y = np.zeros((*shape[:gather_axis], indices.size, *shape[gather_axis + 1 :]), scales.dtype)
    np.moveaxis(y, gather_axis, 0)[is_inside.ravel()] = np.moveaxis(slices, gather_axis, 0)
    return y.reshape(shape[:gather_axis] + indices.shape + shape[gather_axis + 1 :])
