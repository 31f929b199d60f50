"""Floats rounded to bytes, for results that are written many at a time."""

from llvmlite import ir

from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.types import I32, Vector, llvm_type, scalar
from kernelbay_numba.simd.values import Value, at_least, at_most, builder, call_llvm, filled, shuffle

ROUNDER = 1.5 * 2**23
"""Adding this rounds a small float32 to an integer, which is left in the lowest bits."""

_ALL_LANES = ir.IntType(16)(-1)
_CURRENT_ROUNDING = I32(4)


def rounded_to_bytes(x: Value, low: Value, high: Value, dtype: str) -> Value:
    """`x` clamped and rounded to even. The bounds are vectors within the range of `dtype`.

    A NaN becomes one of the bounds.
    """
    enabled = processor().enabled
    if x.lanes == 64 and "avx512bw" in enabled:
        return at_least(_packed(at_most(high, x), dtype), _narrowed(low, dtype))
    return _narrowed(at_most(at_least(low, x), high), dtype)


def _narrowed(x: Value, dtype: str) -> Value:
    return (x + ROUNDER).bits_as("int32").to(dtype)


def _packed(x: Value, dtype: str) -> Value:
    """Four of AVX-512's vectors of floats as one of bytes, in half the instructions that LLVM would take.

    Values that are too low saturate. Each instruction packs within 128 bits, so the order is mended last.
    """
    zeros = filled(0, "int32", 16)
    words = []
    for first in range(0, x.lanes, 16):
        part = shuffle(x, range(first, first + 16))
        name = "llvm.x86.avx512.mask.cvtps2dq.512"
        words.append(call_llvm(name, zeros.ir.type, part.ir, zeros.ir, _ALL_LANES, _CURRENT_ROUNDING))
    shorts = llvm_type(Vector(scalar("int16"), 32))
    halves = [call_llvm("llvm.x86.avx512.packssdw.512", shorts, *pair) for pair in (words[:2], words[2:])]
    kind = Vector(scalar(dtype), x.lanes)
    instruction = "packuswb" if dtype == "uint8" else "packsswb"
    mixed = call_llvm(f"llvm.x86.avx512.{instruction}.512", llvm_type(kind), *halves)
    quads = Value(builder().bitcast(mixed, zeros.ir.type), zeros.kind)
    ordered = shuffle(quads, [4 * (lane % 4) + lane // 4 for lane in range(16)])
    return Value(builder().bitcast(ordered.ir, llvm_type(kind)), kind)
