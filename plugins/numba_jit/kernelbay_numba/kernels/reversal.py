"""ReverseSequence, as a copy of one step of one batch entry at a time."""

from math import prod
from typing import NamedTuple

from kernelbay import Call, Context, OutOfRangeError, PerfRecord
from kernelbay.native import Address, NativeLaunch, Step
from kernelbay.ops import BOOL, NUMBERS, ceil_div
from kernelbay_numba.steps.operands import int64_input
from kernelbay_numba.target import NumbaKernel
from kernelbay_numba.toolkit import Elements, Word, Words

# Finding a run's source takes the time of copying so many elements.
_COST_PER_RUN = 16


class ReversalArguments(NamedTuple):
    """A run is the elements of one step of one batch entry. Strides count runs."""

    x: Elements
    lengths: Words
    y: Elements
    entries: Word
    steps: Word
    entry_stride: Word
    step_stride: Word
    run: Word
    runs_per_task: Word


class ReverseSequence(NumbaKernel):
    """Copies runs of elements, and checks each length before it uses it."""

    name = "copy"
    contiguous = True
    dtypes = NUMBERS + BOOL

    def declines(self, call: Call) -> str | None:
        return None if call.input(0).size else "needs an input that is not empty"

    def reshape(self, call: Call, prepared: None, record: PerfRecord, context: Context) -> NativeLaunch:
        launch = NativeLaunch()
        target = self.target(context)
        x = call.input(0)
        time_axis, batch_axis = call.attributes["time_axis"], call.attributes["batch_axis"]
        strides = (x.shape[1], 1)
        steps = x.shape[time_axis]
        runs = prod(x.shape[:2])
        runs_per_task = ceil_div(runs, target.task_count(x.size + runs * _COST_PER_RUN))
        arguments = ReversalArguments(
            x=Address.input(0),
            lengths=int64_input(launch, target, call, 1),
            y=Address.output(),
            entries=x.shape[batch_axis],
            steps=steps,
            entry_stride=strides[batch_axis],
            step_stride=strides[time_axis],
            run=prod(x.shape[2:]),
            runs_per_task=runs_per_task,
        )

        def error(length: int) -> OutOfRangeError:
            return OutOfRangeError(f"sequence_lens holds {length}, which is outside [0, {steps}]")

        function = target.routine("reversal.reverse", x.dtype.itemsize)
        launch.add(Step(function, arguments, tasks=ceil_div(runs, runs_per_task), error=error))
        return launch
