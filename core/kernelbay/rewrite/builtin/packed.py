"""GatherBlockQuantized becomes plain gathers and arithmetic, which unpack only the rows that are read."""

import numpy as np

from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.identities import reshaped
from kernelbay.rewrite.patterns import constant, either, node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tensors import DType
from kernelbay.tracing.dataflow import Apply, Value

_OPERATOR = "com.microsoft.GatherBlockQuantized"


@rule(
    node(
        _OPERATOR,
        constant("data"),
        "indices",
        constant("scales"),
        either(None, constant("zeros")),
        name="gather",
    )
)
def gathered_blocks(
    emit: EmitValue, data: Value, indices: Value, scales: Value, gather: Apply, zeros: Value | None = None
) -> Value | None:
    gather_axis = gather.attributes["gather_axis"] % data.ndim
    quantize_axis = gather.attributes["quantize_axis"] % data.ndim
    block_size, bits = gather.attributes["block_size"], gather.attributes["bits"]
    length = data.shape[gather_axis]
    if not data.spec.size:
        return None
    valid_indices = emit("Clip", indices, -length, length - 1)
    if gather_axis == 0 and quantize_axis == data.ndim - 1:
        y = _dequantized_rows(emit, data, valid_indices, scales, zeros, bits=bits, block_size=block_size)
    else:  # The blocks lie across the rows, so the whole table is dequantised, once.
        table = emit(Op("DequantizeLinear", axis=quantize_axis, block_size=block_size), data, scales, zeros)
        y = emit(Op("Gather", axis=gather_axis), table, valid_indices)
    # An index that is out of range gives zeros.
    later_axes = data.ndim - 1 - gather_axis
    is_valid = reshaped(emit, emit("Equal", indices, valid_indices), indices.shape + (1,) * later_axes)
    return emit("Where", is_valid, y, 0)


def _dequantized_rows(
    emit: EmitValue,
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None,
    *,
    bits: int,
    block_size: int,
) -> Value:
    levels = _unpacked_rows(emit, data, indices, bits, scales.dtype)
    width, blocks = levels.shape[-1], scales.shape[-1]
    rows = levels.shape[:-1]

    def by_element(by_block: Value) -> Value:
        """Repeat each block's parameter for the block's elements. Packed zero points may have spare ones."""
        used = emit("Slice", by_block, [0], [blocks], [-1])
        repeated = emit("Expand", reshaped(emit, used, (*rows, blocks, 1)), [block_size])
        return emit("Slice", reshaped(emit, repeated, (*rows, blocks * block_size)), [0], [width], [-1])

    if zeros:
        levels = emit("Sub", levels, by_element(_unpacked_rows(emit, zeros, indices, bits, scales.dtype)))
    elif data.dtype == np.uint8:
        levels = emit("Sub", levels, 2 ** (bits - 1))
    return emit("Mul", levels, by_element(emit("Gather", scales, indices)))


def _unpacked_rows(emit: EmitValue, table: Value, indices: Value, bits: int, dtype: DType) -> Value:
    """Gather rows of a table, and give each of their fields an element of `dtype`."""
    if table.dtype != np.uint8:  # int4 and uint4 take a byte for each element already.
        return emit(Op("Cast", to=dtype), emit("Gather", emit(Op("Cast", to="int8"), table), indices))
    rows = emit("Gather", table, indices)
    if bits == 8:
        return emit(Op("Cast", to=dtype), rows)
    fields_of_each_byte = (np.arange(256)[:, None] >> np.arange(0, 8, bits)) % 2**bits
    fields = emit("Gather", fields_of_each_byte.astype(dtype), emit(Op("Cast", to="int32"), rows))
    return reshaped(emit, fields, (*rows.shape[:-1], rows.shape[-1] * (8 // bits)))
