"""Attention. A task is some queries of one head, and only a block of their scores exists at a time.

The scratch holds that block, then the packed keys and values, and then a total for each row.
"""

from functools import partial
from math import inf, nan

from kernelbay_numba.kernels.attention import AttentionArguments, AttentionVariant
from kernelbay_numba.routines.heads import row_of
from kernelbay_numba.routines.masked_keys import LARGEST_SCORE, LargestMagnitude, keys_needed
from kernelbay_numba.routines.microkernel import MicrokernelArguments
from kernelbay_numba.routines.softmax import exponentiate_row
from kernelbay_numba.simd import (
    Numeric,
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_least,
    at_most,
    call_with,
    ceil_div,
    clamp,
    constant,
    emitted_step,
    filled,
    fold,
    is_given,
    is_nan,
    loop,
    maximum,
    pointer_at,
    round_up,
    select,
    spans,
    tanh,
    when,
)
from kernelbay_numba.simd.bridge import call
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.values import as_kind
from kernelbay_numba.toolkit import InstructionSet

_NOT_WORKED_OUT = -1.0


def attend(isa: InstructionSet, dtype: str, width: int, variant: AttentionVariant) -> Routine:
    """The status is a length that is out of range, which 0 never is."""

    def attend_queries(arguments: AttentionArguments, task: Value, scratch: Ref) -> Value:
        return AttentionTask(isa.lanes(dtype), dtype, width, variant, arguments, task, scratch).run()

    return emitted_step(AttentionArguments, dtype, attend_queries, product_step)


