"""The rotary position embedding."""

from kernelbay_numba.kernels.rotary import RotaryArguments
from kernelbay_numba.routines.heads import row_of
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    emitted_step,
    is_given,
    items_of_task,
    loop,
    select,
    spans,
    when,
)
from kernelbay_numba.toolkit import InstructionSet


def rotate_head(
    x: Ref, y: Ref, *, cos: Ref, sin: Ref, pairs: Value, size: Value, lanes: int, interleaved: bool
) -> None:
    """Rotate so many pairs of one token's head, and copy the rest of its `size` elements."""
    if interleaved:
        for pair in loop(0, pairs):
            first = x[2 * pair]
            second = x[2 * pair + 1]
            y[2 * pair] = cos[pair] * first - sin[pair] * second
            y[2 * pair + 1] = sin[pair] * first + cos[pair] * second
    else:
        for span in spans(pairs, lanes):
            first = span.load(x)
            second = span.load(x + pairs)
            span.store(y, span.load(cos) * first - span.load(sin) * second)
            span.store(y + pairs, span.load(sin) * first + span.load(cos) * second)
    for span in spans(size, lanes, start=2 * pairs):
        span.store(y, span.load(x))


def rotate(isa: InstructionSet, dtype: str, interleaved: bool) -> Routine:
    """The status is a position that is out of range, which 0 never is."""
    lanes = isa.lanes(dtype)

    def rotate_tokens(arguments: RotaryArguments, task: Value, _scratch: Ref) -> Value:
        status = Variable(0)
        for item in items_of_task(task, arguments.items_per_task, arguments.items):
            batch = item // arguments.tokens
            token = item % arguments.tokens
            row = Variable(item % arguments.position_count)
            with when(is_given(arguments.positions)):
                row.value = arguments.positions[row.value]
            is_valid = (row.value >= 0) & (row.value < arguments.angle_rows)
            angles = row.value * arguments.pairs
            status.value = select(is_valid, status.value, row.value)
            for head in loop(0, select(is_valid, arguments.heads, 0)):
                rotate_head(
                    row_of(arguments.x, batch, head, token),
                    row_of(arguments.y, batch, head, token),
                    cos=arguments.cos + angles,
                    sin=arguments.sin + angles,
                    pairs=arguments.pairs,
                    size=arguments.size,
                    lanes=lanes,
                    interleaved=interleaved,
                )
        return status.value

    return emitted_step(RotaryArguments, dtype, rotate_tokens)
