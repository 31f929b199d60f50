"""Rows of a quantised table, as floats."""

from kernelbay_numba.dtypes import HALVES
from kernelbay_numba.kernels.gather_blocks import BlockArguments
from kernelbay_numba.routines.indices import from_start, is_below
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_most,
    ceil_div,
    emitted_step,
    filled,
    first_lanes,
    items_of_task,
    lane_numbers,
    loop,
    pointer_at,
    shuffle,
    spans,
    when,
)
from kernelbay_numba.simd.halves import narrowed, widened
from kernelbay_numba.toolkit import InstructionSet


def rows(isa: InstructionSet, dtype: str, bits: int, per_byte: int) -> Routine:
    """An index that is out of range gives zeros, as the operator defines."""
    lanes = isa.lanes("float32")
    is_half = dtype in HALVES

    def level(arguments: BlockArguments, byte: Value, place_in_byte: Value) -> Value:
        field = (byte.to("int32") >> place_in_byte * bits) & (2**bits - 1)
        unsigned: Value = field ^ arguments.sign_bit
        return unsigned

    def levels(arguments: BlockArguments, row: Ref, span: Span, end: Value) -> Value:
        byte_lanes = lanes // per_byte
        mask = None if span.mask is None else first_lanes((end - span.start) // per_byte, byte_lanes)
        packed = (row + span.start // per_byte).load(byte_lanes, mask)
        repeated = shuffle(packed, [lane // per_byte for lane in range(lanes)])
        return level(arguments, repeated, lane_numbers(lanes) % per_byte)

    def dequantize(arguments: BlockArguments, row: Value, y: Ref) -> None:
        blocks = ceil_div(arguments.width, arguments.block_size)
        data = pointer_at(arguments.data, "uint8") + row * (arguments.width // per_byte)
        zero_points = pointer_at(arguments.zero_points, "uint8") + row * ceil_div(blocks, per_byte)
        for block in loop(0, blocks):
            scale = arguments.scales[row * blocks + block].splat(lanes)
            if is_half:
                scale = widened(scale, dtype)
            zero = Variable(arguments.default_zero)
            with when(arguments.zero_points != 0):
                zero.value = level(arguments, zero_points[block // per_byte], block % per_byte)
            start = block * arguments.block_size
            end = at_most(start + arguments.block_size, arguments.width)
            for span in spans(end, lanes, start=start):
                values = (levels(arguments, data, span, end) - zero.value).to("float32") * scale
                span.store(y, narrowed(values, dtype) if is_half else values)

    def gather_rows(arguments: BlockArguments, task: Value, _scratch: Ref) -> None:
        for row in items_of_task(task, arguments.rows_per_task, arguments.rows):
            y = arguments.y + row * arguments.width
            position = from_start(arguments.indices[row // arguments.rows_per_slice], arguments.size)
            is_inside = is_below(position, arguments.size)
            with when(is_inside):
                dequantize(arguments, position * arguments.rows_per_slice + row % arguments.rows_per_slice, y)
            with when(~is_inside):
                for span in spans(arguments.width, lanes):
                    span.store(y, filled(0, dtype, lanes))

    return emitted_step(BlockArguments, dtype, gather_rows)
