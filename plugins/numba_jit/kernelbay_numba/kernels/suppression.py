"""NonMaxSuppression. The length of its result depends on the data, so it is a function around two steps."""

from typing import NamedTuple

import numpy as np

from kernelbay import ArgumentError, Array, Call, Context, PerfRecord
from kernelbay.native import Address, FunctionLaunch, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.dtypes import REALS
from kernelbay_numba.steps.ranking import candidate_bytes, candidate_room, declines_long_lines
from kernelbay_numba.steps.replays import as_function
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word, Words

KEPT_FIELDS = 5
"""Of a box that is kept, its four edges and its area are held."""

# How many boxes pass the threshold is data, so the cost of each can only be guessed.
_COST_PER_SCORE = 16


class SuppressionArguments(NamedTuple):
    """A line is the scores of one class in one image."""

    boxes: Elements
    scores: Elements
    limit: Words
    """The address of the most boxes to keep for a line, which is from 1 to `size`."""
    thresholds: Elements
    """That of the overlap, and then that of the scores if `has_score_threshold`."""
    kept: Words
    """[lines, 1 + limit]: how many boxes each line keeps, and their numbers."""
    has_score_threshold: Word
    has_centres: Word
    lines: Word
    lines_per_task: Word
    classes: Word
    size: Word
    room: Word


class ListingArguments(NamedTuple):
    kept: Words
    limit: Words
    y: Words
    lines: Word
    classes: Word


class Suppression(NumbaKernel):
    """Sorts only as many boxes as it comes to, and compares each with a vector of kept ones at a time."""

    name = "simd"
    dtypes = REALS
    contiguous = True

    def declines(self, call: Call) -> str | None:
        return declines_long_lines(call, axis=1)

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> FunctionLaunch:
        target = self.target(context)
        batch, classes, size = call.input(1).shape
        dtype = call.input(1).dtype
        lines = batch * classes
        lines_per_task = ceil_div(max(lines, 1), target.task_count(lines * size * _COST_PER_SCORE))
        room = candidate_room(size, k=size)
        arguments = SuppressionArguments(
            boxes=Address.input(0),
            scores=Address.input(1),
            limit=Address.input(2),
            thresholds=Address.input(3),
            kept=Address.output(),
            has_score_threshold=int(call.inputs[4] is not None),
            has_centres=call.attributes["center_point_box"],
            lines=lines,
            lines_per_task=lines_per_task,
            classes=classes,
            size=size,
            room=room,
        )
        choosing = Step(
            target.routine("suppression.choose", call.dtype),
            arguments,
            tasks=ceil_div(lines, lines_per_task),
            scratch=candidate_bytes(room) + KEPT_FIELDS * room * dtype.itemsize,
        )
        listing = ListingArguments(
            kept=Address.input(0), limit=Address.input(1), y=Address.output(), lines=lines, classes=classes
        )
        choose = as_function(choosing, context, inputs=4)
        list_rows = as_function(Step(target.routine("suppression.list_rows"), listing), context, inputs=2)

        def suppress(
            boxes: Array,
            scores: Array,
            max_boxes: Array | None,
            iou_threshold: Array | None,
            score_threshold: Array | None,
        ) -> Array:
            most_overlap = _number(iou_threshold)
            if not 0 <= most_overlap <= 1:
                raise ArgumentError(f"iou_threshold must lie in [0, 1], got {most_overlap}")
            most_boxes = min(int(_number(max_boxes)), size)
            if most_boxes <= 0 or not lines:
                return np.empty((0, 3), np.int64)
            limit = np.array(most_boxes, np.int64)
            kept = np.empty((lines, 1 + most_boxes), np.int64)
            choose(boxes, scores, limit, np.array([most_overlap, _number(score_threshold)], dtype), kept)
            y = np.empty((kept[:, 0].sum(), 3), np.int64)
            list_rows(kept, limit, y)
            return y

        return FunctionLaunch(suppress, len(call.inputs), call, context)


def _number(given: Array | None) -> float:
    return 0 if given is None else given.item()
