"""GatherBlockQuantized across its blocks becomes a plain gather from a table that is dequantised once."""

from kernelbay.ops.op import Op
from kernelbay.rewrite.builtin.identities import reshaped
from kernelbay.rewrite.patterns import constant, either, node
from kernelbay.rewrite.rules import EmitValue, rule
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
    # Where the blocks lie along the rows that are gathered, a kernel unpacks only those rows.
    if not data.spec.size or (gather_axis == 0 and quantize_axis == data.ndim - 1):
        return None
    dequantize = Op("DequantizeLinear", axis=quantize_axis, block_size=gather.attributes["block_size"])
    table = emit(dequantize, data, scales, zeros)
    length = data.shape[gather_axis]
    valid_indices = emit("Clip", indices, -length, length - 1)
    y = emit(Op("Gather", axis=gather_axis), table, valid_indices)
    # An index that is out of range gives zeros.
    later_axes = data.ndim - 1 - gather_axis
    is_valid = reshaped(emit, emit("Equal", indices, valid_indices), indices.shape + (1,) * later_axes)
    return emit("Where", is_valid, y, 0)
