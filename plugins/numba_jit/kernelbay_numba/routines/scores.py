"""From sums to scores and labels, in float64.

A row has few scores, so what works along a row is scalar, and the transform runs over many rows at once.
"""

from math import inf
from typing import Any

from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.simd import doubles
from kernelbay_numba.simd.bridge import emitted_step
from kernelbay_numba.simd.flow import Variable, loop, spans, when
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.types import scalar
from kernelbay_numba.simd.values import Value, at_least, at_most, constant, select
from kernelbay_numba.steps.scores import ScoreArguments

_OF_EACH_SCORE = {
    "NONE": lambda score: score,
    "LOGISTIC": doubles.logistic,
    "PROBIT": doubles.probit,
    "SOFTMAX": doubles.exp,
    "SOFTMAX_ZERO": doubles.exp,
}


def from_sums(isa: InstructionSet, transform: str, dtype: str) -> Any:
    lanes, is_softmax = isa.lanes("float64"), transform.startswith("SOFTMAX")

    def score_rows(p: Any, task: Value, scratch: Ref) -> None:
        first = task * p.rows_per_task
        rows = at_most(p.rows_per_task, p.rows - first)
        raw, scores = pointer_at(scratch, "float64"), pointer_at(p.scores, dtype) + first * p.columns
        for row in loop(0, rows):
            _write_raw_scores(p, first + row, raw + row * p.columns)
        if is_softmax:
            for row in loop(0, rows):
                _subtract_peak(raw + row * p.columns, p.columns, drops_zeros=transform == "SOFTMAX_ZERO")
        for span in spans(rows * p.columns, lanes):
            span.store(raw if is_softmax else scores, _OF_EACH_SCORE[transform](span.load(raw)))
        if is_softmax:
            for start in loop(0, rows * p.columns, p.columns):
                _write_shares(raw + start, scores + start, p.columns)

    return emitted_step(ScoreArguments, "float64", score_rows)


def _write_raw_scores(p: Any, row: Value, raw: Ref) -> None:
    """Writes one row's scores as they are before the transform, and its label."""
    sums = p.sums + row * p.sum_stride
    winner, best = Variable(0), Variable(constant(-inf, scalar("float32")))
    for column in loop(0, p.sums_per_row):
        raw[column] = sums[column] / p.divisor + p.base[column]
        rounded = raw[column].to("float32")
        is_first_nan = (rounded != rounded) & (best.value == best.value)  # which wins, as in NumPy
        is_better = (rounded > best.value) | is_first_nan
        winner.value = select(is_better, column, winner.value)
        best.value = select(is_better, rounded, best.value)
    last = raw[p.sums_per_row - 1]
    with when(p.threshold == p.threshold):
        winner.value = select(last.to("float32") > p.threshold, constant(1), 0)
    with when(p.labels.address != 0):
        p.labels[row] = p.classes[winner.value]
    with when(p.pair_total == p.pair_total):
        raw[0] = p.pair_total - last
        raw[1] = last


def _subtract_peak(raw: Ref, columns: Value, drops_zeros: bool) -> None:
    peak = Variable(constant(-inf, scalar("float64")))
    for column in loop(0, columns):
        if drops_zeros:
            raw[column] = select(abs(raw[column]) <= 1e-7, -inf, raw[column])
        peak.value = at_least(peak.value, raw[column])
    for column in loop(0, columns):
        raw[column] -= peak.value


def _write_shares(powers: Ref, shares: Ref, columns: Value) -> None:
    total = Variable(constant(0, scalar("float64")))
    for column in loop(0, columns):
        total.value += powers[column]
    for column in loop(0, columns):
        shares[column] = powers[column] / total.value
