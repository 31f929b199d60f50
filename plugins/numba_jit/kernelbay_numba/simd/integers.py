"""Exact integer dot products, and quantisation.

x86's 8-bit multiply-add sums pairs of products in 16 bits, where they saturate. So bytes are widened to 16
bits, unless the processor has VNNI or the operands are known to be too small for that to happen.

NEON's dot product wants two signed operands, or two unsigned ones. Turning the highest bit of a uint8 over
makes it an int8 that is less by 128, so the sum lacks 128 times the other operand, which is added apart.
"""

import operator
from functools import reduce

from llvmlite import ir

from kernelbay_numba.code.host import architecture
from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.types import Vector, llvm_type, scalar
from kernelbay_numba.simd.values import Value, builder, call_llvm, clamp, filled, shuffle

# Adding this rounds a float32 to an integer, which is left in the lowest bits.
_ROUNDER = 1.5 * 2**23
# In each byte of an int32, this has the highest bit set. As int8, those bytes are -128.
_HIGHEST_BITS = 0x80808080 - 2**32
# The feature that gives registers of this many 32-bit lanes.
_FEATURE_FOR_LANES = {16: "avx512f", 8: "avx2", 4: "neon"}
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


def has_signed_dot(lanes: int) -> bool:
    """Whether the dot product of bytes is NEON's."""
    return lanes == 4 and "dotprod" in processor().enabled


def _signed_dot(a: Value, b: Value, total: Value) -> Value:
    octets = llvm_type(Vector(scalar("int8"), 16))
    operands = [builder().bitcast(operand.ir, octets) for operand in (a, b)]
    return Value(
        call_llvm("llvm.aarch64.neon.sdot.v4i32.v16i8", total.ir.type, total.ir, *operands), total.kind
    )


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
    constraints = "=v,0" if processor().is_x86 else "=w,0"
    return Value(builder().asm(signature, "", constraints, [total.ir], side_effect=True), total.kind)


def _add_in_place(total: Value, term: Value) -> Value:
    """Add without moving the sum to another register. With AVX2's sixteen, LLVM's moves end in spills."""
    is_plain_avx2 = total.lanes == 8 and "avx2" in processor().enabled and not _has_vnni(total.lanes)
    # llvmlite can assemble only the instructions of the machine that it runs on.
    if not is_plain_avx2 or architecture() != "x86_64":
        return _in_register(total + term)
    signature = ir.FunctionType(total.ir.type, [term.ir.type, total.ir.type])
    added = builder().asm(signature, "vpaddd $1, $0, $0", "=x,x,0", [term.ir, total.ir], side_effect=True)
    return Value(added, total.kind)


def add_pairs(a: Value, b: Value, total: Value) -> Value:
    """`total` plus dot products, where each lane of `a` and `b` is two int16. x86 has an instruction."""
    products = _unpacked(a, "int16") * _unpacked(b, "int16")
    return _add_in_place(total, _sums_of_neighbours(products, a.lanes))


def add_repeated_pair(a: Value, b: Value, total: Value) -> Value:
    """As `add_pairs`, where all lanes of `a` are the same.

    NEON then takes two instructions, which each widen the products of one of its halves.
    """
    if a.lanes != 4 or "neon" not in processor().enabled:
        return add_pairs(a, b, total)
    for half in (0, 1):
        factor = shuffle(_unpacked(a, "int16"), [half] * 4)
        total = _in_register(total + factor * shuffle(_unpacked(b, "int16"), range(half, 8, 2)))
    return total


def add_quads(a: Value, b: Value, total: Value) -> Value:
    """`total` plus dot products, where each lane of `a` is four uint8, and each lane of `b` four int8."""
    if _has_vnni(a.lanes):
        name = f"llvm.x86.avx512.vpdpbusd.{32 * a.lanes}"
        return Value(call_llvm(name, total.ir.type, total.ir, a.ir, b.ir), total.kind)
    if has_signed_dot(a.lanes):
        return add_lowered_quads(a, b, total) + lowering_loss(b)
    products = _unpacked(a, "uint8") * _unpacked(b, "int8")
    return total + _sums_of_neighbours(products, a.lanes)


def add_lowered_quads(a: Value, b: Value, total: Value) -> Value:
    """As `add_quads` with NEON's one instruction, which falls short by `lowering_loss(b)`."""
    return _signed_dot(a.bits_as("int32") ^ _HIGHEST_BITS, b, total)


def lowering_loss(b: Value) -> Value:
    """128 times the sum of the four int8 in each lane."""
    return -_signed_dot(filled(_HIGHEST_BITS, "int32", b.lanes), b, filled(0, "int32", b.lanes))


def add_low_quads(a: Value, b: Value, total: Value) -> Value:
    """As `add_quads`, where each uint8 is below 128, and so is the same as an int8."""
    return _signed_dot(a, b, total) if has_signed_dot(a.lanes) else add_quads(a, b, total)


def add_small_quads(a: Value, b: Value, total: Value) -> Value:
    """As `add_quads`, where no pair of products can overflow 16 bits."""
    if a.lanes != 8 or "avx2" not in processor().enabled:
        return add_quads(a, b, total)
    octets = llvm_type(Vector(scalar("int8"), 32))
    shorts = Vector(scalar("int16"), 16)
    a_bytes = builder().bitcast(a.ir, octets)
    b_bytes = builder().bitcast(b.ir, octets)
    pairs = Value(call_llvm("llvm.x86.avx2.pmadd.ub.sw", llvm_type(shorts), a_bytes, b_bytes), shorts)
    return _add_in_place(total, _sums_of_neighbours(pairs.to("int32"), a.lanes))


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
