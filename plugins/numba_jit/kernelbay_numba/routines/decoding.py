"""What a decoder does to its keys, values and queries before attention."""

from typing import Any

from kernelbay_numba.arguments import Append, Rotation
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.attention import row_of
from kernelbay_numba.simd.bridge import emitted_step
from kernelbay_numba.simd.flow import Variable, loop, spans, when
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.simd.values import Value, at_most, constant, select


def append(isa: InstructionSet, itemsize: int) -> Any:
    """An end out of range gives the status 2 · end + 1, which is never 0."""
    dtype, lanes = f"uint{8 * itemsize}", isa.vector_bytes // itemsize

    def append_heads(p: Any, task: Value, _scratch: Ref) -> Any:
        status = Variable(0)
        for item in loop(task * p.per_task, at_most((task + 1) * p.per_task, p.items)):
            batch, y = item // p.heads, p.y + item * p.rows * p.size
            end = p.ends[batch]
            is_valid = (end >= p.tokens) & (end <= at_most(p.past_rows + p.tokens, p.rows))
            status.value = select(is_valid, status.value, end * 2 + 1)
            with when(is_valid):
                kept = end - p.tokens
                for span in spans(kept * p.size, lanes):
                    span.store(y, span.load(p.past + item * p.past_rows * p.size))
                for token in loop(0, p.tokens):
                    for span in spans(p.size, lanes):
                        span.store(
                            y + (kept + token) * p.size,
                            span.load(row_of(p.new, batch, item % p.heads, token)),
                        )
                for span in spans(p.rows * p.size, lanes, end * p.size):
                    span.store(y, constant(0, Vector(scalar(dtype), lanes)))
        return status.value

    return emitted_step(Append, dtype, append_heads)


def rotate(isa: InstructionSet, dtype: str, interleaved: bool) -> Any:
    """The status is a position out of range, which 0 never is."""
    lanes = isa.lanes(dtype)

    def rotate_head(p: Any, x: Ref, y: Ref, cos: Ref, sin: Ref) -> None:
        if interleaved:
            for pair in loop(0, p.pairs):
                first, second = x[2 * pair], x[2 * pair + 1]
                y[2 * pair] = cos[pair] * first - sin[pair] * second
                y[2 * pair + 1] = sin[pair] * first + cos[pair] * second
        else:
            for span in spans(p.pairs, lanes):
                first, second = span.load(x), span.load(x + p.pairs)
                span.store(y, span.load(cos) * first - span.load(sin) * second)
                span.store(y + p.pairs, span.load(sin) * first + span.load(cos) * second)
        for span in spans(p.size, lanes, 2 * p.pairs):
            span.store(y, span.load(x))

    def rotate_tokens(p: Any, task: Value, _scratch: Ref) -> Any:
        status = Variable(0)
        for item in loop(task * p.per_task, at_most((task + 1) * p.per_task, p.items)):
            batch, token, row = item // p.tokens, item % p.tokens, Variable(item % p.position_count)
            with when(p.positions.address != 0):
                row.value = p.positions[row.value]
            is_valid, angles = (row.value >= 0) & (row.value < p.table_rows), row.value * p.pairs
            status.value = select(is_valid, status.value, row.value)
            for head in loop(0, select(is_valid, p.heads, 0)):
                x, y = row_of(p.x, batch, head, token), row_of(p.y, batch, head, token)
                rotate_head(p, x, y, p.cos + angles, p.sin + angles)
        return status.value

    return emitted_step(Rotation, dtype, rotate_tokens)
