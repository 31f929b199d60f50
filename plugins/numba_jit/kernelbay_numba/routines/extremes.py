"""ArgMax, ArgMin and Hardmax. A routine's result is each line's "position", or a "mask" that is 1 there."""

from kernelbay_numba.kernels.extremes import ExtremeArguments
from kernelbay_numba.routines.lines import columns_of_task
from kernelbay_numba.routines.ranking import key_of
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
    items_of_task,
    lane_numbers,
    loop,
    pointer_at,
    select,
    spans,
)
from kernelbay_numba.toolkit import InstructionSet


class _Leaders:
    """The best key that each lane has met, and its position."""

    def __init__(self, arguments: ExtremeArguments, lanes: int) -> None:
        bits = 8 * max(arguments.lines.x.itemsize, 4)
        self.keys = Variable(filled(-(2 ** (bits - 1)), f"int{bits}", lanes))
        self.positions = Variable(filled(0, "int32", lanes))
        self._order = arguments.order
        self._last_wins = arguments.last_wins != 0

    def meet(self, numbers: Value, positions: Value, mask: Value | None = None) -> None:
        keys = key_of(numbers, self._order)
        if mask is not None:
            keys = select(mask, keys, self.keys.value)
        wins = select(self._last_wins, keys >= self.keys.value, keys > self.keys.value)
        if mask is not None:
            wins &= mask
        self.positions.value = select(wins, positions, self.positions.value)
        self.keys.value = at_least(self.keys.value, keys)

    def overall_position(self) -> Value:
        is_best = self.keys.value == across(self.keys.value, at_least)
        # The last position is the least of the negated ones.
        sign = select(self._last_wins, -1, 1).to("int32")
        return across(select(is_best, self.positions.value * sign, 2**31 - 1), at_most) * sign


def along_rows(isa: InstructionSet, dtype: str, result: str) -> Routine:
    lanes = isa.lanes(dtype)

    def search_rows(arguments: ExtremeArguments, task: Value, _scratch: Ref) -> None:
        lines = arguments.lines
        for row in items_of_task(task, lines.items_per_task, lines.outer):
            leaders = _Leaders(arguments, lanes)
            for span in spans(lines.size, lanes):
                positions = lane_numbers(lanes) + span.start
                leaders.meet(span.load(lines.x + row * lines.size), positions, span.mask)
            position = leaders.overall_position()
            if result == "position":
                pointer_at(lines.y, "int64")[row] = position
            else:
                y = pointer_at(lines.y, dtype) + row * lines.size
                for span in spans(lines.size, lanes):
                    span.store(y, filled(0, dtype, lanes))
                y[position] = 1

    return emitted_step(ExtremeArguments, dtype, search_rows)


def along_columns(isa: InstructionSet, dtype: str, result: str) -> Routine:
    lanes = isa.lanes(dtype)

    def search_columns(arguments: ExtremeArguments, task: Value, _scratch: Ref) -> None:
        lines = arguments.lines
        for outer, span in columns_of_task(lines, task, lanes):
            start = outer * lines.size * lines.inner
            leaders = _Leaders(arguments, lanes)
            for position in loop(0, lines.size):
                leaders.meet(span.load(lines.x + (start + position * lines.inner)), position.to("int32"))
            if result == "position":
                span.store(pointer_at(lines.y, "int64") + outer * lines.inner, leaders.positions.value)
            else:
                y = pointer_at(lines.y, dtype) + start
                for position in loop(0, lines.size):
                    span.store(y + position * lines.inner, leaders.positions.value == position)

    return emitted_step(ExtremeArguments, dtype, search_columns)
