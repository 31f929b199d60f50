"""Attention for a few queries, in one pass over the keys and values.

The softmax is kept up to date from chunk to chunk: when a greater score turns up, what has been summed so
far is scaled down to match. A row is one query of one of the heads that share the keys.
"""

import operator
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from kernelbay.native import CACHE_LINE
from kernelbay_numba.routines.heads import row_of
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    across,
    at_least,
    at_most,
    ceil_div,
    clamp,
    emitted_step,
    filled,
    first_lanes,
    fma,
    is_given,
    is_nan,
    items_of_task,
    lane_numbers,
    loop,
    pointer_at,
    prefetch,
    round_down,
    round_up,
    select,
    spans,
    tanh,
    when,
)
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.lanes import across_each
from kernelbay_numba.simd.math import LOG2_E, exp2_nonpositive
from kernelbay_numba.steps.few_queries import CHUNK, FewQueriesArguments
from kernelbay_numba.toolkit import InstructionSet

# So many vectors of a row's weighted values are summed side by side.
_VALUE_VECTORS = 4


class _Partial(NamedTuple):
    """Where one row's softmax over one part of the keys is kept."""

    peak: Ref
    totals: Ref
    values: Ref

    @classmethod
    def of(cls, arguments: FewQueriesArguments, item: Value, row: Value, lanes: int) -> "_Partial":
        rows = arguments.problem.group * arguments.problem.queries
        start = arguments.partials + (item * rows + row) * arguments.partial_size
        return cls(peak=start, totals=start + lanes, values=start + 2 * lanes)


def attend(isa: InstructionSet) -> Routine:
    """The status is a length that is out of range, which 0 never is."""

    def attend_parts(arguments: FewQueriesArguments, task: Value, scratch: Ref) -> Value:
        problem = arguments.problem
        status = Variable(0)
        items = problem.batch * problem.key_heads * arguments.parts
        for item in items_of_task(task, arguments.items_per_task, items):
            _Part(isa.lanes("float32"), arguments, item, pointer_at(scratch, "float32"), status).run()
        return status.value

    return emitted_step(FewQueriesArguments, "float32", attend_parts, product_step)


