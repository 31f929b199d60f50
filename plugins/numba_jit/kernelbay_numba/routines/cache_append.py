"""Append a decoder's new keys or values to its cache."""

from collections.abc import Callable

from kernelbay_numba.kernels.cache_append import BAD_END, BAD_POSITION, FAULT_BITS, CacheAppendArguments
from kernelbay_numba.routines.copy import copy_row
from kernelbay_numba.routines.heads import row_of
from kernelbay_numba.routines.rotary import rotate_head
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    at_most,
    constant,
    emitted_step,
    filled,
    items_of_task,
    loop,
    select,
    spans,
    when,
)
from kernelbay_numba.toolkit import InstructionSet

WriteRow = Callable[[CacheAppendArguments, Value, Value, Ref, Ref], Value]
"""`(arguments, batch entry, token, new row, its place)` writes one new row, and gives a status."""


def append(isa: InstructionSet, itemsize: int) -> Routine:
    lanes = isa.vector_bytes // itemsize

    def copy(arguments: CacheAppendArguments, _batch: Value, _token: Value, new: Ref, place: Ref) -> Value:
        copy_row(new, place, arguments.size, lanes)
        return constant(0)

    return _as_step(f"uint{8 * itemsize}", lanes, copy)


def rotate_and_append(isa: InstructionSet, dtype: str, interleaved: bool) -> Routine:
    lanes = isa.lanes(dtype)

    def rotate(arguments: CacheAppendArguments, batch: Value, token: Value, new: Ref, place: Ref) -> Value:
        angles = arguments.angles
        position = angles.positions[batch * angles.positions_stride + token]
        is_valid = (position >= 0) & (position < angles.rows)
        with when(is_valid):
            rotate_head(
                new,
                place,
                cos=angles.cos + position * angles.pairs,
                sin=angles.sin + position * angles.pairs,
                pairs=angles.pairs,
                size=arguments.size,
                lanes=lanes,
                interleaved=interleaved,
            )
        return select(is_valid, 0, (position << FAULT_BITS) | BAD_POSITION)

    return _as_step(dtype, lanes, rotate)


def _as_step(dtype: str, lanes: int, write_row: WriteRow) -> Routine:
    def append_heads(arguments: CacheAppendArguments, task: Value, _scratch: Ref) -> Value:
        tokens, size, parts = arguments.tokens, arguments.size, arguments.parts
        status = Variable(0)
        for item in items_of_task(task, arguments.items_per_task, arguments.items):
            batch = item // parts // arguments.heads
            head = item // parts % arguments.heads
            part = item % parts
            past = row_of(arguments.past, batch, head)
            y = row_of(arguments.y, batch, head)
            end = arguments.ends[batch]
            is_valid = (end >= tokens) & (end <= at_most(arguments.past_rows + tokens, arguments.rows))
            status.value = select(is_valid, status.value, (end << FAULT_BITS) | BAD_END)
            with when(is_valid):
                kept = end - tokens
                with when(past.address != y.address):
                    first, last = _share(kept, part, parts)
                    copy_row(past + first * size, y + first * size, (last - first) * size, lanes)
                for token in loop(*_share(tokens, part, parts)):
                    new = row_of(arguments.new, batch, head, token)
                    fault = write_row(arguments, batch, token, new, y + (kept + token) * size)
                    status.value = select(fault == 0, status.value, fault)
                first, last = _share(arguments.rows - end, part, parts)
                for span in spans((end + last) * size, lanes, start=(end + first) * size):
                    span.store(y, filled(0, dtype, lanes))
        return status.value

    return emitted_step(CacheAppendArguments, dtype, append_heads)


def _share(count: Value, part: Value, parts: Value) -> tuple[Value, Value]:
    """Where one of so many nearly equal parts begins and ends."""
    return count * part // parts, count * (part + 1) // parts
