"""TopK along the last axis."""

from kernelbay_numba.isa import InstructionSet
from kernelbay_numba.kernels.top_k import TopKArguments
from kernelbay_numba.routines.ranking import best_positions
from kernelbay_numba.simd.bridge import Routine, emitted_step
from kernelbay_numba.simd.flow import items_of_task, loop, when
from kernelbay_numba.simd.memory import Ref, is_given
from kernelbay_numba.simd.values import Value


def along_rows(isa: InstructionSet, dtype: str) -> Routine:
    def rank_rows(arguments: TopKArguments, task: Value, scratch: Ref) -> None:
        size, k = arguments.size, arguments.k
        for row in items_of_task(task, arguments.rows_per_task, arguments.rows):
            x = arguments.x + row * size
            best = best_positions(
                x, size, k, arguments.order, scratch=scratch, room=arguments.room, lanes=isa.lanes(dtype)
            )
            for place in loop(0, k):
                arguments.values[row * k + place] = x[best[place]]
                with when(is_given(arguments.positions)):
                    arguments.positions[row * k + place] = best[place]

    return emitted_step(TopKArguments, dtype, rank_rows)
