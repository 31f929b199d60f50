"""Quotients, remainders, powers and shifts, with NumPy's answer for every special case."""

import math

from kernelbay_numba.simd import doubles
from kernelbay_numba.simd.flow import Variable, repeated
from kernelbay_numba.simd.math import floor, nearest
from kernelbay_numba.simd.values import Value, any_lane, builder, constant, fma, intrinsic, select

# This mask leaves a float64 its first 24 digits.
_FIRST_24_DIGITS = -(2**29)
# With so many terms of each series, a power that fits float32 has a relative error below 1e-8.
_LOG_TERMS = 6
_EXP_TERMS = 9


def quotient(a: Value, b: Value) -> Value:
    """a / b. Integers truncate towards zero, and give 0 when b is 0."""
    if a.is_float:
        return a / b
    # The processor traps on a divisor of 0, and on the least integer over -1. For both, a · b is the answer.
    would_trap = (b == 0) | (b == -1)
    divisor = select(would_trap, 1, b)
    return select(would_trap, a * b, Value(builder().sdiv(a.ir, divisor.ir), a.kind))


def remainder(a: Value, b: Value, fmod: Value) -> Value:
    """The remainder of a / b, with the sign of b, or that of a where `fmod` is not 0."""
    truncated = _float_remainder(a, b) if a.is_float else select(b == 0, 0, a - quotient(a, b) * b)
    has_other_sign = (truncated != 0) & ((truncated < 0) ^ (b < 0))
    floored = select(has_other_sign, truncated + b, truncated)
    if a.is_float:
        floored = intrinsic("copysign", floored, b)
    return select(fmod != 0, truncated, floored)


def _float_remainder(a: Value, b: Value) -> Value:
    """C's fmod of float32, exactly. It is a long division in float64, 24 binary digits at a time."""
    has_remainder = (abs(a) < math.inf) & (abs(b) > 0)
    rest = Variable(select(has_remainder, abs(a), math.nan).to("float64"))
    divisor = abs(b).to("float64")
    with repeated() as goes_on:
        digits = ((rest.value / divisor).bits_as("int64") & _FIRST_24_DIGITS).bits_as("float64")
        rest.value = select(rest.value >= divisor, fma(-floor(digits), divisor, rest.value), rest.value)
        goes_on.value = any_lane(rest.value >= divisor)
    return intrinsic("copysign", rest.value.to("float32"), a)


def power(x: Value, y: Value) -> Value:
    """x^y, for a float32 x within 1 unit in the last place. An integer x needs an integer y."""
    return _float_power(x, y.to("float64")) if x.is_float else _integer_power(x, y.to("int64"))


def _float_power(x: Value, y: Value) -> Value:
    """The logarithm is taken in float64, because y multiplies its rounding error."""
    size = abs(x).to("float64")
    is_ordinary = (size > 0) & (size < math.inf)
    logarithm = select(is_ordinary, doubles.log(size, _LOG_TERMS), select(size == 0, -math.inf, size))
    result = doubles.exp(y * logarithm, _EXP_TERMS).to("float32")
    result = select((y == 0) | (x == 1) | ((x == -1) & (y == y)), 1.0, result)
    is_whole = nearest(y) == y
    is_odd = is_whole & (nearest(y * 0.5) != y * 0.5)
    result = select(is_odd, intrinsic("copysign", result, x), result)
    return select(is_ordinary & (x < 0) & ~is_whole, math.nan, result)


def _integer_power(x: Value, y: Value) -> Value:
    """By repeated squaring, which wraps round. A negative power is 0 unless x is 1 or -1."""
    result = Variable(constant(1, x.kind))
    square = Variable(x)
    bits_left = Variable(select(y < 0, y & 1, y))
    with repeated() as goes_on:
        result.value = select((bits_left.value & 1) != 0, result.value * square.value, result.value)
        square.value *= square.value
        bits_left.value >>= 1
        goes_on.value = any_lane(bits_left.value != 0)
    return select((y < 0) & (abs(x) != 1), 0, result.value)


def shifted(x: Value, count: Value, leftwards: Value) -> Value:
    """The bits of an unsigned x, moved left where `leftwards` is not 0. A large count shifts them all out."""
    rightwards = Value(builder().lshr(x.ir, count.ir), x.kind)
    return select(count < x.element.bitwidth, select(leftwards != 0, x << count, rightwards), 0)
