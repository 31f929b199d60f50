"""Attention. A task is some queries of one head, and only a block of their scores exists at a time."""

from math import inf
from typing import Any

from kernelbay_numba.arguments import Attention, Panel
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.gemv import dot_rows, weigh_rows
from kernelbay_numba.routines.softmax import exponentiate_row
from kernelbay_numba.simd import math
from kernelbay_numba.simd.bridge import call, call_with, emitted_step
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.flow import Span, Variable, fold, loop, spans, when
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.simd.values import Value, at_least, at_most, ceil_div, constant, maximum, select
from kernelbay_numba.variants import Attending


def row_of(heads: Any, batch: Value, head: Any, row: Any = 0) -> Any:
    return heads.start + (batch * heads.batch + head * heads.head + row * heads.row)


def attend(isa: InstructionSet, dtype: str, width: int, variant: Attending) -> Any:
    lanes = isa.lanes(dtype)
    vector = Vector(scalar(dtype), lanes)

    def fill(row: Ref, start: Any, end: Value, value: float) -> None:
        for span in spans(end, lanes, start):
            span.store(row, constant(value, vector))

    def peak_of(p: Any, scores: Ref, mask: Ref, first: Any, last: Value) -> Value:
        """Finish the scores from `first` to `last`, and give the largest."""

        def finished(span: Span) -> Value:
            score = span.load(scores + first)
            if variant.is_single:
                score *= p.scale
            if variant.is_capped:
                score = math.tanh(score / p.cap) * p.cap
            if variant.mask == "added":
                score += span.load(mask + first)
            elif variant.mask == "hiding":
                score = select(span.load(mask + first) == 0, -inf, score)
            if variant.is_single or variant.is_capped or variant.mask:
                span.store(scores + first, score)
            return score

        # Only where a peak of -inf means a hidden row must a NaN not be skipped.
        return fold(
            last - first, constant(-inf, vector), finished, maximum if variant.is_ranged else at_least
        )

    def weigh(
        p: Any, scores: Ref, stride: Value, totals: Ref, rows: Any, mask: Ref, position: Value, seen: Value
    ) -> None:
        """Turn scores into weights, which are left to be divided by `totals`."""
        # The peaks come first, for all rows, so that no row's exponentials wait for its own maximum.
        for row in loop(0, rows):
            first, last, weights = constant(0), seen, scores + row * stride
            if variant.is_ranged:
                last = at_most(at_least(position + row + p.right + 1, 0), seen)
                first = at_most(at_least(position + row - p.left, 0), last)
                fill(weights, 0, first, -inf)
                fill(weights, last, seen, -inf)
            totals[row] = peak_of(p, weights, mask + row * p.mask.row, first, last)
        for row in loop(0, rows):
            weights, peak = scores + row * stride, totals[row]
            totals[row] = total = exponentiate_row(weights, weights, seen, peak, lanes)
            if variant.is_ranged or variant.zeroes_nan:
                with when(peak == -inf if variant.is_ranged else total != total):
                    fill(weights, 0, seen, 0)
                    totals[row] = 1

    def multiply(p: Any, panels: Ref, panel_depth: Value, columns: Value, like: Any) -> None:
        for column in loop(0, columns, width):
            panel, count = panels + column * panel_depth, at_most(columns - column, width)
            call_with(
                p.multiply, like._replace(b=panel, c=like.c + column, columns=count, ahead=panel.address)
            )

    def attend_queries(p: Any, task: Value, scratch: Ref) -> Any:
        parts = ceil_div(p.queries, p.queries_per_task)
        batch, head, first = (
            task // parts // p.heads,
            task // parts % p.heads,
            task % parts * p.queries_per_task,
        )
        k, v = row_of(p.k, batch, head // p.group), row_of(p.v, batch, head // p.group)
        past, length, status = Variable(p.past), Variable(p.visible), Variable(0)
        with when(p.lengths.address != 0):
            given = p.lengths[batch]
            status.value = select((given < 0) | (given > p.keys), given, 0)
            past.value, length.value = given - p.queries, at_most(at_least(given, 0), p.visible)
        keys, padded_keys = length.value, ceil_div(length.value, width) * width
        stride = padded_keys + lanes  # not a power of two, so that the rows fall in different cache sets
        scores = pointer_at(scratch, dtype)
        key_panels = scores + stride * p.queries_per_block
        value_panels = key_panels + padded_keys * p.depth
        totals = key_panels if variant.is_single else value_panels + ceil_div(p.width, width) * width * keys
        if not variant.is_single:
            for key in loop(0, keys, width):
                source, count = k + key * p.key_column_stride, at_most(keys - key, width)
                call(p.pack_keys, source, p.k.row, key_panels + key * p.depth, p.depth, count)
            for column in loop(0, p.width, width):
                count = at_most(p.width - column, width)
                call(p.pack_values, v + column, p.v.row, value_panels + column * keys, keys, count)

        last = at_most(first + p.queries_per_task, p.queries)
        for query in loop(first, last, p.queries_per_block):
            rows, position = at_most(last - query, p.queries_per_block), past.value + query
            q, y, mask = (row_of(heads, batch, head, query) for heads in (p.q, p.y, p.mask))
            seen = at_most(at_least(position + rows + p.right, 1), keys)
            if variant.is_single:
                dot_rows(lanes, q, k, scores, 0, seen, p.depth, p.k.row)
            else:
                multiply(
                    p,
                    key_panels,
                    p.depth,
                    seen,
                    Panel(q, p.q.row, 0, width, scores, stride, rows, 0, p.depth, p.scale),
                )
            weigh(p, scores, stride, totals, rows, mask, position, seen)
            if variant.is_single:
                weigh_rows(lanes, scores, v, y, 0, p.width, seen, p.v.row)
            else:
                multiply(
                    p, value_panels, keys, p.width, Panel(scores, stride, 0, width, y, p.y.row, rows, 0, seen)
                )
            for row in loop(0, rows):
                share = 1 / totals[row]
                for span in spans(p.width, lanes):
                    span.store(y + row * p.y.row, span.load(y + row * p.y.row) * share)
        return status.value

    return emitted_step(Attention, dtype, attend_queries, product_step)
