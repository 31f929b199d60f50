"""float16 and bfloat16, which are stored as 16 bits and computed on as float32.

LLVM's own conversions call a library where the processor has no instruction, so those cases use integers.
"""

from llvmlite import ir
from numba import types

from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.types import Vector, llvm_type
from kernelbay_numba.simd.values import Value, builder, select

_HAS_HALF = bool({"f16c", "neon"} & processor().enabled)
_REBIAS = (127 - 15) << 23


def widened(bits: Value, dtype: str) -> Value:
    if dtype == "bfloat16":
        return (bits.to("int32") << 16).bits_as("float32")
    if _HAS_HALF:
        kind, halves = Vector(types.float32, bits.lanes), ir.VectorType(ir.HalfType(), bits.lanes)
        return Value(builder().fpext(builder().bitcast(bits.ir, halves), llvm_type(kind)), kind)
    size = bits.to("int32") & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, 2 * _REBIAS, size * 0 + _REBIAS)
    subnormal = (size.to("float32") * 2.0**-24).bits_as("int32")
    return (select(size < 0x400, subnormal, normal) | (bits.to("int32") & 0x8000) << 16).bits_as("float32")


def narrowed(x: Value, dtype: str) -> Value:
    """Rounded to nearest, with ties to even."""
    bits = x.bits_as("int32")
    if dtype == "bfloat16":
        return select(x != x, bits >> 16 | 0x40, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to("uint16")
    if _HAS_HALF:
        kind, halves = Vector(types.uint16, x.lanes), ir.VectorType(ir.HalfType(), x.lanes)
        return Value(builder().bitcast(builder().fptrunc(x.ir, halves), llvm_type(kind)), kind)
    size = bits & 0x7FFFFFFF
    normal = (size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13
    subnormal = (abs(x) + 0.5).bits_as("int32") - (126 << 23)  # the sum is rounded to a multiple of 2⁻²⁴
    finite = select(abs(x) < 2.0**-14, subnormal, select(abs(x) < 2.0**16, normal, 0x7C00))
    return (select(x != x, 0x7E00, finite) | bits >> 16 & 0x8000).to("uint16")