class _Part:
    """Emits the code for one part of one head's keys. `scores` has room for a chunk for each row."""

    def __init__(
        self, lanes: int, arguments: FewQueriesArguments, item: Value, scores: Ref, status: Variable[Value]
    ) -> None:
        problem = self.problem = arguments.problem
        self.lanes = lanes
        self.arguments = arguments
        self.item = item
        self.scores = scores
        self.rows = problem.group * problem.queries
        self.batch = item // arguments.parts // problem.key_heads
        self.key_head = item // arguments.parts % problem.key_heads
        self.k = row_of(problem.k, self.batch, self.key_head)
        self.v = row_of(problem.v, self.batch, self.key_head)

        past = Variable(problem.past)
        keys = Variable(problem.visible)
        with when(is_given(problem.lengths)):
            length = problem.lengths[self.batch]
            status.value = select((length < 0) | (length > problem.keys), length, status.value)
            past.value = clamp(length, 0, problem.keys) - problem.queries
            keys.value = clamp(length, 0, problem.visible)
        self.past = past.value
        first_seen = clamp(self.past - problem.left, 0, keys.value)
        self.end_of_seen = clamp(self.past + problem.queries + problem.right, first_seen, keys.value)
        part_size = round_up(ceil_div(self.end_of_seen - first_seen, arguments.parts), lanes)
        self.first = at_most(first_seen + item % arguments.parts * part_size, self.end_of_seen)
        self.end = at_most(self.first + part_size, self.end_of_seen)

    def run(self) -> None:
        """A chunk's values are fetched while its keys are scored, and the next keys after that."""
        problem, lanes = self.problem, self.lanes
        self._prefetch(self.k, problem.k.row_stride, problem.key_size, self.first, CHUNK)
        for row in loop(0, self.rows):
            partial = self._partial(row)
            partial.peak.store(filled(-inf, "float32", lanes))
            for offset in loop(0, self.arguments.partial_size - lanes, lanes):
                (partial.totals + offset).store(filled(0, "float32", lanes))
        for chunk in loop(self.first, self.end, CHUNK):
            count = at_most(self.end - chunk, CHUNK)
            for offset in loop(0, count, lanes):
                self._prefetch(self.v, problem.v.row_stride, problem.value_size, chunk + offset, lanes)
                self._score(chunk, offset)
            for row in loop(0, self.rows):
                self._exponentiate(row, count)
            for offset in loop(0, count, lanes):
                self._prefetch(self.k, problem.k.row_stride, problem.key_size, chunk + count + offset, lanes)
                self._weigh_values(chunk, offset, at_most(count - offset, lanes))

    def _partial(self, row: Value) -> _Partial:
        return _Partial.of(self.arguments, self.item, row, self.lanes)

    def _prefetch(self, start: Ref, stride: Value, size: Value, first: Value, count: int) -> None:
        """Fetch rows of keys or values. They may be the next part's, which this thread tends to take too."""
        for key in loop(first, at_most(first + count, self.end_of_seen)):
            for element in loop(0, size, CACHE_LINE // start.itemsize):
                prefetch(start + (key * stride + element), level=1)

    def _score(self, chunk: Value, offset: Value) -> None:
        """Score a vector's worth of keys for every row. Past the end, the last key is read again."""
        problem, lanes = self.problem, self.lanes
        first_key = chunk + offset
        keys = [
            self.k + at_most(first_key + lane, self.end - 1) * problem.k.row_stride for lane in range(lanes)
        ]
        for member in loop(0, problem.group):
            head = self.key_head * problem.group + member
            for query in loop(0, problem.queries):
                q = row_of(problem.q, self.batch, head, query)
                sums = [Variable(filled(0, "float32", lanes)) for _ in keys]
                for span in spans(problem.key_size, lanes):
                    factors = span.load(q)
                    for total, key in zip(sums, keys):
                        total.value = fma(factors, span.load(key), total.value)
                scores = across_each([total.value for total in sums], operator.add) * problem.scale
                row = member * problem.queries + query
                (self.scores + (row * CHUNK + offset)).store(self._masked(scores, head, query, first_key))

    def _masked(self, raw: Value, head: Value, query: Value, first_key: Value) -> Value:
        problem, lanes = self.problem, self.lanes
        span = Span(first_key, lanes, first_lanes(at_most(self.end - first_key, lanes), lanes))
        scores = Variable(raw)
        with when(problem.cap != 0):
            scores.value = tanh(scores.value / problem.cap) * problem.cap
        with when(is_given(problem.mask.start)):
            mask = span.load(row_of(problem.mask, self.batch, head, query))
            scores.value = select(
                problem.mask_hides != 0, select(mask == 0, -inf, scores.value), scores.value + mask
            )
        with when(is_given(problem.hidden.start)):
            hidden = span.load(row_of(problem.hidden, self.batch, head, query))
            scores.value = select(hidden == 0, scores.value, problem.fill)
        position = self.past + query - first_key
        first = clamp(position - problem.left, 0, lanes)
        end = clamp(at_most(position + problem.right + 1, self.end - first_key), 0, lanes)
        return select((lane_numbers(lanes) >= first) & (lane_numbers(lanes) < end), scores.value, -inf)

    def _exponentiate(self, row: Value, count: Value) -> None:
        """Turn a row's scores into weights, and scale its earlier sums to the same peak."""
        lanes = self.lanes
        partial = self._partial(row)
        scores = self.scores + row * CHUNK
        earlier_peak = partial.peak.load(lanes)
        peaks = Variable(earlier_peak)
        for offset in loop(0, count, lanes):
            peaks.value = at_least(peaks.value, (scores + offset).load(lanes))
        peak = across(peaks.value, at_least).splat(lanes)
        partial.peak.store(peak)

        shrinkage = _weight(earlier_peak, peak)
        totals = Variable(partial.totals.load(lanes) * shrinkage)
        for offset in loop(0, count, lanes):
            weights = _weight((scores + offset).load(lanes), peak)
            totals.value += weights
            (scores + offset).store(_unless_nan(weights))
        partial.totals.store(totals.value)
        for offset in loop(0, self.problem.value_size, lanes):
            place = partial.values + offset
            place.store(place.load(lanes) * _unless_nan(shrinkage))

    def _weigh_values(self, chunk: Value, offset: Value, count: Value) -> None:
        problem, lanes = self.problem, self.lanes
        v = self.v + (chunk + offset) * problem.v.row_stride

        def add_columns(row: Value, columns: Sequence[Span]) -> None:
            values = self._partial(row).values
            weights = self.scores + (row * CHUNK + offset)
            sums = [Variable(filled(0, "float32", lanes)) for _ in columns]
            for key in loop(0, count):
                for total, span in zip(sums, columns):
                    total.value = fma(weights[key], span.load(v + key * problem.v.row_stride), total.value)
            for total, span in zip(sums, columns):
                place = values + span.start
                place.store(place.load(lanes) + total.value)

        width = _VALUE_VECTORS * lanes
        whole = round_down(problem.value_size, width)
        for row in loop(0, self.rows):
            for start in loop(0, whole, width):
                add_columns(row, [Span(start + column, lanes) for column in range(0, width, lanes)])
            for span in spans(problem.value_size, lanes, start=whole):
                add_columns(row, [span])


def merge(isa: InstructionSet) -> Routine:
    lanes = isa.lanes("float32")

    def merge_row(arguments: FewQueriesArguments, head: Value, row: Value, y: Ref) -> None:
        problem = arguments.problem
        first_item = head * arguments.parts
        end_item = first_item + arguments.parts
        peak = Variable(filled(-inf, "float32", lanes))
        for item in loop(first_item, end_item):
            peak.value = at_least(peak.value, _Partial.of(arguments, item, row, lanes).peak.load(lanes))
        totals = Variable(filled(0, "float32", lanes))
        for item in loop(first_item, end_item):
            partial = _Partial.of(arguments, item, row, lanes)
            weight = _weight(partial.peak.load(lanes), peak.value)
            totals.value = fma(weight, partial.totals.load(lanes), totals.value)
            partial.peak.store(_unless_nan(weight))  # The part's weight takes the place of its peak.

        total = across(totals.value, operator.add)
        is_hidden = (total == 0) & ((problem.zeroes_hidden | problem.zeroes_nan) != 0)
        share = select(is_hidden | (is_nan(total) & (problem.zeroes_nan != 0)), 0, 1 / total)
        for span in spans(problem.value_size, lanes):
            result = Variable(filled(0, "float32", lanes))
            for item in loop(first_item, end_item):
                partial = _Partial.of(arguments, item, row, lanes)
                result.value = fma(partial.peak.load(lanes), span.load(partial.values), result.value)
            span.store(y, result.value * share)

    def merge_heads(arguments: FewQueriesArguments, task: Value, _scratch: Ref) -> None:
        problem = arguments.problem
        for head in items_of_task(task, arguments.items_per_task, problem.batch * problem.key_heads):
            batch = head // problem.key_heads
            for member in loop(0, problem.group):
                for query in loop(0, problem.queries):
                    y = row_of(problem.y, batch, head % problem.key_heads * problem.group + member, query)
                    merge_row(arguments, head, member * problem.queries + query, y)

    return emitted_step(FewQueriesArguments, "float32", merge_heads, product_step)


def _weight(scores: Value, peak: Value) -> Value:
    """e^(score - peak). It is 0 for a hidden key even if the peak is -inf, since a later key may be seen."""
    return exp2_nonpositive((scores - select(peak == -inf, 0, peak)) * LOG2_E)


def _unless_nan(weights: Value) -> Value:
    """A NaN stays in the denominator alone. A row that gives 0 for it then still shows a value's NaN."""
    return select(is_nan(weights), 0, weights)
