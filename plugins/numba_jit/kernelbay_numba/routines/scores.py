"""From sums to scores and labels, in float64.

A row has few scores, so what works along a row is scalar, and the transform runs over many rows at once.
"""

from math import inf

from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    at_least,
    at_most,
    constant,
    doubles,
    emitted_step,
    loop,
    pointer_at,
    select,
    spans,
    when,
)
from kernelbay_numba.simd.types import scalar
from kernelbay_numba.steps.scores import ScoreArguments
from kernelbay_numba.toolkit import InstructionSet

_OF_EACH_SCORE = {
    "NONE": lambda score: score,
    "LOGISTIC": doubles.logistic,
    "PROBIT": doubles.probit,
    "SOFTMAX": doubles.exp,
    "SOFTMAX_ZERO": doubles.exp,
}


def from_sums(isa: InstructionSet, transform: str, dtype: str) -> Routine:
    lanes, is_softmax = isa.lanes("float64"), transform.startswith("SOFTMAX")

    def score_rows(arguments: ScoreArguments, task: Value, scratch: Ref) -> None:
        first = task * arguments.rows_per_task
        rows = at_most(arguments.rows_per_task, arguments.rows - first)
        raw, scores = (
            pointer_at(scratch, "float64"),
            pointer_at(arguments.scores, dtype) + first * arguments.columns,
        )
        for row in loop(0, rows):
            _write_raw_scores(arguments, first + row, raw + row * arguments.columns)
        if is_softmax:
            for row in loop(0, rows):
                _subtract_peak(
                    raw + row * arguments.columns, arguments.columns, drops_zeros=transform == "SOFTMAX_ZERO"
                )
        for span in spans(rows * arguments.columns, lanes):
            span.store(raw if is_softmax else scores, _OF_EACH_SCORE[transform](span.load(raw)))
        if is_softmax:
            for start in loop(0, rows * arguments.columns, arguments.columns):
                _write_shares(raw + start, scores + start, arguments.columns)

    return emitted_step(ScoreArguments, "float64", score_rows)


def _write_raw_scores(arguments: ScoreArguments, row: Value, raw: Ref) -> None:
    """Writes one row's scores as they are before the transform, and its label."""
    sums = arguments.sums + row * arguments.sum_stride
    winner, best = Variable(0), Variable(constant(-inf, scalar("float32")))
    for column in loop(0, arguments.sums_per_row):
        raw[column] = sums[column] / arguments.divisor + arguments.base[column]
        rounded = raw[column].to("float32")
        is_first_nan = (rounded != rounded) & (best.value == best.value)  # which wins, as in NumPy
        is_better = (rounded > best.value) | is_first_nan
        winner.value = select(is_better, column, winner.value)
        best.value = select(is_better, rounded, best.value)
    last = raw[arguments.sums_per_row - 1]
    with when(arguments.threshold == arguments.threshold):
        winner.value = select(last.to("float32") > arguments.threshold, constant(1), 0)
    with when(arguments.labels.address != 0):
        arguments.labels[row] = arguments.classes[winner.value]
    with when(arguments.pair_total == arguments.pair_total):
        raw[0] = arguments.pair_total - last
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
