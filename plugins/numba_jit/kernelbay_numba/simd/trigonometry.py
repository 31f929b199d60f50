"""The circular functions of float32 vectors, and their inverses. The tests hold each to its stated error."""

import math
from typing import NamedTuple

from kernelbay_numba.simd.flow import Variable, loop, when
from kernelbay_numba.simd.math import polynomial
from kernelbay_numba.simd.memory import stack
from kernelbay_numba.simd.values import Value, any_lane, constant, fma, intrinsic, select, sqrt

# The binary digits of 2/π, in pieces of 24. The product of a piece and a float32 is exact in float64.
_DIGITS = (0xA2F983, 0x6E4E44, 0x1529FC, 0x2757D1, 0xF534DD, 0xC0DB62, 0x95993C, 0x439041)
_PIECES = [digits * 2.0 ** (-24 * place) for place, digits in enumerate(_DIGITS, start=1)]
# Below this, the first piece and the rounded sum of the others give a remainder all the digits that it needs.
_HUGE = 2.0**22
# Adding this rounds a float64 to an integer, and leaves that integer in the lowest bits.
_ROUNDER = 1.5 * 2**52

# These are Taylor series in x²: sin(x) / x and cos(x) up to π/4, and (atan(x) - x) / x³ up to tan(π/8).
_SINE = [(-1) ** term / math.factorial(2 * term + 1) for term in range(5)]
_COSINE = [(-1) ** term / math.factorial(2 * term) for term in range(5)]
_ARCTANGENT = [(-1) ** term / (2 * term + 1) for term in range(1, 9)]
_TAN_EIGHTH = math.tan(math.pi / 8)


class _Angle(NamedTuple):
    """An angle in quarter turns."""

    quadrant: Value
    """The nearest whole number of them, in int32. Only its lowest two bits count."""
    remainder: Value
    """In float64, from -1/2 to 1/2."""


def _moderate_angle(x: Value) -> _Angle:
    rounded = fma(x, 2 / math.pi, _ROUNDER)
    remainder = fma(x, math.fsum(_PIECES[1:]), fma(x, _PIECES[0], -(rounded - _ROUNDER)))
    return _Angle(rounded.bits_as("int64").to("int32"), remainder)


def _huge_angle(x: Value) -> _Angle:
    """Payne and Hanek's reduction: the whole turns are dropped from each exact piece of x · 2/π."""
    pieces = stack("float64", len(_PIECES))
    for place, piece in enumerate(_PIECES):
        pieces[place] = piece
    quadrant = Variable(constant(0, x.bits_as("int64").kind))
    remainder = Variable(constant(0, x.kind))
    for number in loop(0, len(_PIECES)):
        product = x * pieces[number]
        # A product has 48 bits, so one as large as 2^50 is a multiple of 4.
        total = remainder.value + select(abs(product) < 2.0**50, product, 0.0)
        rounded = total + _ROUNDER
        quadrant.value += rounded.bits_as("int64")
        remainder.value = total - (rounded - _ROUNDER)
    return _Angle(quadrant.value.to("int32"), remainder.value)


def _reduced(x: Value) -> tuple[Value, Value, Value]:
    """The quadrant of x, and the sine and cosine of what remains of it."""
    wide = x.to("float64")
    moderate = _moderate_angle(wide)
    quadrant = Variable(moderate.quadrant)
    radians = Variable((moderate.remainder * (math.pi / 2)).to("float32"))
    with when(any_lane(abs(x) >= _HUGE)):
        huge = _huge_angle(wide)
        # The other lanes keep their bits whatever their neighbours are, and an infinity keeps its NaN.
        is_huge = (abs(x) >= _HUGE) & (abs(x) < math.inf)
        quadrant.value = select(is_huge, huge.quadrant, quadrant.value)
        radians.value = select(is_huge, (huge.remainder * (math.pi / 2)).to("float32"), radians.value)
    square = radians.value * radians.value
    return quadrant.value, radians.value * polynomial(square, _SINE), polynomial(square, _COSINE)


def _sine_in(quadrant: Value, sine: Value, cosine: Value) -> Value:
    """The sine of an angle, once it has been turned by so many quarters."""
    unsigned = select((quadrant & 1) == 0, sine, cosine)
    sign_bit = (quadrant & 2) << 30
    result: Value = (unsigned.bits_as("int32") ^ sign_bit).bits_as("float32")
    return result


def sin(x: Value) -> Value:
    """The sine, within 2.5 units in the last place for every x."""
    return _sine_in(*_reduced(x))


def cos(x: Value) -> Value:
    """The cosine, within 2.5 units in the last place for every x."""
    quadrant, sine, cosine = _reduced(x)
    return _sine_in(quadrant + 1, sine, cosine)


def tan(x: Value) -> Value:
    """The tangent, within 5 units in the last place for every x."""
    quadrant, sine, cosine = _reduced(x)
    is_even = (quadrant & 1) == 0
    return select(is_even, sine, -cosine) / select(is_even, cosine, sine)


def _acute_angle(opposite: Value, adjacent: Value) -> Value:
    """The angle of a right triangle with these sides. It is measured from the nearest multiple of π/4."""
    is_steep = opposite * _TAN_EIGHTH > adjacent
    is_diagonal = opposite > adjacent * _TAN_EIGHTH
    rise = select(is_steep, -adjacent, select(is_diagonal, opposite - adjacent, opposite))
    run = select(is_steep, opposite, select(is_diagonal, opposite + adjacent, adjacent))
    base = select(is_steep, math.pi / 2, select(is_diagonal, math.pi / 4, constant(0, opposite.kind)))
    slope = rise / run
    square = slope * slope
    return base + fma(slope * square, polynomial(square, _ARCTANGENT), slope)


def _other_side(side: Value) -> Value:
    """√(1 - side²), in a form that does not cancel near 1."""
    return sqrt((1.0 - side) * (1.0 + side))


def atan(x: Value) -> Value:
    """The inverse tangent, within 3.5 units in the last place."""
    return intrinsic("copysign", _acute_angle(abs(x), constant(1, x.kind)), x)


def asin(x: Value) -> Value:
    """The inverse sine, within 5 units in the last place."""
    return intrinsic("copysign", _acute_angle(abs(x), _other_side(x)), x)


def acos(x: Value) -> Value:
    """The inverse cosine, within 5 units in the last place."""
    angle = _acute_angle(_other_side(x), abs(x))
    return select(x < 0, math.pi - angle, angle)
