"""Picking out and sorting the best numbers of a line.

Numbers are compared by their keys: signed integers that are greater for a number that comes earlier in an
`Order`. That gives NaN a place, and lets one piece of code serve both directions. Candidates are kept in the
order of their positions until a stable sort, so of two equal numbers the earlier one always wins.
"""

from typing import NamedTuple

from kernelbay_numba.simd import (
    Ref,
    Value,
    Variable,
    any_lane,
    at_least,
    at_most,
    constant,
    count_lanes,
    filled,
    is_nan,
    lane_numbers,
    loop,
    pointer_at,
    repeated,
    select,
    set_lanes,
    spans,
    stack,
    when,
)
from kernelbay_numba.steps.ranking import CANDIDATES_PER_PLACE, LEAST_CANDIDATES, Order

# Up to this length, comparing every pair in vectors is faster than merging.
_RUN = 64


def key_of(x: Value, order: Order) -> Value:
    """The key of a number, or of each in a vector. It is as wide as the number, and at least 32 bits."""
    bits = max(x.element.bitwidth, 32)
    dtype = f"int{bits}"
    flip: Value = -order.least_first.to(dtype)
    if not x.is_float:
        return x.to(dtype) ^ flip
    greatest = 2 ** (bits - 1) - 1
    # A float is a sign and a magnitude, so both zeros get the key 0.
    magnitude = x.bits_as(dtype) & greatest
    key = select(x.bits_as(dtype) < 0, -magnitude, magnitude) ^ flip
    key_of_nan = select(order.nan_first != 0, constant(greatest, flip.kind), ~greatest)
    return select(is_nan(x), key_of_nan, key)


class Candidates(NamedTuple):
    """Keys, and the position in the line that each came from."""

    keys: Ref
    positions: Ref

    def put(self, place: Value, key: Value, position: Value) -> None:
        self.keys[place] = key
        self.positions[place] = position


def _candidates_at(scratch: Ref, room: Value, key_bytes: int) -> Candidates:
    keys = pointer_at(scratch, f"int{8 * key_bytes}")
    return Candidates(keys, pointer_at(keys + room, "int32"))


def _count_above(keys: Ref, count: Value, bound: Value, lanes: int) -> Value:
    total = Variable(0)
    for span in spans(count, lanes):
        total.value += count_lanes(span.load(keys, fill=bound) > bound)
    return total.value


def _keep_best(candidates: Candidates, count: Value, k: Value, lanes: int) -> Value:
    """Move the best `k` candidates to the front, in their order. Gives a key that all of those reach."""
    keys = candidates.keys
    bits = 8 * keys.itemsize
    # The bound is the greatest that `k` keys reach. It is found bit by bit, or until no more than `k` do.
    bound = Variable(constant(-(2 ** (bits - 1)), keys.kind.element))
    bit = Variable(bits - 1)
    with repeated() as goes_on:
        trial = bound.value + (constant(1, keys.kind.element) << bit.value)
        reaching = _count_above(keys, count, trial - 1, lanes)
        bound.value = select(reaching >= k, trial, bound.value)
        bit.value -= 1
        goes_on.value = (bit.value >= 0) & (reaching != k)

    places_for_ties = Variable(k - _count_above(keys, count, bound.value, lanes))
    kept = Variable(0)
    for number in loop(0, count):
        key = keys[number]
        candidates.put(kept.value, key, candidates.positions[number])
        is_kept_tie = (key == bound.value) & (places_for_ties.value > 0)
        places_for_ties.value -= is_kept_tie.to("int64")
        kept.value += ((key > bound.value) | is_kept_tie).to("int64")
    return bound.value


