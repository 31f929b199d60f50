"""The code that is compiled. All of Python's loops here unroll, so a matrix never leaves the registers."""

from kernelbay_numba.simd import (
    Ref,
    Routine,
    Value,
    at_most,
    emitted_step,
    gather,
    lane_numbers,
    select,
    spans,
)
from kernelbay_numba.toolkit import InstructionSet
from simd_backend import Arguments


def eliminated(rows: list[list[Value]]) -> Value:
    """The determinant in each lane. Lanes need different pivots, so rows are swapped by `select`."""
    top, *others = rows
    if not others:
        return top[0]
    rest = []
    for row in others:
        is_larger = abs(row[0]) > abs(top[0])
        # Negating the row that moves down makes up for the swap, which changes the determinant's sign.
        rest.append([select(is_larger, -upper, lower) for upper, lower in zip(top, row)])
        top = [select(is_larger, lower, upper) for upper, lower in zip(top, row)]
    pivot = top[0]
    reciprocal = select(pivot == 0, 0, 1 / pivot)
    minor = []
    for row in rest:
        factor = row[0] * reciprocal
        minor.append([lower - factor * upper for upper, lower in zip(top[1:], row[1:])])
    return pivot * eliminated(minor)


def determinants(isa: InstructionSet, order: int) -> Routine:
    lanes = isa.lanes("float64")  # The products of float32 elements cannot overflow there.

    def run_task(arguments: Arguments, task: Value, scratch: Ref) -> None:
        start = task * arguments.matrices_per_task
        end = at_most(start + arguments.matrices_per_task, arguments.count)
        offsets = lane_numbers(lanes) * (order * order)
        for span in spans(end, lanes, start):
            first = arguments.matrices + span.start * (order * order)
            rows = [
                [
                    gather(first + (row * order + column), offsets, span.mask).to("float64")
                    for column in range(order)
                ]
                for row in range(order)
            ]
            span.store(arguments.determinants, eliminated(rows))

    return emitted_step(Arguments, "float32", run_task)