class AttentionTask:
    """Emits the code of one task."""

    def __init__(
        self,
        lanes: int,
        dtype: str,
        width: int,
        variant: AttentionVariant,
        arguments: AttentionArguments,
        task: Value,
        scratch: Ref,
    ) -> None:
        self.lanes = lanes
        self.dtype = dtype
        self.width = width
        self.variant = variant
        self.arguments = arguments

        tasks_per_head = ceil_div(arguments.queries, arguments.queries_per_task)
        self.batch = task // tasks_per_head // arguments.heads
        self.head = task // tasks_per_head % arguments.heads
        self.first_query = task % tasks_per_head * arguments.queries_per_task
        self.end_query = at_most(self.first_query + arguments.queries_per_task, arguments.queries)
        self.k = row_of(arguments.k, self.batch, self.head // arguments.group)
        self.v = row_of(arguments.v, self.batch, self.head // arguments.group)

        self.past = Variable(arguments.past)
        keys = Variable(arguments.visible)
        self.status = Variable(0)
        with when(is_given(arguments.lengths)):
            length = arguments.lengths[self.batch]
            self.status.value = select((length < 0) | (length > arguments.keys), length, 0)
            self.past.value = length - arguments.queries
            keys.value = clamp(length, 0, arguments.visible)
        self.keys = keys.value
        self.score_bound = Variable(as_kind(_NOT_WORKED_OUT, arguments.scale.kind))

        padded_keys = round_up(self.keys, width)
        # This is no power of two, so that the rows fall in different sets of the cache.
        self.score_stride = padded_keys + lanes
        self.scores = pointer_at(scratch, dtype)
        self.key_panels = self.scores + self.score_stride * arguments.queries_per_block
        self.value_panels = self.key_panels + padded_keys * arguments.key_size
        self.totals = self.value_panels + round_up(arguments.value_size, width) * self.keys

    def run(self) -> Value:
        arguments = self.arguments
        self._pack()
        for query in loop(self.first_query, self.end_query, arguments.queries_per_block):
            rows = at_most(self.end_query - query, arguments.queries_per_block)
            position = self.past.value + query
            q = row_of(arguments.q, self.batch, self.head, query)
            y = row_of(arguments.y, self.batch, self.head, query)
            # No query of this block sees a later key than its last one does.
            seen = clamp(position + rows + arguments.right, 1, self.keys)
            if self.variant.mask or self.variant.fills:
                seen = self._without_masked_keys(query, rows, position, seen)
            self._score(q, rows, seen)
            self._exponentiate(rows, query, position, seen)
            self._weigh_values(y, rows, seen)
            self._normalize(y, rows)
        return self.status.value

    def _pack(self) -> None:
        arguments = self.arguments
        for key in loop(0, self.keys, self.width):
            source = self.k + key * arguments.key_stride
            columns = at_most(self.keys - key, self.width)
            panel = self.key_panels + key * arguments.key_size
            call(arguments.pack_keys, source, arguments.k.row_stride, panel, arguments.key_size, columns)
        for column in loop(0, arguments.value_size, self.width):
            columns = at_most(arguments.value_size - column, self.width)
            source = self.v + column
            panel = self.value_panels + column * self.keys
            call(arguments.pack_values, source, arguments.v.row_stride, panel, self.keys, columns)

    def _without_masked_keys(self, query: Value, rows: Value, position: Value, seen: Value) -> Value:
        """`seen`, less the last keys if the mask hides them from the whole block, as a causal one does."""
        arguments = self.arguments
        zeros = filled(0, self.dtype, self.lanes)
        needed = Variable(0)
        for number in loop(query, query + rows):
            with when(needed.value < seen):
                mask = row_of(arguments.mask, self.batch, self.head, number)
                hidden = row_of(arguments.hidden, self.batch, self.head, number)
                terms = partial(self._masked, zeros, mask, hidden)
                needed.value = at_least(needed.value, keys_needed(terms, seen, self.lanes))
        with when((needed.value < seen) & (self.score_bound.value == _NOT_WORKED_OUT)):
            self.score_bound.value = self._bound_on_scores()
        # The key that outweighs the hidden ones might lie to the left of a query's window.
        sees_first_key = position + rows <= arguments.left
        return select(sees_first_key & (self.score_bound.value <= LARGEST_SCORE), needed.value, seen)

    def _bound_on_scores(self) -> Value:
        """No score of the task is larger. It is NaN if a value is not finite: 0 would not hide that."""
        arguments = self.arguments
        queries = LargestMagnitude(self.lanes)
        queries.include(
            row_of(arguments.q, self.batch, self.head, self.first_query),
            rows=self.end_query - self.first_query,
            columns=arguments.key_size,
            stride=arguments.q.row_stride,
        )
        keys = LargestMagnitude(self.lanes)
        for key in loop(0, self.keys, self.width):
            panel = self.key_panels + key * arguments.key_size
            columns = at_most(self.keys - key, self.width)
            keys.include(panel, rows=arguments.key_size, columns=columns, stride=self.width)
        values = LargestMagnitude(self.lanes)
        values.include(self.v, rows=self.keys, columns=arguments.value_size, stride=arguments.v.row_stride)
        bound = queries.value * keys.value * arguments.key_size * abs(arguments.scale)
        return select(values.value < inf, bound, nan)

    def _multiply(self, product: MicrokernelArguments, panel_depth: Value) -> None:
        """Run a product whose `b` is several panels, each `panel_depth` deep, that have all its columns."""
        for column in loop(0, product.columns, self.width):
            panel = product.b + column * panel_depth
            columns = at_most(product.columns - column, self.width)
            part = product._replace(b=panel, c=product.c + column, columns=columns, ahead=panel.address)
            call_with(self.arguments.multiply, part)

    def _score(self, q: Ref, rows: Value, seen: Value) -> None:
        """scores = Q · Kᵀ. The micro-kernel applies the scale too."""
        arguments = self.arguments
        product = MicrokernelArguments(
            a=q,
            a_stride=arguments.q.row_stride,
            b=self.key_panels,
            b_stride=self.width,
            c=self.scores,
            c_stride=self.score_stride,
            rows=rows,
            columns=round_up(seen, self.lanes),  # The panels are padded, and whole vectors are quicker.
            depth=arguments.key_size,
            alpha=arguments.scale,
        )
        self._multiply(product, panel_depth=arguments.key_size)

    def _weigh_values(self, y: Ref, rows: Value, seen: Value) -> None:
        """y = scores · V."""
        arguments = self.arguments
        product = MicrokernelArguments(
            a=self.scores,
            a_stride=self.score_stride,
            b=self.value_panels,
            b_stride=self.width,
            c=y,
            c_stride=arguments.y.row_stride,
            rows=rows,
            columns=arguments.value_size,
            depth=seen,
        )
        self._multiply(product, panel_depth=self.keys)

    def _normalize(self, y: Ref, rows: Value) -> None:
        """Divide by the softmax's totals, which is less work on the results than on the scores."""
        for row in loop(0, rows):
            share = 1 / self.totals[row]
            for span in spans(self.arguments.value_size, self.lanes):
                result = y + row * self.arguments.y.row_stride
                span.store(result, span.load(result) * share)

    def _exponentiate(self, rows: Value, query: Value, position: Value, seen: Value) -> None:
        """Turn the scores into the softmax's numerators, and leave its denominators in `totals`."""
        arguments = self.arguments
        masks = row_of(arguments.mask, self.batch, self.head, query)
        flags = row_of(arguments.hidden, self.batch, self.head, query)
        # The peaks come first, for all rows, so that no row's exponentials wait for its own maximum.
        for row in loop(0, rows):
            scores = self.scores + row * self.score_stride
            first, end = constant(0), seen
            if self.variant.is_ranged:
                end = clamp(position + row + arguments.right + 1, 0, seen)
                first = clamp(position + row - arguments.left, 0, end)
                self._fill(scores, 0, first, -inf)
                self._fill(scores, end, seen, -inf)
            mask = masks + row * arguments.mask.row_stride
            hidden = flags + row * arguments.hidden.row_stride
            self.totals[row] = self._finish_scores(scores, mask, hidden, first, end)
        for row in loop(0, rows):
            scores = self.scores + row * self.score_stride
            peak = self.totals[row]
            total = exponentiate_row(scores, scores, seen, peak, self.lanes)
            self.totals[row] = total
            if self.variant.is_ranged or self.variant.zeroes_nan:
                gives_zeros = peak == -inf if self.variant.is_ranged else is_nan(total)
                with when(gives_zeros):
                    self._fill(scores, 0, seen, 0)
                    self.totals[row] = 1

    def _finish_scores(self, scores: Ref, mask: Ref, hidden: Ref, first: Value, end: Value) -> Value:
        """Cap and mask one row's scores from `first` to `end`, and give the largest."""
        variant = self.variant
        arguments = self.arguments

        def finished(span: Span) -> Value:
            score = span.load(scores + first)
            if variant.is_capped:
                score = tanh(score / arguments.cap) * arguments.cap
            score = self._masked(score, mask + first, hidden + first, span)
            if variant.is_capped or variant.mask or variant.fills:
                span.store(scores + first, score)
            return score

        # `at_least` is quicker, but may skip a NaN, which matters only where -inf means a hidden row.
        greater = maximum if variant.is_ranged else at_least
        return fold(end - first, filled(-inf, self.dtype, self.lanes), finished, greater)

    def _masked(self, score: Value, mask: Ref, hidden: Ref, span: Span) -> Value:
        if self.variant.mask == "added":
            score += span.load(mask)
        elif self.variant.mask == "hiding":
            score = select(span.load(mask) == 0, -inf, score)
        if self.variant.fills:
            score = select(span.load(hidden) == 0, score, self.arguments.fill)
        return score

    def _fill(self, row: Ref, start: Numeric, end: Value, value: float) -> None:
        for span in spans(end, self.lanes, start):
            span.store(row, filled(value, self.dtype, self.lanes))
