"""Attention. A task is some queries of one head, and only a block of their scores exists at a time."""

from typing import Any

from kernelbay_numba.arguments import Attention, Panel
from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.routines.softmax import INFINITY, exponentiate_row, row_peak
from kernelbay_numba.simd.bridge import call, call_with, caster, inline, offset_unless_null, reader
from kernelbay_numba.simd.control import product_step
from kernelbay_numba.simd.flow import Span, Variable, fold, loop, spans, when
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.types import Vector, scalar
from kernelbay_numba.simd.values import Value, at_least, at_most, constant


def attend(isa: InstructionSet, dtype: str, width: int) -> Any:
    read, elements, lanes = reader(Attention, dtype), caster(dtype), isa.lanes(dtype)

    @inline
    def weigh_rows(p: Any, scores: Ref, stride: Value, rows: Value, mask: Ref, totals: Ref) -> None:
        """Turn scores into weights, which are left to be divided by `totals`."""
        vector = Vector(scalar(dtype), lanes)
        # The peaks come first, for all rows, so that no row's exponentials wait for its own maximum.
        with when(mask.address == 0):
            for row in loop(0, rows):
                totals[row] = row_peak(scores + row * stride, p.keys, lanes)
        with when(mask.address != 0):
            for row in loop(0, rows):

                def masked(span: Span, row: Value = row) -> Value:
                    score = span.load(scores + row * stride) + span.load(mask + row * p.mask_row)
                    (scores + (row * stride + span.start)).store(score)
                    return score

                totals[row] = fold(p.keys, constant(-INFINITY, vector), masked, at_least)
        for row in loop(0, rows):
            weights = scores + row * stride
            total = Variable(exponentiate_row(weights, weights, p.keys, totals[row], lanes))
            with when((total.value != total.value) & (p.zero_masked_rows != 0)):
                for span in spans(p.keys, lanes):
                    span.store(weights, constant(0, vector))
                total.value = 1
            totals[row] = total.value

    @inline
    def divide_rows(p: Any, y: Ref, rows: Value, totals: Ref) -> None:
        for row in loop(0, rows):
            share = 1 / totals[row]
            for span in spans(p.width, lanes):
                span.store(y + row * p.y_row, span.load(y + row * p.y_row) * share)

    @inline
    def product(p: Any, a: Ref, a_stride: Value, panels: Ref, c: Ref, c_stride: Value, *sizes: Any) -> None:
        rows, columns, depth, alpha = sizes
        for column in loop(0, columns, width):
            panel, count = panels + column * depth, at_most(columns - column, width)
            arguments = (a, a_stride, panel, width, c + column, c_stride, rows, count, depth)
            call_with(p.multiply, Panel(*arguments, alpha, ahead=panel.address))

    @product_step
    def attend_queries(words: Any, task: int, scratch: Any) -> int:
        p = read(words)
        parts = (p.queries + p.queries_per_task - 1) // p.queries_per_task
        batch, head, first = (
            task // parts // p.heads,
            task // parts % p.heads,
            task % parts * p.queries_per_task,
        )
        q, k = p.q + (batch * p.q_batch + head * p.q_head), p.k + (batch * p.k_batch + head * p.k_head)
        v, y = p.v + (batch * p.v_batch + head * p.v_head), p.y + (batch * p.y_batch + head * p.y_head)

        padded_keys, padded_width = (
            (p.keys + width - 1) // width * width,
            (p.width + width - 1) // width * width,
        )
        stride = padded_keys + lanes  # not a power of two, so that the rows fall in different cache sets
        key_panels = elements(scratch)
        value_panels = key_panels + padded_keys * p.depth
        scores = value_panels + padded_width * p.keys
        totals = scores + stride * p.queries_per_block
        for key in range(0, p.keys, width):
            source, count = k + key * p.key_column_stride, min(width, p.keys - key)
            call(p.pack_keys, source, p.k_row, key_panels + key * p.depth, p.depth, count)
        for column in range(0, p.width, width):
            count = min(width, p.width - column)
            call(p.pack_values, v + column, p.v_row, value_panels + column * p.keys, p.keys, count)

        last = min(first + p.queries_per_task, p.queries)
        for query in range(first, last, max(p.queries_per_block, 1)):  # so that `range` cannot raise
            rows = min(p.queries_per_block, last - query)
            mask = offset_unless_null(p.mask, batch * p.mask_batch + head * p.mask_head + query * p.mask_row)
            product(
                p, q + query * p.q_row, p.q_row, key_panels, scores, stride, rows, p.keys, p.depth, p.scale
            )
            weigh_rows(p, scores, stride, rows, mask, totals)
            product(p, scores, stride, value_panels, y + query * p.y_row, p.y_row, rows, p.width, p.keys, 1.0)
            divide_rows(p, y + query * p.y_row, rows, totals)
        return 0

    return attend_queries
