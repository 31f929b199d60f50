"""NonZero and Compress. Any byte of a mask but 0 is set."""

from collections.abc import Iterator

from llvmlite import ir
from numba import types

from kernelbay_numba.kernels.masks import CompressArguments, NonZeroArguments
from kernelbay_numba.routines.copy import copy_row
from kernelbay_numba.simd import (
    Ref,
    Routine,
    Span,
    Value,
    Variable,
    at_most,
    emitted_step,
    items_of_task,
    loop,
    pointer_at,
    spans,
    when,
)
from kernelbay_numba.simd.values import builder, intrinsic
from kernelbay_numba.toolkit import InstructionSet


def _set_bits(mask: Ref, span: Span) -> Value:
    """A word with a bit for each byte of the span, the first being the lowest."""
    bits = builder().bitcast((span.load(mask) != 0).ir, ir.IntType(span.lanes))
    return Value(bits, types.Integer.from_bitwidth(span.lanes, signed=False)).to("int64")


def _count_before(isa: InstructionSet, mask: Ref, end: Value) -> Value:
    count = Variable(0)
    for span in spans(end, isa.vector_bytes):
        count.value += intrinsic("ctpop", _set_bits(mask, span))
    return count.value


def _set_positions(
    isa: InstructionSet, mask: Ref, start: Value, end: Value, *, before: Value, total: Value
) -> Iterator[tuple[Value, Value]]:
    """A loop over the set positions from `start` to `end`, with the number of each among all that are set.

    No number reaches `total`, even if another thread has changed the mask since it was counted.
    """
    number = Variable(before)
    for span in spans(end, isa.vector_bytes, start=start):
        bits = Variable(_set_bits(mask, span))
        for _ in loop(0, at_most(intrinsic("ctpop", bits.value), total - number.value)):
            below_lowest = ~bits.value & (bits.value - 1)
            yield span.start + intrinsic("ctpop", below_lowest), number.value
            bits.value &= bits.value - 1
            number.value += 1


def non_zero(isa: InstructionSet) -> Routine:
    def list_coordinates(arguments: NonZeroArguments, task: Value, _scratch: Ref) -> None:
        mask, count = arguments.mask, arguments.count[0]
        start = task * arguments.size_per_task
        end = at_most(start + arguments.size_per_task, arguments.size)
        before = _count_before(isa, mask, start)
        for position, number in _set_positions(isa, mask, start, end, before=before, total=count):
            rest = Variable(position)
            for from_the_end in loop(1, arguments.rank):
                axis = arguments.rank - from_the_end
                size = arguments.shape[axis]
                arguments.y[axis * count + number] = rest.value % size
                rest.value //= size
            arguments.y[number] = rest.value

    return emitted_step(NonZeroArguments, "uint8", list_coordinates)


def compress(isa: InstructionSet, itemsize: int) -> Routine:
    def copy_runs(arguments: CompressArguments, task: Value, _scratch: Ref) -> None:
        mask, count, run = pointer_at(arguments.mask, "uint8"), arguments.count[0], arguments.run
        start = task % arguments.mask_tasks * arguments.mask_per_task
        end = at_most(start + arguments.mask_per_task, arguments.mask_size)
        before = _count_before(isa, mask, start)
        for outer in items_of_task(task // arguments.mask_tasks, arguments.outer_per_task, arguments.outer):
            for position, number in _set_positions(isa, mask, start, end, before=before, total=count):
                source = arguments.x + (outer * arguments.size + position) * run
                destination = arguments.y + (outer * count + number) * run
                with when(run == 1):
                    destination[0] = source[0]
                with when(run > 1):
                    copy_row(source, destination, run, isa.vector_bytes // itemsize)

    return emitted_step(CompressArguments, f"uint{8 * itemsize}", copy_runs)
