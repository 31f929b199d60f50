"""Exact integer dot products, and quantisation.

x86's 8-bit multiply-add sums pairs of products in 16 bits, where they saturate. So bytes are widened to 16
bits, unless the processor has VNNI or the operands are known to be too small for that to happen.
"""

import operator
from functools import reduce

from llvmlite import ir

from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.types import Vector, llvm_type, scalar
from kernelbay_numba.simd.values import Value, at_least, at_most, builder, call_llvm, shuffle

_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, which is left in the lowest bits
_REGISTERS = {16: "avx512f", 8: "avx2"}


def _has_vnni(lanes: int) -> bool:
    enabled = processor().enabled
    if lanes == 8:
        return "avxvnni" in enabled or {"avx512vnni", "avx512vl"} <= enabled
    return lanes == 16 and "avx512vnni" in enabled


def _parts(words: Value, dtype: str) -> Value:
    kind = Vector(scalar(dtype), words.lanes * 32 // scalar(dtype).bitwidth)
    return Value(builder().bitcast(words.ir, llvm_type(kind)), kind).to("int32")


def _summed(products: Value, lanes: int) -> Value:
    each = products.lanes // lanes
    total: Value = reduce(
        operator.add, (shuffle(products, range(n, products.lanes, each)) for n in range(each))
    )
    return total


def _settled(total: Value) -> Value:
    """The sum, made here and now. LLVM would regroup integer sums, and run out of registers."""
    if _REGISTERS.get(total.lanes) not in processor().enabled:
        return total
    signature = ir.FunctionType(total.ir.type, [total.ir.type])
    return Value(builder().asm(signature, "", "=v,0", [total.ir], side_effect=True), total.kind)


def add_pairs(a: Value, b: Value, total: Value) -> Value:
    """Each lane of `a` and `b` is two int16. LLVM makes one instruction of the products and their sum."""
    return _settled(total + _summed(_parts(a, "int16") * _parts(b, "int16"), a.lanes))


def add_quads(a: Value, b: Value, total: Value) -> Value:
    """Each lane of `a` is four uint8, and of `b` four int8."""
    if _has_vnni(a.lanes):
        name = f"llvm.x86.avx512.vpdpbusd.{32 * a.lanes}"
        return Value(call_llvm(name, total.ir.type, total.ir, a.ir, b.ir), total.kind)
    result: Value = total + _summed(_parts(a, "uint8") * _parts(b, "int8"), a.lanes)
    return result


def add_small_quads(a: Value, b: Value, total: Value) -> Value:
    """As `add_quads`, where no pair of products can overflow 16 bits."""
    if a.lanes != 8 or "avx2" not in processor().enabled:
        return add_quads(a, b, total)
    octets, shorts = (Vector(scalar(dtype), lanes) for dtype, lanes in (("int8", 32), ("int16", 16)))
    operands = (builder().bitcast(words.ir, llvm_type(octets)) for words in (a, b))
    pairs = call_llvm("llvm.x86.avx2.pmadd.ub.sw", llvm_type(shorts), *operands)
    return _settled(total + _summed(Value(pairs, shorts).to("int32"), a.lanes))


def quantized(steps: Value, zero: Value) -> Value:
    """`steps`, which is not NaN, rounded to even and added to the zero point, in whose type it saturates."""
    lowest, offset = -128 if zero.element.signed else 0, zero.to("float32")
    clamped = at_most(at_least(steps, lowest - offset), lowest + 255 - offset)
    result: Value = ((clamped + _ROUNDER).bits_as("int32") + zero.to("int32")).to(zero.element)
    return result
