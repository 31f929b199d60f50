"""Append a decoder's new keys or values to its cache."""

from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.cache_append import CacheAppendArguments
from kernelbay_numba.routines.copy import copy_row
from kernelbay_numba.routines.heads import row_of
from kernelbay_numba.simd.bridge import Routine, emitted_step
from kernelbay_numba.simd.flow import Variable, items_of_task, loop, spans, when
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.values import Value, at_most, filled, select


def append(isa: InstructionSet, itemsize: int) -> Routine:
    """An end that is out of range gives the status 2 · end + 1, which is never 0."""
    dtype = f"uint{8 * itemsize}"
    lanes = isa.vector_bytes // itemsize

    def append_heads(arguments: CacheAppendArguments, task: Value, _scratch: Ref) -> Value:
        tokens, size = arguments.tokens, arguments.size
        status = Variable(0)
        for item in items_of_task(task, arguments.items_per_task, arguments.items):
            batch = item // arguments.heads
            y = arguments.y + item * arguments.rows * size
            end = arguments.ends[batch]
            is_valid = (end >= tokens) & (end <= at_most(arguments.past_rows + tokens, arguments.rows))
            status.value = select(is_valid, status.value, end * 2 + 1)
            with when(is_valid):
                kept = end - tokens
                copy_row(arguments.past + item * arguments.past_rows * size, y, kept * size, lanes)
                for token in loop(0, tokens):
                    new = row_of(arguments.new, batch, item % arguments.heads, token)
                    copy_row(new, y + (kept + token) * size, size, lanes)
                for span in spans(arguments.rows * size, lanes, start=end * size):
                    span.store(y, filled(0, dtype, lanes))
        return status.value

    return emitted_step(CacheAppendArguments, dtype, append_heads)
