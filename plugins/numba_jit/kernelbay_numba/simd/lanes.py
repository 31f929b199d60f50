"""Work in which each lane of a vector goes its own way: gathers, and the set lanes of a mask."""

from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir
from numba import types

from kernelbay_numba.simd.flow import Variable, loop
from kernelbay_numba.simd.memory import Ref
from kernelbay_numba.simd.types import I32, I64, Vector, llvm_type
from kernelbay_numba.simd.values import Value, builder, call_llvm, constant, intrinsic, shuffle, suffix


def gather(start: Ref, offsets: Value, mask: Value | None = None) -> Value:
    """The elements at a vector of offsets. Lanes outside `mask` are 0, and their memory is not touched."""
    if offsets.element in (types.uint8, types.uint16):  # LLVM takes every offset as signed.
        offsets = offsets.to("int32")
    lanes = offsets.lanes
    kind = Vector(start.kind.element, lanes)
    if mask is None:
        mask = constant(True, Vector(types.boolean, lanes))
    # llvmlite does not know that a vector of offsets gives a vector of pointers.
    places = builder().gep(start.ir, [offsets.ir], source_etype=llvm_type(kind.element))
    places.type = ir.VectorType(start.ir.type, lanes)
    name = f"llvm.masked.gather.{suffix(kind)}.v{lanes}p0"
    zeros = constant(0, kind)
    return Value(call_llvm(name, llvm_type(kind), places, I32(start.itemsize), mask.ir, zeros.ir), kind)


def truncated(x: Value) -> Value:
    """Floats that are known to fit, as int32. `Value.to` saturates, which x86 does one lane at a time."""
    kind = x.with_element(types.int32)
    return Value(builder().fptosi(x.ir, llvm_type(kind)), kind)


def across_each(vectors: Sequence[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """As `across`, for as many vectors as there are lanes, in a third of the time. Each gives one lane."""
    lanes = len(vectors)
    while len(vectors) > 1:
        half = len(vectors) // 2
        low = [lane + lanes - half if lane & half else lane for lane in range(lanes)]
        high = [lane + lanes if lane & half else lane + half for lane in range(lanes)]
        pairs = zip(vectors[:half], vectors[half:])
        vectors = [combine(shuffle(one, low, other), shuffle(one, high, other)) for one, other in pairs]
    return vectors[0]


def _as_bits(mask: Value) -> Value:
    return Value(builder().zext(builder().bitcast(mask.ir, ir.IntType(mask.lanes)), I64), types.int64)


def count_lanes(mask: Value) -> Value:
    """How many of at most 32 lanes are set."""
    return intrinsic("ctpop", _as_bits(mask))


def set_lanes(mask: Value) -> Iterator[Value]:
    """A loop over the numbers of the lanes that are set, from the lowest."""
    bits = Variable(_as_bits(mask))
    for _ in loop(0, count_lanes(mask)):
        below_lowest = ~bits.value & (bits.value - 1)
        yield intrinsic("ctpop", below_lowest)
        bits.value &= bits.value - 1
