"""Elementary functions of float32 vectors. Each states its error, which the tests hold it to.

The coefficients, lowest power first, are minimax fits weighted by their effect on the result.
"""

import math
from collections.abc import Sequence

from numba import types

from kernelbay_numba.simd.values import (
    Value,
    at_least,
    at_most,
    clamp,
    constant,
    fma,
    intrinsic,
    select,
    sqrt,
)

LOG2_E = math.log2(math.e)
# ln 2 in two parts. The first has few enough bits for its product with an exponent to be exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to an integer, and leaves that integer plus the exponent's bias in the lowest bits.
_ROUNDER = 1.5 * 2**23 + 127

# (e^r - 1 - r) / r² for |r| ≤ ln(2) / 2
_EXPM1 = (0.49999997, 0.16666539, 0.041667223, 0.00836718082, 0.00138823956)
# 2 (atanh(s) - s) / s³ as a function of s², by its series, for |s| ≤ 0.172
_ATANH = (2 / 3, 2 / 5, 2 / 7, 2 / 9)
_ROOT_HALF_BITS = 0x3F3504F3  # of √½
# sinh(x) / x as a function of x², by its series, for |x| ≤ 1
_SINH = [1 / math.factorial(2 * term + 1) for term in range(6)]
# From here on, a number is too large for an added 1 to count.
_DWARFS_ONE = 2.0**26
# 2^f for |f| ≤ 1/2
_EXP2 = (1.0, 0.693147004, 0.240222424, 0.0555073358, 0.00967151299, 0.00132647273)
# log2 of the normal distribution's tail beyond t ≥ 0. It keeps falling past the range that was fitted.
_LOG2_TAIL = (
    -1.0,
    -1.15110767,
    -0.459179759,
    -0.0526008867,
    0.00723712519,
    -0.000284301437,
    -0.000120155899,
    2.45894462e-05,
    -1.53711403e-06,
)
# erf(x) / x as a function of x², for |x| ≤ 1
_ERF = (1.12837911, -0.37612626, 0.112836003, -0.0268544443, 0.00518953567, -0.000802084222, 7.88912294e-05)
# log2 erfc(t) for t ≥ 1, which keeps falling too
_LOG2_ERFC = (-0.00455905916, -1.60956383, -0.947880566, -0.125314355, 0.0204425715, -0.00154173456)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial's value at `x`, by Horner's rule."""
    result = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = fma(result, x, coefficient)
    return result


def _bits_of(x: Value) -> Value:
    if x.element != types.float32:
        raise TypeError(f"this function is for float32, and got {x.element}: convert with `.to('float32')`")
    return x.bits_as("int32")


def _power_of_two(rounded: Value) -> Value:
    """2^n, from n + _ROUNDER. n = -127 gives 0."""
    return (_bits_of(rounded) << 23).bits_as("float32")


def _reduced(x: Value) -> tuple[Value, Value]:
    """n + _ROUNDER and e^r - 1, where x = n ln 2 + r."""
    rounded = fma(x, LOG2_E, _ROUNDER)
    n = rounded - _ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return rounded, fma(r * r, polynomial(r, _EXPM1), r)


def exp(x: Value) -> Value:
    """e^x, within 1.5 units in the last place, down through the subnormals and up to infinity."""
    rounded, excess = _reduced(clamp(x, -104.0, 89.0))
    # 2^n itself may not fit, so it is applied in two halves.
    half = fma(rounded - _ROUNDER, 0.5, _ROUNDER)
    first = _power_of_two(half)
    second = _power_of_two(rounded - half + _ROUNDER)
    return fma(excess, first, first) * second


def expm1_nonpositive(x: Value) -> Value:
    """e^x - 1 for x ≤ 0, within 2 units in the last place."""
    rounded, excess = _reduced(at_least(x, -20.0))
    scale = _power_of_two(rounded)
    return fma(excess, scale, scale - 1.0)


def expm1(x: Value) -> Value:
    """e^x - 1, within 2 units in the last place."""
    rounded, excess = _reduced(clamp(x, -20.0, 89.0))
    half_scale = _power_of_two(rounded - 1.0)  # 2^n itself may not fit.
    return select(abs(x) < 2.0**-25, x, fma(excess, half_scale, half_scale - 0.5) * 2.0)


def exp2_nonpositive(y: Value) -> Value:
    """2^y for y ≤ 0, within 3 units in the last place. Below 2^-126.5 it is 0."""
    y = at_least(y, -127.0)
    rounded = y + _ROUNDER
    return polynomial(y - (rounded - _ROUNDER), _EXP2) * _power_of_two(rounded)


def nearest(x: Value) -> Value:
    """The nearest whole number, with ties to even. LLVM's own would call the C library on old processors."""
    all_whole = 2.0**52 if x.element.bitwidth == 64 else 2.0**23  # No float from here on has a fraction.
    rounded = intrinsic("copysign", (abs(x) + all_whole) - all_whole, x)
    return select(abs(x) < all_whole, rounded, x)


def floor(x: Value) -> Value:
    """The greatest whole number that is at most `x`."""
    rounded = nearest(x)
    return select(rounded > x, rounded - 1.0, rounded)


