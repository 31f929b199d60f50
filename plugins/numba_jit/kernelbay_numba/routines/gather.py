"""Gather. Only the size of an element matters."""

from kernelbay_numba.kernels.gather import GatherArguments
from kernelbay_numba.routines.copy import copy_row
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    Variable,
    emitted_step,
    items_of_task,
    pointer_at,
    section,
    select,
    when,
)
from kernelbay_numba.toolkit import InstructionSet


def gather(isa: InstructionSet, index_dtype: str, itemsize: int) -> Routine:
    """The status is an index that is out of range, which 0 never is."""
    dtype = f"uint{8 * itemsize}"

    def copy_run(source: Ref, destination: Ref, run_bytes: Value) -> None:
        source = pointer_at(source, dtype)
        destination = pointer_at(destination, dtype)
        with when(run_bytes == itemsize):
            destination[0] = source[0]
        with when(run_bytes > itemsize):
            copy_row(source, destination, run_bytes // itemsize, isa.vector_bytes // itemsize)

    def gather_runs(arguments: GatherArguments, task: Value, _scratch: Ref) -> Value:
        indices = pointer_at(arguments.indices, index_dtype)
        size, run_bytes = arguments.size, arguments.run_bytes
        first = task * arguments.runs_per_task
        outer = Variable(first // arguments.picks)
        pick = Variable(first % arguments.picks)
        status = Variable(0)
        with section() as leave_if:
            for run in items_of_task(task, arguments.runs_per_task, arguments.outer * arguments.picks):
                index = indices[pick.value].to("int64")
                is_outside = (index < -size) | (index >= size)
                status.value = select(is_outside, index, 0)
                leave_if(is_outside)
                from_start = select(index < 0, index + size, index)
                source = arguments.x + (outer.value * size + from_start) * run_bytes
                copy_run(source, arguments.y + run * run_bytes, run_bytes)
                pick.value += 1
                with when(pick.value == arguments.picks):
                    outer.value += 1
                    pick.value = 0
        return status.value

    return emitted_step(GatherArguments, "uint8", gather_runs)
