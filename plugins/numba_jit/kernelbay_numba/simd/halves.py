"""float16 and bfloat16, which are stored as 16 bits and computed on as float32.

LLVM's own conversions call a library where the processor has no instruction, so those cases use integers.
"""

from llvmlite import ir
from numba import types

from kernelbay_numba.code.machine import processor
from kernelbay_numba.simd.types import Vector, llvm_type
from kernelbay_numba.simd.values import Value, builder, filled, is_nan, select

# The bits of a float16.
_SIGN = 0x8000
_INFINITY = 0x7C00
_NAN = 0x7E00
_LEAST_NORMAL = 0x400
# A float32 has this many more bits of fraction, and its exponent's bias is 127 where a float16's is 15.
_EXTRA_BITS = 13
_REBIAS = (127 - 15) << 23
_BITS_OF_A_HALF = 126 << 23
_BFLOAT16_QUIET = 0x40


def _has_float16() -> bool:
    return bool({"f16c", "neon"} & processor().enabled)


def widened(bits: Value, dtype: str) -> Value:
    """A vector of halves as float32."""
    if dtype == "bfloat16":
        return (bits.to("int32") << 16).bits_as("float32")
    if _has_float16():
        kind = Vector(types.float32, bits.lanes)
        halves = builder().bitcast(bits.ir, ir.VectorType(ir.HalfType(), bits.lanes))
        return Value(builder().fpext(halves, llvm_type(kind)), kind)

    magnitude = bits.to("int32") & (_SIGN - 1)
    # Moving the highest exponent twice as far makes it the highest again, which keeps infinity and NaN.
    rebias = select(magnitude >= _INFINITY, 2 * _REBIAS, filled(_REBIAS, "int32", bits.lanes))
    normal = (magnitude << _EXTRA_BITS) + rebias
    subnormal = (magnitude.to("float32") * 2.0**-24).bits_as("int32")
    unsigned = select(magnitude < _LEAST_NORMAL, subnormal, normal)
    sign = (bits.to("int32") & _SIGN) << 16
    return (unsigned | sign).bits_as("float32")


def narrowed(x: Value, dtype: str) -> Value:
    """A vector of float32 as the bits of halves, rounded to nearest with ties to even."""
    bits = x.bits_as("int32")
    if dtype == "bfloat16":
        # Rounding could carry a NaN into infinity.
        return select(is_nan(x), (bits >> 16) | _BFLOAT16_QUIET, _rounded_shift(bits, 16)).to("uint16")
    if _has_float16():
        kind = Vector(types.uint16, x.lanes)
        halves = builder().fptrunc(x.ir, ir.VectorType(ir.HalfType(), x.lanes))
        return Value(builder().bitcast(halves, llvm_type(kind)), kind)

    magnitude = bits & 0x7FFFFFFF
    normal = _rounded_shift(magnitude - _REBIAS, _EXTRA_BITS)
    # Adding 0.5 rounds to a multiple of 2⁻²⁴, which is the spacing of subnormal halves.
    subnormal = (abs(x) + 0.5).bits_as("int32") - _BITS_OF_A_HALF
    not_nan = select(abs(x) < 2.0**-14, subnormal, select(abs(x) < 2.0**16, normal, _INFINITY))
    unsigned = select(is_nan(x), _NAN, not_nan)
    sign = (bits >> 16) & _SIGN
    return (unsigned | sign).to("uint16")


def _rounded_shift(bits: Value, count: int) -> Value:
    """`bits >> count`, rounded to nearest with ties to even."""
    almost_half = (1 << (count - 1)) - 1
    return (bits + almost_half + ((bits >> count) & 1)) >> count
