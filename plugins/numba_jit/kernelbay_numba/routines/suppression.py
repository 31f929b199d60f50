"""NonMaxSuppression. Overlaps are rounded at each operation as the reference's are."""

from math import inf
from typing import NamedTuple

from kernelbay_numba.kernels.suppression import KEPT_FIELDS, ListingArguments, SuppressionArguments
from kernelbay_numba.routines.ranking import best_positions
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    any_lane,
    at_least,
    at_most,
    constant,
    count_lanes,
    emitted_step,
    first_lanes,
    items_of_task,
    loop,
    maximum,
    minimum,
    pointer_at,
    repeated,
    select,
    spans,
    when,
)
from kernelbay_numba.steps.ranking import Order
from kernelbay_numba.toolkit import InstructionSet

# So many times the limit are sorted at first, and so many times more whenever those have run out.
_FIRST_SHARE = 2
_GROWTH = 4


class _Box(NamedTuple):
    """One box, or one in each lane. NaN in an edge makes the area NaN, and such a box overlaps nothing."""

    top: Value
    left: Value
    bottom: Value
    right: Value
    area: Value


def _read_box(numbers: Ref, has_centres: Value) -> _Box:
    def edges(axis: int) -> tuple[Value, Value]:
        first, second = numbers[axis], numbers[2 + axis]
        start = select(has_centres, first - second / 2, first)
        end = select(has_centres, first + second / 2, second)
        return minimum(start, end), maximum(start, end)

    top, bottom = edges(0)
    left, right = edges(1)
    return _Box(top=top, left=left, bottom=bottom, right=right, area=(bottom - top) * (right - left))


def _overlap(a: _Box, b: _Box) -> Value:
    """The intersection over the union."""
    height = at_least(at_most(a.bottom, b.bottom) - at_least(a.top, b.top), 0)
    width = at_least(at_most(a.right, b.right) - at_least(a.left, b.left), 0)
    intersection = height * width
    return intersection / (a.area + b.area - intersection)


def choose(isa: InstructionSet, dtype: str) -> Routine:
    lanes = isa.lanes(dtype)

    def count_passing(arguments: SuppressionArguments, scores: Ref) -> Value:
        passing: Variable[Value] = Variable(arguments.size)
        with when(arguments.has_score_threshold != 0):
            passing.value = 0
            for span in spans(arguments.size, lanes):
                passing.value += count_lanes(span.load(scores, fill=-inf) > arguments.thresholds[1])
        return passing.value

    def is_suppressed(box: _Box, fields: list[Ref], count: Value, threshold: Value) -> Value:
        """Lanes past the last kept box are empty boxes, whose overlap exceeds no threshold."""
        start = Variable(0)
        suppressed = Variable(constant(0) != 0)
        with repeated() as goes_on:
            is_kept = first_lanes(count - start.value, lanes)
            kept = _Box(*(select(is_kept, (field + start.value).load(lanes), 0) for field in fields))
            suppressed.value = any_lane(_overlap(kept, box) > threshold)
            start.value += lanes
            goes_on.value = ~suppressed.value & (start.value < count)
        return suppressed.value

    def choose_in_line(arguments: SuppressionArguments, line: Value, scratch: Ref) -> None:
        size, room, limit = arguments.size, arguments.room, arguments.limit[0]
        scores = arguments.scores + line * size
        boxes = arguments.boxes + line // arguments.classes * size * 4
        result = arguments.kept + line * (1 + limit)
        fields = [pointer_at(scratch, dtype) + field * room for field in range(KEPT_FIELDS)]
        ranking_scratch = fields[-1] + room
        order = Order(least_first=constant(0), nan_first=constant(0))

        passing = count_passing(arguments, scores)
        count = Variable(0)
        seen = Variable(0)
        with when(passing > 0), repeated() as needs_more:
            ranked = at_most(at_least(limit * _FIRST_SHARE, seen.value * _GROWTH), passing)
            best = best_positions(
                scores, size, ranked, order, scratch=ranking_scratch, room=room, lanes=lanes
            )
            with repeated() as goes_on:
                number = best[seen.value].to("int64")
                box = _read_box(boxes + 4 * number, arguments.has_centres != 0)
                with when(~is_suppressed(box, fields, count.value, arguments.thresholds[0])):
                    for field, value in zip(fields, box):
                        field[count.value] = value
                    result[1 + count.value] = number
                    count.value += 1
                seen.value += 1
                goes_on.value = (count.value < limit) & (seen.value < ranked)
            needs_more.value = (count.value < limit) & (seen.value < passing)
        result[0] = count.value

    def choose_in_lines(arguments: SuppressionArguments, task: Value, scratch: Ref) -> None:
        for line in items_of_task(task, arguments.lines_per_task, arguments.lines):
            choose_in_line(arguments, line, scratch)

    return emitted_step(SuppressionArguments, dtype, choose_in_lines)


def list_rows(_isa: InstructionSet) -> Routine:
    """Write a row of [image, class, box] for each box that was kept."""

    def write_rows(arguments: ListingArguments, _task: Value, _scratch: Ref) -> None:
        row = Variable(arguments.y)
        for line in loop(0, arguments.lines):
            kept = arguments.kept + line * (1 + arguments.limit[0])
            image = line // arguments.classes
            label = line % arguments.classes
            for place in loop(0, kept[0]):
                row.value[0] = image
                row.value[1] = label
                row.value[2] = kept[1 + place]
                row.value += 3

    return emitted_step(ListingArguments, "int64", write_rows)
