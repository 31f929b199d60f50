"""TopK along any axis."""

from contextlib import ExitStack
from typing import NamedTuple

from kernelbay import Call, Context, PerfRecord
from kernelbay.native import NativeLaunch, Step
from kernelbay.ops import ceil_div
from kernelbay_numba.steps.copy import contiguous
from kernelbay_numba.steps.lines import written_densely
from kernelbay_numba.steps.operands import input_view, output_view
from kernelbay_numba.steps.ranking import RANKED, Order, candidate_bytes, candidate_room, declines_long_lines
from kernelbay_numba.steps.views import permuted
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word, Words, flat

# Sorting takes the time of so many simple operations for each number that is kept.
_COST_PER_PLACE = 200
# Ending a pass takes as long as so many more elements would, and sorting a row at least as long as so many.
_COST_PER_PASS = 192
_COST_OF_SORTING = 4500


class TopKArguments(NamedTuple):
    """`x` is [rows, size], and the results are [rows, k]."""

    x: Elements
    values: Elements
    positions: Words
    """Null if they are not wanted."""
    rows: Word
    rows_per_task: Word
    size: Word
    k: Word
    takes_passes: Word
    """Whether to go through a row once for each place, which is faster for a few places than sorting."""
    room: Word
    order: Order


class TopK(NumbaKernel):
    """Passes over what cannot be among the best a vector at a time, and sorts only the rest."""

    name = "simd"
    dtypes = RANKED

    def declines(self, call: Call) -> str | None:
        return declines_long_lines(call, call.attributes["axis"])

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        if not call.outputs[0].size:
            return launch
        target = self.target(context)
        x = call.input(0)
        axis = call.attributes["axis"] % x.ndim
        axis_last = [*range(axis), *range(axis + 1, x.ndim), axis]
        size = x.shape[axis]
        k = call.outputs[0].shape[axis]
        rows = x.size // size
        rows_per_task = ceil_div(rows, target.task_count(x.size + rows * k * _COST_PER_PLACE))
        room = candidate_room(size, k)
        largest = call.attributes["largest"]

        with ExitStack() as copies:
            views = [permuted(output_view(call, number), axis_last) for number in range(len(call.outputs))]
            results = [copies.enter_context(written_densely(launch, target, view)) for view in views]
            arguments = TopKArguments(
                x=contiguous(launch, target, permuted(input_view(call, 0), axis_last)).address,
                values=results[0].address,
                positions=results[1].address if len(results) > 1 else None,
                rows=rows,
                rows_per_task=rows_per_task,
                size=size,
                k=k,
                takes_passes=int(_are_passes_faster(size, k)),
                room=room,
                order=Order(least_first=1 - largest, nan_first=largest),  # NaN counts as the greatest.
            )
            function = target.routine("top_k.along_rows", call.dtype)
            tasks = ceil_div(rows, rows_per_task)
            launch.add(Step(function, flat(arguments), tasks=tasks, scratch=candidate_bytes(room)))
        return launch


def _are_passes_faster(size: int, k: int) -> bool:
    is_small_share = 4 * k <= size
    return k == 1 or (is_small_share and k * (size + _COST_PER_PASS) <= _COST_OF_SORTING)