def log(x: Value) -> Value:
    """The natural logarithm, within 2 units in the last place, from the subnormals up."""
    is_tiny = x < 2.0**-126
    bits = _bits_of(select(is_tiny, x * 2.0**24, x)) - _ROOT_HALF_BITS
    exponent = (bits >> 23).to("float32") - select(is_tiny, 24.0, x * 0.0)
    # x = 2^exponent · (1 + excess), where 1 + excess lies between √½ and √2.
    excess = ((bits & 0x7FFFFF) + _ROOT_HALF_BITS).bits_as("float32") - 1.0
    # log(1 + excess) = 2 atanh(ratio), and 2 ratio = excess - ratio · excess.
    ratio = excess / (excess + 2.0)
    square = ratio * ratio
    near = fma(ratio, fma(square, polynomial(square, _ATANH), -excess), excess)
    result = fma(exponent, _LN2_HIGH, fma(exponent, _LN2_LOW, near))
    is_ordinary = (x > 0) & (x < math.inf)
    special = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return select(is_ordinary, result, special)


def log1p(x: Value) -> Value:
    """log(1 + x), within 3 units in the last place. What rounding takes from the sum is added back."""
    total = x + 1.0
    lost = select((total > 0) & (total < _DWARFS_ONE), (x - (total - 1.0)) / total, 0.0)
    return intrinsic("copysign", log(total) + lost, x)


def softplus(x: Value) -> Value:
    """log(1 + e^x), within 4 units in the last place. It is `log1p` without the special cases."""
    decay = exp(-abs(x))
    total = decay + 1.0
    return at_least(x, 0) + (log(total) + (decay - (total - 1.0)) / total)


def sigmoid(x: Value) -> Value:
    """1 / (1 + e^-x), within 3 units in the last place. Below x = -87.7 it is 0 rather than subnormal."""
    rounded, excess = _reduced(at_least(-abs(x), -88.0))
    scale = _power_of_two(rounded)
    decay = fma(excess, scale, scale)
    return select(x < 0, decay, 1.0) / (decay + 1.0)


def tanh(x: Value) -> Value:
    """tanh x, within 3 units in the last place. Working with e^2x - 1 keeps that true near zero."""
    rounded, excess = _reduced(at_most(abs(x), 10.0) * 2.0)
    scale = _power_of_two(rounded)
    grown = fma(excess, scale, scale - 1.0)
    return intrinsic("copysign", grown / (grown + 2.0), x)


def _half_exp(x: Value) -> Value:
    """e^x / 2 for x ≥ 0, which stays finite a little longer than e^x does."""
    rounded, excess = _reduced(at_most(x, 90.0))
    eighth_scale = _power_of_two(rounded - 3.0)
    return fma(excess, eighth_scale, eighth_scale) * 4.0


def sinh(x: Value) -> Value:
    """sinh x, within 3 units in the last place."""
    half = _half_exp(abs(x))
    return select(abs(x) < 1.0, x * polynomial(x * x, _SINH), intrinsic("copysign", half - 0.25 / half, x))


def cosh(x: Value) -> Value:
    """cosh x, within 2 units in the last place."""
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _inverse_hyperbolic(size: Value, excess: Value) -> Value:
    """log(1 + excess), where 1 + excess tends to 2 · size. A large size's excess may have overflowed."""
    is_large = size > _DWARFS_ONE
    return log1p(select(is_large, size, excess)) + select(is_large, math.log(2), constant(0, size.kind))


def asinh(x: Value) -> Value:
    """The inverse of sinh, within 4 units in the last place."""
    excess = abs(x) + x * x / (sqrt(fma(x, x, 1.0)) + 1.0)
    return intrinsic("copysign", _inverse_hyperbolic(abs(x), excess), x)


def acosh(x: Value) -> Value:
    """The inverse of cosh, within 4 units in the last place."""
    excess = (x - 1.0) + sqrt((x - 1.0) * (x + 1.0))
    return select(x < 1.0, math.nan, _inverse_hyperbolic(x, excess))


def atanh(x: Value) -> Value:
    """The inverse of tanh, within 4 units in the last place."""
    size = abs(x)
    return intrinsic("copysign", log1p(size * 2.0 / (1.0 - size)) * 0.5, x)


def erf(x: Value) -> Value:
    """The error function, within 3 units in the last place."""
    magnitude = abs(x)
    far = 1.0 - exp2_nonpositive(polynomial(magnitude, _LOG2_ERFC))
    return select(magnitude < 1.0, x * polynomial(x * x, _ERF), intrinsic("copysign", far, x))


def gelu(x: Value) -> Value:
    """x Φ(x), within 2e-7 · max(1, x)."""
    tail = exp2_nonpositive(polynomial(abs(x), _LOG2_TAIL))
    return x * select(x < 0, tail, 1.0 - tail)


def gelu_tanh(x: Value) -> Value:
    """GELU's tanh form, within 3e-7 · max(1, x) of that formula. (1 + tanh u) / 2 is sigmoid(2u)."""
    slope = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid(x * fma(x * x, slope * 0.044715, slope))
