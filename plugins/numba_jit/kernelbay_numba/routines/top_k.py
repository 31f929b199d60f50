"""TopK along the last axis."""

from collections.abc import Iterator

from kernelbay_numba.kernels.top_k import TopKArguments
from kernelbay_numba.routines.ranking import best_positions, key_of
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    across,
    at_least,
    at_most,
    emitted_step,
    filled,
    is_given,
    items_of_task,
    lane_numbers,
    loop,
    select,
    spans,
    when,
)
from kernelbay_numba.toolkit import InstructionSet

_NOWHERE = 2**31 - 1


def _by_passes(arguments: TopKArguments, x: Ref, lanes: int) -> Iterator[tuple[Value, Value]]:
    """A loop over the places and their positions. A pass finds the best of what ranks below the last find."""
    bits = 8 * x.itemsize
    last_key = Variable(filled(2 ** (bits - 1) - 1, f"int{bits}", lanes))
    last_position = Variable(filled(-1, "int32", lanes))
    for place in loop(0, arguments.k):
        best_keys = Variable(filled(-(2 ** (bits - 1)), f"int{bits}", lanes))
        best_at = Variable(filled(_NOWHERE, "int32", lanes))
        for span in spans(arguments.size, lanes):
            keys = key_of(span.load(x), arguments.order)
            positions = lane_numbers(lanes) + span.start
            is_left = (keys < last_key.value) | ((keys == last_key.value) & (positions > last_position.value))
            if span.mask is not None:
                is_left &= span.mask
            wins = is_left & ((keys > best_keys.value) | (best_at.value == _NOWHERE))
            best_at.value = select(wins, positions, best_at.value)
            best_keys.value = select(is_left, at_least(best_keys.value, keys), best_keys.value)
        last_key.value = across(best_keys.value, at_least)
        position = across(select(best_keys.value == last_key.value, best_at.value, _NOWHERE), at_most)
        last_position.value = position
        # A pass finds nothing only if another thread changes the row meanwhile.
        yield place, at_most(position, arguments.size - 1)


def along_rows(isa: InstructionSet, dtype: str) -> Routine:
    lanes = isa.lanes(dtype)

    def write(arguments: TopKArguments, row: Value, place: Value, position: Value) -> None:
        arguments.values[row * arguments.k + place] = arguments.x[row * arguments.size + position]
        with when(is_given(arguments.positions)):
            arguments.positions[row * arguments.k + place] = position

    def rank_rows(arguments: TopKArguments, task: Value, scratch: Ref) -> None:
        size, k, order = arguments.size, arguments.k, arguments.order
        with when(arguments.takes_passes != 0):
            for row in items_of_task(task, arguments.rows_per_task, arguments.rows):
                for place, position in _by_passes(arguments, arguments.x + row * size, lanes):
                    write(arguments, row, place, position)
        with when(arguments.takes_passes == 0):
            for row in items_of_task(task, arguments.rows_per_task, arguments.rows):
                x = arguments.x + row * size
                best = best_positions(x, size, k, order, scratch=scratch, room=arguments.room, lanes=lanes)
                for place in loop(0, k):
                    write(arguments, row, place, best[place])

    return emitted_step(TopKArguments, dtype, rank_rows)
