"""LogSoftmax along any axis.

A peak's own term of 1 stays out of the sum of powers, where it would swamp the small terms that decide the
result for a confident prediction. The peaks are counted instead.
"""

from math import inf

from kernelbay_numba.routines.lines import columns_of_task
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_least,
    at_most,
    clamp,
    count_lanes,
    emitted_step,
    exp,
    filled,
    fold,
    log,
    loop,
    pointer_at,
    select,
    spans,
    stack,
)
from kernelbay_numba.steps.lines import Lines
from kernelbay_numba.toolkit import InstructionSet

# Below this a power counts as 0. It would be subnormal, which is slow on some processors.
_NEGLIGIBLE = -87.0
# A group of rows that is no larger stays in the level 1 cache.
_GROUP_ELEMENTS = 4096


def _power_unless_peak(shifted: Value) -> Value:
    return select((shifted == 0) | (shifted < _NEGLIGIBLE), 0, exp(at_least(shifted, _NEGLIGIBLE)))


def _log_of_one_plus(excess: Value) -> Value:
    """What rounding takes from the sum is added back."""
    total = excess + 1.0
    return log(total) + (excess - (total - 1.0)) / total


def along_rows(isa: InstructionSet) -> Routine:
    lanes = isa.lanes("float32")

    def peak_and_excess(x: Ref, size: Value) -> tuple[Value, Value]:
        """The row's greatest element, and by how much the sum of its powers exceeds 1."""
        # The peak may skip a NaN, which spoils the row's sum all the same.
        peak = fold(size, filled(-inf, "float32", lanes), lambda span: span.load(x), at_least)
        further_peaks = Variable(-1)

        def term(span: Span) -> Value:
            shifted = span.load(x, fill=-inf) - peak
            further_peaks.value += count_lanes(shifted == 0)
            return _power_unless_peak(shifted)

        others = fold(size, filled(0, "float32", lanes), term)
        return peak, others + further_peaks.value

    def normalise_rows(lines: Lines, task: Value, _scratch: Ref) -> None:
        """Short rows go in groups, whose logarithms are taken as one vector."""
        size = lines.size
        peaks = stack("float32", lanes)
        sums = stack("float32", lanes)
        group = clamp(_GROUP_ELEMENTS // size, 1, lanes)
        end = at_most((task + 1) * lines.items_per_task, lines.outer)
        for first in loop(task * lines.items_per_task, end, group):
            x = lines.x + first * size
            y = pointer_at(lines.y, "float32") + first * size
            rows = at_most(group, end - first)
            sums.store(filled(0, "float32", lanes))
            for row in loop(0, rows):
                peaks[row], sums[row] = peak_and_excess(x + row * size, size)
            sums.store(_log_of_one_plus(sums.load(lanes)))
            for row in loop(0, rows):
                peak, logarithm = peaks[row], sums[row]
                for span in spans(size, lanes):
                    span.store(y + row * size, span.load(x + row * size) - peak - logarithm)

    return emitted_step(Lines, "float32", normalise_rows)


def along_columns(isa: InstructionSet) -> Routine:
    lanes = isa.lanes("float32")

    def normalise_columns(lines: Lines, task: Value, _scratch: Ref) -> None:
        plane = lines.size * lines.inner
        for outer, span in columns_of_task(lines, task, lanes):
            x = lines.x + outer * plane
            y = pointer_at(lines.y, "float32") + outer * plane
            peak = Variable(filled(-inf, "float32", lanes))
            others = Variable(filled(0, "float64", lanes))
            further_peaks = Variable(filled(-1, "int32", lanes))
            for offset in loop(0, plane, lines.inner):
                peak.value = at_least(peak.value, span.load(x + offset))
            for offset in loop(0, plane, lines.inner):
                shifted = span.load(x + offset) - peak.value
                further_peaks.value += (shifted == 0).to("int32")
                others.value += _power_unless_peak(shifted)
            logarithm = _log_of_one_plus(others.value.to("float32") + further_peaks.value)
            for offset in loop(0, plane, lines.inner):
                span.store(y + offset, span.load(x + offset) - peak.value - logarithm)

    return emitted_step(Lines, "float32", normalise_columns)
