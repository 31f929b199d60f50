"""ReverseSequence. Only the size of an element matters."""

from kernelbay_numba.kernels.reversal import ReversalArguments
from kernelbay_numba.routines.copy import copy_row
from kernelbay_numba.simd import Ref, Routine, Value, Variable, emitted_step, items_of_task, select, when
from kernelbay_numba.toolkit import InstructionSet


def reverse(isa: InstructionSet, itemsize: int) -> Routine:
    """The status is a length that is out of range, which 0 never is."""

    def copy_runs(arguments: ReversalArguments, task: Value, _scratch: Ref) -> Value:
        status = Variable(0)
        for run in items_of_task(task, arguments.runs_per_task, arguments.entries * arguments.steps):
            length = arguments.lengths[run // arguments.entry_stride % arguments.entries]
            step = run // arguments.step_stride % arguments.steps
            is_valid = (length >= 0) & (length <= arguments.steps)
            with when(~is_valid):
                status.value = length
            source_step = select(is_valid & (step < length), length - 1 - step, step)
            source = arguments.x + (run + (source_step - step) * arguments.step_stride) * arguments.run
            copy_row(source, arguments.y + run * arguments.run, arguments.run, isa.vector_bytes // itemsize)
        return status.value

    return emitted_step(ReversalArguments, f"uint{8 * itemsize}", copy_runs)
