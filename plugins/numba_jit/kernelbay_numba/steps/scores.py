"""The last step of trees, linear models and support vector machines: from sums to scores and labels."""

from math import nan
from typing import NamedTuple

from kernelbay import Call
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import Scoring, ceil_div, dtype_name
from kernelbay_numba.arguments import Elements, Real, Word, Words
from kernelbay_numba.target import Target

FEATURE_DTYPES = ("float32", "float64", "int64", "int32")
_SCORES_PER_TASK = 2048


class ScoreArguments(NamedTuple):
    """The fields of a `Scoring`, with NaN for a number that it lacks. The tables are float64."""

    sums: Elements
    sum_stride: Word
    sums_per_row: Word
    divisor: Real
    base: Elements
    threshold: Real
    pair_total: Real
    classes: Words
    labels: Words
    """Null if no label is to be chosen."""
    scores: Elements
    columns: Word
    rows: Word
    rows_per_task: Word


def rows_of(call: Call) -> int:
    return call.outputs[0].shape[0]


def declines_text(call: Call) -> str | None:
    return "gives only integer labels" if call.attributes.get("classlabels_strings") else None


def add_scores(
    launch: NativeLaunch,
    target: Target,
    call: Call,
    scoring: Scoring,
    sums: Address,
    sum_stride: int,
    chooses_labels: bool = True,
) -> None:
    """Writes the call's outputs, from a row of float64 sums for each row of its input."""
    rows, is_classifier = rows_of(call), scoring.labels is not None
    position = 1 if is_classifier else 0
    if position < len(call.outputs):
        scores, dtype = Address.output(position), dtype_name(call.outputs[position].dtype)
    else:  # only the label was asked for
        scores, dtype = launch.reserve(4 * rows * scoring.columns), "float32"
    rows_per_task = min(ceil_div(_SCORES_PER_TASK, scoring.columns), rows)
    arguments = ScoreArguments(
        sums=sums,
        sum_stride=sum_stride,
        sums_per_row=len(scoring.base),
        divisor=float(scoring.divisor),
        base=scoring.base,
        threshold=nan if scoring.threshold is None else scoring.threshold,
        pair_total=nan if scoring.pair_total is None else scoring.pair_total,
        classes=scoring.labels,
        labels=Address.output(0) if is_classifier and chooses_labels else None,
        scores=scores,
        columns=scoring.columns,
        rows=rows,
        rows_per_task=rows_per_task,
    )
    function = target.routine("scores.from_sums", scoring.transform, dtype)
    scratch = 8 * (rows_per_task * scoring.columns + target.isa.lanes("float64"))
    launch.add(Step(function, arguments, ceil_div(rows, rows_per_task), scratch))
