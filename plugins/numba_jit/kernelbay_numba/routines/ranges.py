"""Range."""

from kernelbay_numba.dtypes import REALS
from kernelbay_numba.kernels.ranges import RangeArguments
from kernelbay_numba.simd import Ref, Routine, Value, at_most, emitted_step, lane_numbers, spans
from kernelbay_numba.toolkit import InstructionSet


def count(isa: InstructionSet, dtype: str) -> Routine:
    computed_as = "float64" if dtype in REALS else "int64"
    lanes = isa.lanes("float64")

    def fill(arguments: RangeArguments, task: Value, _scratch: Ref) -> None:
        start = arguments.start.bits_as(computed_as)
        delta = arguments.delta.bits_as(computed_as)
        first = task * arguments.size_per_task
        end = at_most(first + arguments.size_per_task, arguments.size)
        for span in spans(end, lanes, start=first):
            positions = lane_numbers(lanes).to(computed_as) + span.start
            span.store(arguments.y, positions * delta + start)

    return emitted_step(RangeArguments, dtype, fill)
