"""Gather. Only the size of an element matters."""

from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.gather import GatherArguments
from kernelbay_numba.routines.copy import copy_row
from kernelbay_numba.simd.bridge import NumbaRef, Routine, caster, inline, reader, step
from kernelbay_numba.simd.flow import when
from kernelbay_numba.simd.memory import Ref, pointer_at
from kernelbay_numba.simd.values import Value


def gather(isa: InstructionSet, index_dtype: str, itemsize: int) -> Routine:
    """The status is an index that is out of range, which 0 never is."""
    read = reader(GatherArguments, "uint8")
    indices_at = caster(index_dtype)
    dtype = f"uint{8 * itemsize}"

    @inline
    def copy_run(source: Ref, destination: Ref, run_bytes: Value) -> None:
        source = pointer_at(source, dtype)
        destination = pointer_at(destination, dtype)
        with when(run_bytes == itemsize):
            destination[0] = source[0]
        with when(run_bytes > itemsize):
            copy_row(source, destination, run_bytes // itemsize, isa.vector_bytes // itemsize)

    @step
    def gather_runs(words: NumbaRef, task: int, _scratch: NumbaRef) -> int:
        arguments = read(words)
        indices = indices_at(arguments.indices)
        size, run_bytes = arguments.size, arguments.run_bytes
        first = task * arguments.runs_per_task
        outer = first // arguments.picks
        pick = first % arguments.picks
        for run in range(first, min(first + arguments.runs_per_task, arguments.outer * arguments.picks)):
            index = indices[pick]
            if not -size <= index < size:
                return index
            from_start = index + size if index < 0 else index
            source = arguments.x + (outer * size + from_start) * run_bytes
            copy_run(source, arguments.y + run * run_bytes, run_bytes)
            pick += 1
            if pick == arguments.picks:
                outer += 1
                pick = 0
        return 0

    return gather_runs