def _sort_runs(source: Candidates, destination: Candidates, count: Value, lanes: int) -> None:
    """Sort each run of `_RUN` candidates. A candidate's place is the number of those that beat it."""
    places = stack("int32", lanes)
    for run in loop(0, count, _RUN):
        end = at_most(run + _RUN, count)
        for first in loop(run, end, lanes):
            # The room for candidates ends in spare ones, so a whole vector can be read.
            keys = (source.keys + first).load(lanes)
            numbers = lane_numbers(lanes) + first
            beaten_by = Variable(filled(0, "int32", lanes))
            for rival in loop(run, end):
                key = source.keys[rival]
                beaten_by.value += ((keys < key) | ((keys == key) & (numbers > rival))).to("int32")
            places.store(beaten_by.value)
            for number in loop(first, at_most(first + lanes, end)):
                destination.put(run + places[number - first], source.keys[number], source.positions[number])


def _merge_runs(source: Candidates, destination: Candidates, count: Value, run: Value) -> None:
    """Merge each two neighbouring runs, with no branch that depends on a key."""
    for start in loop(0, count, 2 * run):
        middle = at_most(start + run, count)
        end = at_most(middle + run, count)
        left = Variable(start)
        right = Variable(middle)
        for place in loop(start, end):
            is_right_better = source.keys[right.value] > source.keys[left.value]
            takes_right = (left.value == middle) | ((right.value < end) & is_right_better)
            taken = select(takes_right, right.value, left.value)
            destination.put(place, source.keys[taken], source.positions[taken])
            right.value += takes_right.to("int64")
            left.value += (~takes_right).to("int64")


def _sorted_positions(candidates: Candidates, spare: Candidates, count: Value, lanes: int) -> Ref:
    _sort_runs(candidates, spare, count, lanes)
    is_in_spare = Variable(constant(1))
    run = Variable(_RUN)

    def either(condition: Value) -> Candidates:
        keys = select(condition, spare.keys, candidates.keys)
        positions = select(condition, spare.positions, candidates.positions)
        return Candidates(Ref(keys.ir, keys.kind), Ref(positions.ir, positions.kind))

    with when(count > _RUN), repeated() as goes_on:
        _merge_runs(either(is_in_spare.value == 1), either(is_in_spare.value == 0), count, run.value)
        is_in_spare.value ^= 1
        run.value *= 2
        goes_on.value = run.value < count
    return either(is_in_spare.value == 1).positions


def best_positions(
    line: Ref, size: Value, k: Value, order: Order, *, scratch: Ref, room: Value, lanes: int
) -> Ref:
    """The positions of the best `k` numbers of a line, best first, for `k` from 1 to `size`.

    They lie in `scratch`, which has `candidate_bytes(room)`. Once there are `k` candidates, only a number
    that beats the worst becomes one, so most of a long line is passed over a vector at a time.
    """
    candidates = _candidates_at(scratch, room, line.itemsize)
    spare = _candidates_at(candidates.positions + room, room, line.itemsize)
    capacity = at_most(at_least(k * CANDIDATES_PER_PLACE, LEAST_CANDIDATES), size)
    for span in spans(capacity, lanes):
        span.store(candidates.keys, key_of(span.load(line), order))
        span.store(candidates.positions, lane_numbers(lanes) + span.start)
    count = Variable(capacity)
    seen = Variable(capacity)

    with when(size > at_least(k, _RUN)), repeated() as has_more:
        bound = _keep_best(candidates, count.value, k, lanes)
        count.value = k
        with when(seen.value < size), repeated() as has_room:
            # The last vector overlaps the one before it, whose lanes are then left out.
            start = at_most(seen.value, size - lanes)
            is_better = key_of((line + start).load(lanes), order) > bound
            with when(any_lane(is_better)):
                for lane in set_lanes(is_better & (lane_numbers(lanes) >= seen.value - start)):
                    candidates.put(count.value, key_of(line[start + lane], order), start + lane)
                    count.value += 1
            seen.value += lanes
            has_room.value = (seen.value < size) & (count.value < capacity)
        has_more.value = (seen.value < size) | (count.value > at_least(k, _RUN))
    return _sorted_positions(candidates, spare, count.value, lanes)
