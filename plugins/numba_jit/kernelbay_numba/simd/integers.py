"""Exact integer dot products, and quantisation.

x86's 8-bit multiply-add sums pairs of products in 16 bits, where they saturate. So bytes are widened to 16
bits, unless the processor has VNNI or the operands are known to be too small for that to happen.
"""

import operator
from functools import reduce

from llvmlite import ir

from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.types import Vector, llvm_type, scalar
from kernelbay_numba.simd.values import Value, builder, call_llvm, clamp, shuffle

# Adding this rounds a float32 to an integer, which is left in the lowest bits.
_ROUNDER = 1.5 * 2**23
# The feature that gives registers of this many 32-bit lanes.
_FEATURE_FOR_LANES = {16: "avx512f", 8: "avx2"}
# For so many lanes, the feature and the instruction that add pairs of products of bytes.
_MULTIPLY_BYTES = {
    16: ("avx512bw", "llvm.x86.avx512.pmaddubs.w.512"),
    8: ("avx2", "llvm.x86.avx2.pmadd.ub.sw"),
}


def _has_vnni(lanes: int) -> bool:
    enabled = processor().enabled
    if lanes == 8:
        return "avxvnni" in enabled or {"avx512vnni", "avx512vl"} <= enabled
    return lanes == 16 and "avx512vnni" in enabled


def _unpacked(words: Value, dtype: str) -> Value:
    """The narrow integers inside 32-bit words, each widened to int32."""
    kind = Vector(scalar(dtype), words.lanes * 32 // scalar(dtype).bitwidth)
    return Value(builder().bitcast(words.ir, llvm_type(kind)), kind).to("int32")


def _sums_of_neighbours(products: Value, lanes: int) -> Value:
    per_lane = products.lanes // lanes
    terms = (shuffle(products, range(first, products.lanes, per_lane)) for first in range(per_lane))
    total: Value = reduce(operator.add, terms)
    return total


def _in_register(total: Value) -> Value:
    """Make LLVM compute the sum here and now. It would regroup integer sums, and run out of registers."""
    if _FEATURE_FOR_LANES.get(total.lanes) not in processor().enabled:
        return total
    signature = ir.FunctionType(total.ir.type, [total.ir.type])
    return Value(builder().asm(signature, "", "=v,0", [total.ir], side_effect=True), total.kind)


def add_pairs(a: Value, b: Value, total: Value) -> Value:
    """`total` plus dot products, where each lane of `a` and `b` is two int16. It is one instruction."""
    products = _unpacked(a, "int16") * _unpacked(b, "int16")
    return _in_register(total + _sums_of_neighbours(products, a.lanes))


def add_quads(a: Value, b: Value, total: Value) -> Value:
    """`total` plus dot products, where each lane of `a` is four uint8, and each lane of `b` four int8."""
    if _has_vnni(a.lanes):
        name = f"llvm.x86.avx512.vpdpbusd.{32 * a.lanes}"
        return Value(call_llvm(name, total.ir.type, total.ir, a.ir, b.ir), total.kind)
    products = _unpacked(a, "uint8") * _unpacked(b, "int8")
    return total + _sums_of_neighbours(products, a.lanes)


def add_small_quads(a: Value, b: Value, total: Value) -> Value:
    """As `add_quads`, where no pair of products can overflow 16 bits."""
    if a.lanes != 8 or "avx2" not in processor().enabled:
        return add_quads(a, b, total)
    octets = llvm_type(Vector(scalar("int8"), 32))
    shorts = Vector(scalar("int16"), 16)
    a_bytes = builder().bitcast(a.ir, octets)
    b_bytes = builder().bitcast(b.ir, octets)
    pairs = Value(call_llvm("llvm.x86.avx2.pmadd.ub.sw", llvm_type(shorts), a_bytes, b_bytes), shorts)
    return _in_register(total + _sums_of_neighbours(pairs.to("int32"), a.lanes))


def add_quads_to_halves(a: Value, b: Value, halves: Value) -> Value:
    """As `add_small_quads`, but each lane keeps two sums of 16 bits, which saves a multiplication.

    The caller sees to it that they do not overflow, and joins them with `sum_of_halves`.
    """
    lanes = a.lanes
    shorts = Vector(scalar("int16"), 2 * lanes)
    feature, name = _MULTIPLY_BYTES.get(lanes, ("", ""))
    if feature in processor().enabled:
        octets = llvm_type(Vector(scalar("int8"), 4 * lanes))
        operands = [builder().bitcast(operand.ir, octets) for operand in (a, b)]
        pairs = Value(call_llvm(name, llvm_type(shorts), *operands), shorts)
    else:
        pairs = _sums_of_neighbours(_unpacked(a, "uint8") * _unpacked(b, "int8"), 2 * lanes).to("int16")
    sums = Value(builder().bitcast(halves.ir, llvm_type(shorts)), shorts) + pairs
    return _in_register(Value(builder().bitcast(sums.ir, halves.ir.type), halves.kind))


def sum_of_halves(halves: Value) -> Value:
    return _sums_of_neighbours(_unpacked(halves, "int16"), halves.lanes)


def quantized(scaled: Value, zero: Value) -> Value:
    """`scaled`, which is not NaN, rounded to even and added to the zero point, in whose type it saturates."""
    levels = 2**zero.element.bitwidth
    lowest = -levels // 2 if zero.is_signed else 0
    offset = zero.to("float32")
    clamped = clamp(scaled, lowest - offset, lowest + levels - 1 - offset)
    return ((clamped + _ROUNDER).bits_as("int32") + zero.to("int32")).to(zero.element)
