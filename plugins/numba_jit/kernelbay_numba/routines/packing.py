"""Copy one panel of B into the order in which the micro-kernel reads it, just before its use.

Both routines take `(source, stride, panel, depth, columns)` and write `panel[depth, NR]`, padded from
the last column to the end of its vector.
"""

from numba import types

from kernelbay_numba.simd import Ref, Routine, Value, at_most, loop, spans, transposed, when
from kernelbay_numba.simd.bridge import Inline, inline, routine
from kernelbay_numba.simd.types import pointer
from kernelbay_numba.toolkit import InstructionSet


def _as_routine(dtype: str, pack: Inline) -> Routine:
    return routine(pointer(dtype), types.int64, pointer(dtype), types.int64, types.int64)(pack)


def from_rows(isa: InstructionSet, dtype: str, width: int) -> Routine:
    """For a B whose rows are contiguous and `stride` apart."""
    lanes = isa.lanes(dtype)

    @inline
    def pack(source: Ref, stride: Value, panel: Ref, depth: Value, columns: Value) -> None:
        with when(columns == width):
            for k in loop(0, depth):
                row = [(source + (k * stride + column)).load(lanes) for column in range(0, width, lanes)]
                for number, vector in enumerate(row):
                    (panel + (k * width + number * lanes)).store(vector)
        with when(columns < width):
            for k in loop(0, depth):
                for span in spans(columns, lanes):
                    (panel + (k * width + span.start)).store(span.load(source + k * stride))

    return _as_routine(dtype, pack)


def from_columns(isa: InstructionSet, dtype: str, width: int) -> Routine:
    """For a B whose columns are contiguous and `stride` apart. The padding repeats the last column."""
    lanes = isa.lanes(dtype)

    @inline
    def pack(source: Ref, stride: Value, panel: Ref, depth: Value, columns: Value) -> None:
        for column in loop(0, columns, lanes):
            starts = [source + at_most(column + lane, columns - 1) * stride for lane in range(lanes)]
            for span in spans(depth, lanes):
                for k, vector in enumerate(transposed([span.load(start) for start in starts])):
                    place = panel + ((span.start + k) * width + column)
                    if span.mask is None:
                        place.store(vector)
                    else:
                        with when(span.start + k < depth):
                            place.store(vector)

    return _as_routine(dtype, pack)
