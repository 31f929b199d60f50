"""Pack the weights of MatMulNBits into panels of levels, in the form that `Storage` describes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelbay import Array, Call
from kernelbay.native import weight_memory
from kernelbay.ops import ceil_div
from kernelbay_numba.steps.panels import WORTH_NARROWING, Panels, narrowest
from kernelbay_numba.storage import Storage

PANEL_VECTORS = 2
"""So narrow a panel lets the threads share a small matrix evenly."""
# A larger block is split into several with the same scale and zero point.
_LARGEST_BLOCK = 128


class _Matrix(NamedTuple):
    """Quantised weights, with a row for each of the product's columns."""

    words: Array
    """The levels, as [columns, blocks, words of a block]."""
    scales: Array
    zero_points: Array


def pack_levels(call: Call, positions: Sequence[int], lanes: int) -> Panels:
    """Pack one matrix or two. Each is three of the call's inputs: its levels, scales and zero points.

    Two matrices take turns, a vector each, so that a panel has the same columns of both.
    """
    bits = call.attributes["bits"]
    block = min(call.attributes["block_size"], _LARGEST_BLOCK)
    matrices = [_read_matrix(call, position, block) for position in positions]
    scales = np.stack([matrix.scales for matrix in matrices])
    zero_points = np.stack([matrix.zero_points for matrix in matrices])
    _, columns, blocks = scales.shape

    is_large = scales.size * block >= WORTH_NARROWING
    scales, scale_dtype = narrowest(scales) if is_large else (scales, "float32")
    storage = Storage(scale_dtype, bits, block)
    parts = [list(scales[..., None])]
    if np.any(zero_points != storage.middle_level):
        zero_points, zero_dtype = narrowest(zero_points) if is_large else (zero_points, "float32")
        storage = storage._replace(zero_points=zero_dtype)
        parts.append(list(zero_points[..., None]))
    parts.append([matrix.words for matrix in matrices])

    width = PANEL_VECTORS * lanes
    panel_count = ceil_div(columns * len(matrices), width)
    panels = weight_memory((panel_count, blocks, storage.block_bytes * width), np.dtype(np.uint8))
    panels[-1] = 0
    start = 0
    for sources in parts:
        dtype, rows = sources[0].dtype, sources[0].shape[-1]
        end = start + rows * width * dtype.itemsize
        region = panels[..., start:end].view(dtype).reshape(panel_count, blocks, rows, len(sources), -1)
        for number, source in enumerate(sources):
            _copy_columns(source, region[..., number, :])
        start = end
    return Panels(panels, storage.dtype, bits=bits, block=block, zero_points=storage.zero_points)


def _copy_columns(source: Array, panels: Array) -> None:
    """Copy [columns, blocks, rows] to [panels, blocks, rows, columns of a panel]."""
    width = panels.shape[-1]
    full, rest = divmod(len(source), width)
    panels[:full] = source[: full * width].reshape(full, width, *source.shape[1:]).transpose(0, 2, 3, 1)
    if rest:
        panels[full, ..., :rest] = source[full * width :].transpose(1, 2, 0)


def _read_matrix(call: Call, position: int, block: int) -> _Matrix:
    columns = call.attributes["N"]
    parts = call.attributes["block_size"] // block
    scales = np.asarray(call.input(position + 1).value, np.float32).reshape(columns, -1)
    zero_points = _zero_points(call, position + 2, blocks=scales.shape[1])
    levels = np.ascontiguousarray(call.input(position).value).reshape(columns, scales.shape[1] * parts, -1)
    # The product finds each panel from K alone, so parts of a split block that are all padding must go.
    blocks = ceil_div(call.attributes["K"], block)
    return _Matrix(
        words=levels.view(np.int32)[:, :blocks],
        scales=scales.repeat(parts, axis=1)[:, :blocks],
        zero_points=zero_points.repeat(parts, axis=1)[:, :blocks],
    )


def _zero_points(call: Call, position: int, blocks: int) -> Array:
    """The zero points as [N, blocks]. They may be absent, floats, or levels that are packed into bytes."""
    bits, columns = call.attributes["bits"], call.attributes["N"]
    given = call.inputs[position]
    if given is None or given.value is None:
        return np.full((columns, blocks), 2 ** (bits - 1), np.float32)
    points = given.value.reshape(columns, -1)
    if points.dtype == np.uint8:
        levels = (points[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
        points = levels.reshape(columns, -1)
    return points[:, :blocks].astype(np.float32)
