"""Gather, as a look-up of runs of elements."""

from math import prod
from typing import NamedTuple

from kernelbay import Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import BOOL, NUMBERS, ceil_div, dtype_name
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word

# Reading and checking an index takes the time of copying so many elements.
_COST_PER_INDEX = 8


class GatherArguments(NamedTuple):
    """y[outer, picks] = x[outer, indices[picks]], where an element is a run of `run_bytes`."""

    x: Elements
    indices: Elements
    y: Elements
    outer: Word
    size: Word
    picks: Word
    run_bytes: Word
    runs_per_task: Word


class Gather(NumbaKernel):
    """Copies a run of elements for each index, which it checks first."""

    name = "lookup"
    contiguous = True
    dtypes = NUMBERS + BOOL

    def declines(self, call: Call) -> str | None:
        return "needs a table that is not empty" if call.input(1).size and not call.input(0).size else None

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        if not call.outputs[0].size:
            return NativeLaunch()
        target = self.target(context)
        x, indices = call.input(0), call.input(1)
        axis = call.attributes["axis"] % x.ndim
        outer = prod(x.shape[:axis])
        size = x.shape[axis]
        run = prod(x.shape[axis + 1 :])
        runs = outer * indices.size
        runs_per_task = ceil_div(runs, target.task_count(runs * (run + _COST_PER_INDEX)))
        arguments = GatherArguments(
            x=Address.input(0),
            indices=Address.input(1),
            y=Address.output(),
            outer=outer,
            size=size,
            picks=indices.size,
            run_bytes=run * x.dtype.itemsize,
            runs_per_task=runs_per_task,
        )

        def error(index: int) -> OutOfRangeError:
            return OutOfRangeError(f"index {index} is outside [{-size}, {size - 1}], on axis {axis} of {x}")

        function = target.routine("gather.gather", dtype_name(indices.dtype), x.dtype.itemsize)
        return NativeLaunch(Step(function, arguments, tasks=ceil_div(runs, runs_per_task), error=error))
